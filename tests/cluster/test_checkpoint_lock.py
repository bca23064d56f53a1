"""Promise 21: one job for each output folder."""

import json
import signal

import pytest

from motet.core import Checkpointer, start_experiment
from motet.utils import locks
from tests.harness import TOY, Fault, toy

pytestmark = pytest.mark.usefixtures("parallelism")
long = pytest.mark.long


def paused(cluster, target=TOY, *args, **options):
    job = cluster.start(target, *args, faults=[Fault("pause", "start")], **options)
    job.wait_until_paused()
    return job


def on_machine(name):
    """As on a network disk whose file locks don't reach other machines."""
    locks._machine = lambda: name
    locks.filelock.FileLock = lambda path, **options: locks.filelock.UnixFileLock(
        f"{path}-{name}", **options
    )
    toy.main()


def test_a_second_job_is_refused_before_it_writes(cluster_of):
    def files():
        paths = (cluster.disk() / "run").rglob("[!.]*")
        return {path: path.is_file() and path.read_bytes() for path in paths}

    cluster = cluster_of([1, 1], "shared")
    first = paused(cluster, nodes=[1])
    before = files()
    cause = cluster.run(TOY, "--restart", "--lr", 1).stopped()
    assert f"run is in use by another job: process {first.processes[0].pid} on " in cause
    assert files() == before
    first.resume()
    first.succeeded()


def test_a_dead_jobs_lock_is_free_although_its_workers_linger(cluster_of):
    cluster = cluster_of([1])
    first = cluster.start(TOY, "--workers", 1, faults=[Fault("pause", "step 6")])
    first.wait_until_paused()
    first.freeze()
    first.kill(rank=0)
    first.wait_until(lambda: first.codes[0])
    assert locks.holder(cluster.disk() / "run") is None
    cluster.run(TOY).succeeded()


def train_with_checkpoints_elsewhere(output_folder):
    hparams, options = start_experiment(
        ["--output_folder", output_folder], default_recipe=toy.RECIPE
    )
    toy.fit(
        toy.Toy(hparams["modules"], hparams["opt_class"], hparams, options, Checkpointer("save"))
    )


def test_checkpoints_outside_the_output_folder_are_locked_too(cluster_of):
    cluster = cluster_of([1])
    first = cluster.start(train_with_checkpoints_elsewhere, "a", faults=[Fault("pause", "step 2")])
    first.wait_until_paused()
    assert "save is in use" in cluster.run(train_with_checkpoints_elsewhere, "b").stopped()


def test_another_machine_honours_a_living_lease(cluster_of):
    cluster = cluster_of([1])
    first = paused(cluster, on_machine, "alto")
    assert f"process {first.processes[0].pid} on" in cluster.run(on_machine, "tenor").stopped()


@long
def test_another_machine_takes_over_a_lease_that_has_run_out(cluster_of):
    assert locks.EXPIRY_SECONDS < 60
    cluster = cluster_of([1])
    first = paused(cluster, on_machine, "alto")
    first.freeze()
    second = paused(cluster, on_machine, "tenor")
    first.send(signal.SIGCONT)
    assert f"taken over by process {second.processes[0].pid}" in first.stopped()
    second.resume()
    second.succeeded()
    assert json.loads((cluster.disk() / "run/status.json").read_text())["state"] == "finished"
