"""Real launchers, whose ranks are fresh interpreters."""

import json
import os
import pty
import signal
import sys
import tempfile

import pytest
import torch

from motet.utils.distributed import local_rank, node, rank
from tests.harness import TOY, Fault, note, slurm, toy
from tests.harness.forks import ROOT

long = pytest.mark.long
LAUNCHERS = ["torchrun", "ray"]


def status_of(cluster):
    return json.loads((cluster.disk() / "run/status.json").read_text())


def train(*flags):
    data = toy.dataset("train", 24)
    data.add_dynamic_item(
        lambda id: note("worker", torch.are_deterministic_algorithms_enabled()),
        takes="id",
        provides="nothing",
    )
    data.set_output_keys(["id", "x", "y", "nothing"])
    weights = toy.fit(toy.start(*flags), data)
    note("place", (rank(), local_rank(), node()))
    return weights


def assert_trained_as_forked_ranks_do(cluster_of, weights_by_rank):
    expected = cluster_of([len(weights_by_rank)]).run(train).results
    torch.testing.assert_close(weights_by_rank, expected, rtol=0, atol=0)


@long
def test_static_torchrun_on_two_nodes(cluster_of):
    job = cluster_of([1, 1]).run(train, "--workers", 1, launcher="torchrun")
    assert_trained_as_forked_ranks_do(cluster_of, job.results)
    assert job.notes("place") == [[(0, 0, 0)], [(1, 0, 1)]]


@long
def test_elastic_torchrun_restarts_a_job_that_lost_a_rank(cluster_of):
    job = cluster_of([1, 1]).run(
        train,
        "--restart",
        launcher="elastic",
        flags=["--max-restarts=3"],
        faults=[Fault("kill", "step 7", rank=1)],
    )
    assert_trained_as_forked_ranks_do(cluster_of, job.results)
    assert "Error: Lost rank 1" in job.output and "Resuming from" in job.output


@pytest.fixture
def machine(cluster_of, launcher):
    """Ray gets a network that leads nowhere, and a folder short enough for its sockets."""
    if launcher == "ray":
        pytest.importorskip("ray")
    cluster = cluster_of([2], network=launcher == "ray")
    folder = cluster.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))

    def start(target, *flags, **options):
        flags = "--launcher", launcher, "--nproc", 2, *flags
        env = {"RAY_TMPDIR": folder, "RAY_ADDRESS": "local", "HOME": folder}
        return cluster.start(target, *flags, launcher=None, env=env, **options)

    return cluster, start


@long
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_nproc_trains_and_shows_the_scores(cluster_of, machine):
    cluster, start = machine
    job = start(train, "--deterministic", "--workers", 1)
    assert_trained_as_forked_ranks_do(cluster_of, job.results)
    assert job.notes("place") == [[(0, 0, 0)], [(1, 1, 0)]]
    assert job.notes("worker") == [[True] * 24] * 2
    assert job.output.count("Epoch 2 valid: loss") == 1
    assert status_of(cluster)["state"] == "finished"


@long
@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    ("action", "words"), [("raise", "RuntimeError: A fault at step 3."), ("kill", "Lost rank 1")]
)
def test_nproc_reports_a_failure_and_leaves_no_process(machine, action, words):
    cluster, start = machine
    job = start(TOY, faults=[Fault(action, "step 3", rank=1)])
    assert words in job.stopped() and job.codes == [1]
    assert "ChildFailedError" not in job.output and "elastic" not in job.output
    assert status_of(cluster)["state"] == "failed"


@pytest.mark.parametrize(
    ("launcher", "name"),
    [
        pytest.param("torchrun", "SIGUSR1", marks=long),
        pytest.param("torchrun", "SIGINT", marks=long),
        pytest.param("ray", "SIGINT", marks=long),
        pytest.param("ray", "SIGTERM", marks=long),
    ],
)
def test_nproc_passes_a_signal_on_and_exits_with_75(machine, name):
    cluster, start = machine
    job = start(TOY, "--epochs", 100_000)
    job.wait_for("Epoch 1 valid")
    # Ctrl-C reaches the terminal's whole group of processes.
    send = os.killpg if name == "SIGINT" else os.kill
    send(job.processes[0].pid, signal.Signals[name])
    assert job.stopped().startswith(f"Got {name}, and saved") and job.codes == [75]
    assert "Traceback" not in job.output and "elastic" not in job.output
    assert status_of(cluster)["state"] == "preempted"


@long
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_no_rank_outlives_a_killed_launcher(machine):
    job = machine[1](TOY, "--epochs", 100_000)
    job.wait_for("Epoch 1 valid")
    os.kill(job.processes[0].pid, signal.SIGKILL)
    # These are Ray's own, and hold no rank.
    job.wait(but=["ray::DashboardAgent", "ray::RuntimeEnvAgent"])


@long
def test_nproc_outwaits_a_torchrun_that_has_no_patience(cluster_of):
    env, faults = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0"}, [Fault("pause", "step 3")]
    job = cluster_of([2]).start(
        TOY, "--nproc", 2, "--epochs", 99, launcher=None, env=env, faults=faults
    )
    job.wait_until_paused()
    os.kill(job.processes[0].pid, signal.SIGTERM)
    job.resume()
    assert job.stopped().startswith("Got SIGTERM, and saved") and job.codes == [75]


@long
def test_kubeflow_pods_start_their_own_ranks(cluster_of):
    cluster = cluster_of([2, 1])
    job = {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "auto", "WORLD_SIZE": "2"}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(cluster.reserve_port())}
    pods = [
        cluster.start(TOY, *flags, launcher=None, on=n, env=job | {"RANK": str(n)})
        for n, flags in enumerate([["--nproc", 2], []])
    ]
    assert "3 ranks on 2 nodes" in "".join(pod.succeeded().output for pod in pods)


@pytest.fixture
def scheduler(cluster_of):
    if not slurm.is_installed():
        pytest.skip("needs Slurm and munge")
    cluster = cluster_of([3], mounts=False, network=True)
    return slurm.Slurm(cluster, cluster.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))


def submit(scheduler, *args, **options):
    sizes = "--ntasks-per-node=1", "--cpus-per-task=1", "--output=slurm.txt"
    script = ROOT / "docs/examples/train.sbatch"
    submission = scheduler.start("sbatch", "--parsable", *sizes, script, TOY, *args, **options)
    submission.wait_until(lambda: submission.codes == [0])
    return submission, submission.outputs[0].split()[-1]


@long
def test_srun_needs_nothing_but_its_environment(scheduler):
    job = scheduler.start("srun", "--nodes=2", "--ntasks=3", "python", TOY).succeeded()
    assert "3 ranks on 2 nodes" in job.output
    weights = [notes[0] for notes in job.notes("weights")]
    torch.testing.assert_close(weights, [weights[0]] * 3, rtol=0, atol=0)


def at_a_terminal(*command):
    sys.exit(os.waitstatus_to_exitcode(pty.spawn(command)))


@long
def test_a_slurm_shell_is_no_launch_but_srun_from_it_is(scheduler, tmp_path):
    def sizes(*command):
        words = "srun", "--nodes=2", "--ntasks=2", "--pty", *map(str, command)
        scheduler.cluster.run(at_a_terminal, *words, launcher=None, env=scheduler.env).succeeded()
        found = sorted(record.read_text().split())
        record.unlink()
        return found

    record, script, typed = (tmp_path / name for name in ("sizes", "size.py", "typed.sh"))
    script.write_text(
        "from motet.utils.distributed.place import Place, read_place\n"
        f"print((read_place() or Place()).world_size, file=open({str(record)!r}, 'a'))"
    )
    typed.write_text(f"python {script}\nsrun --overlap --ntasks=2 python {script}\nexit\n")
    shell = f'[ "$SLURM_PROCID" != 0 ] || exec bash --norc -i {typed}'
    assert sizes("sh", "-c", shell) == ["1", "2", "2"]
    assert sizes("python", script) == ["2", "2"]


@long
def test_the_batch_script_requeues_after_a_signal_and_not_after_scancel(scheduler):
    _, number = submit(scheduler, "--epochs", 100_000)
    log = scheduler.cluster.disk() / "slurm.txt"
    scheduler.wait_until(lambda: log.exists() and "Epoch 1 valid" in log.read_text())
    scheduler.ask("scancel", "--signal=USR1", number)
    scheduler.wait_until(lambda: "valid: loss" in log.read_text().partition("Resuming from")[2])
    assert "Stopped: Got SIGUSR1, and saved" in log.read_text()

    scheduler.ask("scancel", number)
    scheduler.wait_until(lambda: scheduler.state_of(number) == "CANCELLED")
    assert status_of(scheduler.cluster)["cause"].startswith("Got SIGTERM, and saved")
