"""Kills a job at chosen points, and starts it again."""

from tests.core.checkpoint import laden
from tests.harness import Fault

EVERY_STEP = ("--ckpt_interval_minutes", 1e-9)


def kill_job_at(cluster, point, *args, target=laden.main, **options):
    job = cluster.start(target, *args, faults=[Fault("pause", point)], **options)
    job.wait_until_paused()
    job.kill()
    return job.wait()


def kill_at_each(cluster, points, *flags):
    """Returns the finished job, and the step from which each start went on."""
    jobs = [kill_job_at(cluster, point, *flags) for point in points]
    jobs.append(cluster.run(laden.main, *flags).succeeded())
    return jobs[-1], [laden.resumed_step(job) for job in jobs]
