"""Promise 20: a signal or the clock makes all ranks save at one step and leave."""

import json
import os
import signal

import pytest

from tests.core.checkpoint import laden
from tests.harness import TOY, Fault

pytestmark = pytest.mark.usefixtures("parallelism")
PREEMPTED = 75
long = pytest.mark.long


def state_of(cluster, node=0):
    return json.loads((cluster.disk(node) / "run/status.json").read_text())["state"]


def paused_at(cluster, point, *args, **options):
    job = cluster.start(*args, faults=[Fault("pause", point)], **options)
    job.wait_until_paused()
    return job


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", pytest.param("SIGINT", marks=long)])
def test_a_signal_to_one_rank_saves_that_step_on_all(cluster_of, name):
    cluster = cluster_of([1, 1])
    job = cluster.run(laden.main, faults=[Fault(name, "step 6", rank=1)])
    assert job.codes == [PREEMPTED] * 2
    assert job.stopped().startswith(f"Got {name}, and saved at optimizer step 6,")
    assert [state_of(cluster, node) for node in (0, 1)] == ["preempted"] * 2
    assert [laden.newest_step(cluster, node) for node in (0, 1)] == [6, 6]


@pytest.mark.parametrize("nodes", [[1], pytest.param([2, 1], marks=long)], ids=str)
def test_signals_to_every_process_and_worker_lose_no_step(cluster_of, nodes):
    unbroken, cluster = cluster_of(nodes), cluster_of(nodes)
    expected = laden.outcome(unbroken, unbroken.run(laden.main))
    signals = {
        "step 3": signal.SIGTERM,
        "valid 2 batch 1": signal.SIGINT,
        "epoch 2": signal.SIGUSR1,
    }
    steps = []
    for point, number in signals.items():
        job = paused_at(cluster, point, laden.main, "--workers", 2)
        for process in job.processes:
            os.killpg(process.pid, number)
        job.resume()
        assert set(job.wait().codes) == {PREEMPTED}, job.output
        assert "Traceback" not in job.output
        steps += job.notes("train")[0]
    job = cluster.run(laden.main)
    assert laden.outcome(cluster, job) == expected
    assert len(steps + job.notes("train")[0]) == 3 * laden.STEPS_AN_EPOCH


@pytest.mark.parametrize("nodes", [[1], pytest.param([2], marks=long)], ids=str)
def test_a_second_ctrl_c_leaves_at_once(cluster_of, nodes):
    cluster = cluster_of(nodes)
    job = paused_at(cluster, "step 7", TOY, "--workers", 1)

    def interrupt():
        job.send(signal.SIGINT)
        return None not in job.codes

    # The step never ends, so only a second one can end the job.
    job.wait_until(interrupt)
    assert job.stopped() == "Interrupted twice; nothing was saved."
    assert "at optimizer step 4" in cluster.run(TOY).succeeded().output


def test_max_minutes_makes_progress_in_every_start(cluster_of):
    cluster = cluster_of([1])
    for step in (1, 2):
        job = cluster.run(TOY, "--max_minutes", 0)
        assert job.codes == [PREEMPTED]
        assert job.stopped().startswith(
            f"Reached --max_minutes, and saved at optimizer step {step}"
        )


def test_the_advice_does_not_throw_a_restarted_run_away(cluster_of):
    job = cluster_of([1]).run(TOY, "--restart", faults=[Fault("SIGTERM", "step 2")])
    assert job.stopped().endswith("Run the same command, without --restart, to go on.")


def test_a_signal_outside_training_leaves_at_once(cluster_of):
    cluster = cluster_of([1])
    job = paused_at(cluster, "test", TOY)
    job.send(signal.SIGTERM)
    assert (job.wait().codes, state_of(cluster)) == ([PREEMPTED], "preempted")
    assert cluster.run(TOY).succeeded().notes("train") == [[]]


def test_a_crash_during_a_preemption_is_a_failure(cluster_of):
    cluster = cluster_of([1, 1])
    job = cluster.run(TOY, faults=[Fault("SIGTERM", "step 3"), Fault("raise", "step 3", rank=1)])
    assert "A fault at step 3" in job.stopped()
    assert (job.codes, state_of(cluster)) == ([1, 1], "failed")


@long
@pytest.mark.parametrize("action", ["raise", "kill"])
def test_torchruns_sigterm_after_a_crash_is_no_preemption(cluster_of, action):
    cluster = cluster_of([2])
    job = cluster.run(TOY, launcher="torchrun", faults=[Fault(action, "step 3", rank=1)])
    assert state_of(cluster) == "failed", job.output
    assert "Stopped:" not in job.output


@long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT], ids=str)
def test_a_signal_to_the_launcher_of_nproc_saves_and_exits_with_75(cluster_of, number):
    cluster = cluster_of([1])
    job = cluster.start(TOY, "--nproc", 2, "--workers", 1, "--epochs", 10_000, launcher=None)
    job.wait_for("Epoch 2 valid")
    os.killpg(job.processes[0].pid, number)
    assert job.wait().codes == [PREEMPTED], job.output
    assert laden.newest_step(cluster) == len(job.notes("train")[0])


def test_a_finished_run_fails_only_once_a_start_has_taken_it_up(cluster_of):
    cluster = cluster_of([2])
    cluster.run(TOY).succeeded()
    finished = (cluster.disk() / "run/status.json").read_text()
    assert "data has changed" in cluster.run(TOY, "--train_size", 12).stopped()
    assert (cluster.disk() / "run/status.json").read_text() == finished
    assert "data has changed" in (cluster.disk() / "run/log.txt").read_text()
    cluster.run(TOY, "--epochs", 3, faults=[Fault("raise", "step 9")]).stopped()
    assert state_of(cluster) == "failed"
