"""Promise 8: ranks, nodes and links that are lost, and steps that never end."""

import ctypes
import json
import os
import signal
import socket
import time

import psutil
import pytest

from motet.utils.distributed import barrier, rank, world_size
from motet.utils.distributed.job import join
from tests.harness import TOY, Fault, toy

pytestmark = pytest.mark.usefixtures("parallelism")
NO_TIMEOUT = "--peer_timeout", 3600
SHORT_TIMEOUT = "--peer_timeout", 4
long = pytest.mark.long


def paused_in_a_step(cluster, *flags):
    job = cluster.start(TOY, *flags, faults=[Fault("pause", "step 3", rank=1)])
    job.wait_until_paused()
    return job


@pytest.mark.parametrize(("lost", "name"), [(0, "rank 0 on node 0"), (2, "rank 2 on node 1")])
def test_a_killed_rank_is_named_at_once(cluster_of, lost, name):
    cluster = cluster_of([2, 1], "shared")
    job = cluster.run(TOY, *NO_TIMEOUT, "--workers", 1, faults=[Fault("kill", "step 3", lost)])
    assert job.stopped().startswith(f"Lost {name}")
    assert "died without a word" in job.stopped()
    status = json.loads((cluster.disk() / "run/status.json").read_text())
    assert (status["state"], status["cause"]) == ("failed", job.stopped())


def test_an_error_in_a_step_stops_all_with_its_traceback(cluster_of):
    job = cluster_of([1, 1]).run(TOY, *NO_TIMEOUT, faults=[Fault("raise", "step 3", rank=1)])
    cause = job.stopped()
    assert cause.startswith("rank 1 on node 1") and "in compute_forward" in cause
    assert job.codes == [1, 1]


@pytest.mark.parametrize(
    ("lost", "words"),
    [(0, "Lost the job's store, and with it rank 0 on node 0"), (1, "Lost ranks 1, 2 on node 1")],
)
def test_a_dead_node_is_named(cluster_of, lost, words):
    job = paused_in_a_step(cluster_of([1, 2]), *NO_TIMEOUT)
    job.kill(node=lost)
    assert job.stopped().startswith(words)


@pytest.mark.parametrize("lost", [pytest.param(0, marks=long), 1])
def test_a_frozen_rank_is_named_and_ended(cluster_of, lost):
    job = cluster_of([1, 1]).run(TOY, *SHORT_TIMEOUT, faults=[Fault("freeze", "step 3", lost)])
    assert job.stopped().startswith(f"Lost rank {lost} on node {lost}")
    assert job.codes[lost] == -signal.SIGKILL


@long
@pytest.mark.parametrize("lost", [0, 2])
def test_a_frozen_node_is_named_and_stops_when_it_thaws(cluster_of, lost):
    job = paused_in_a_step(cluster_of([1, 1, 1]), *SHORT_TIMEOUT)
    job.freeze(node=lost)
    job.resume()
    job.wait(but=[lost])
    for process in job.processes:
        if process.node != lost:
            assert process.code == 1
            assert f"rank {lost} on node {lost}" in process.output.partition("Error: Lost")[2]
    job.send(signal.SIGCONT, node=lost)
    assert job.wait().codes == [1, 1, 1]


@pytest.mark.parametrize("lost", [pytest.param(0, marks=long), 2])
def test_each_side_of_a_cut_link_names_the_other(cluster_of, lost):
    cluster = cluster_of([1, 1, 1], network=True)
    job = paused_in_a_step(cluster, *SHORT_TIMEOUT)
    cluster.cut(lost)
    job.resume()
    assert job.wait().codes == [1, 1, 1]
    causes = [output.partition("Error: ")[2] for output in job.outputs]
    assert causes[2].startswith("Lost the job's store, and with it rank 0 on node 0")
    assert causes[1] == causes[2 if lost == 0 else 0]
    assert causes[0].startswith("Lost rank") and "rank 2 on node 2" in causes[0]


def stick(library):
    class Stuck(toy.Toy):
        def on_fit_batch_start(self, batch, should_step):
            if rank() == world_size() - 1 and self.step == 2:
                library(None).system(b"sleep 3600")

    toy.fit(toy.start(*NO_TIMEOUT, "--stall_timeout", 3, brain_class=Stuck))


# A PyDLL keeps the GIL while it calls.
@pytest.mark.parametrize("library", [ctypes.CDLL, ctypes.PyDLL])
def test_a_stuck_step_stops_with_its_stack(cluster_of, library):
    cause = cluster_of([1, 1]).run(stick, library).stopped()
    assert cause.startswith("A training step has taken over 3 s on rank 1 on node 1")
    assert "in on_fit_batch_start" in cause


def test_a_lone_process_that_is_stuck_records_why(cluster_of):
    cluster = cluster_of([1])
    cause = cluster.run(stick, ctypes.CDLL).stopped()
    assert cause.startswith("A training step has taken over 3 s.") and "sleep 3600" in cause
    assert json.loads((cluster.disk() / "run/status.json").read_text())["cause"] == cause


@long
def test_a_lone_process_stuck_with_the_gil_is_ended_with_its_stack(cluster_of):
    job = cluster_of([1]).run(stick, ctypes.PyDLL)
    assert job.codes == [-signal.SIGKILL]
    assert "A training step has taken over 3 s" in job.output
    assert "in on_fit_batch_start" in job.output


def kill_own_monitor():
    join(peer_timeout=4)
    barrier()
    if rank() == 1:
        [monitor] = psutil.Process().children()
        monitor.kill()
    time.sleep(3600)


def test_a_rank_whose_monitor_is_killed_says_so_and_is_named(cluster_of):
    job = cluster_of([1, 1]).run(kill_own_monitor)
    assert job.codes == [1, 1]
    assert "Lost rank 1" in job.outputs[0] and "heartbeat process of rank 1" in job.outputs[1]


def stick_in_a_worker():
    data = toy.dataset("train", 24)
    data.add_dynamic_item(
        lambda id: time.sleep(3600 * (rank() == 1)), takes="id", provides="patience"
    )
    data.set_output_keys(["id", "x", "y", "patience"])
    toy.fit(toy.start(*NO_TIMEOUT, "--stall_timeout", 3, "--workers", 1), data)


@long
def test_a_stuck_worker_stops_the_job(cluster_of):
    cause = cluster_of([1, 1]).run(stick_in_a_worker).stopped()
    assert cause.startswith("Loading data for training has taken over 3 s on rank 1")


@long
@pytest.mark.parametrize("nodes", [[1], [1, 1]])
def test_a_job_that_is_suspended_as_a_whole_goes_on(cluster_of, nodes):
    flags = "--peer_timeout", 8, "--stall_timeout", 8
    job = cluster_of(nodes).start(TOY, *flags, faults=[Fault("pause", "step 3")])
    job.wait_until_paused()
    time.sleep(1)
    job.freeze()
    time.sleep(16)
    job.resume()
    job.send(signal.SIGCONT)
    assert "most recent call" not in job.succeeded().output


def serve_two_ranks_at(port):
    os.environ.update(WORLD_SIZE="2", MASTER_PORT=str(port))
    barrier()


def test_a_port_that_is_taken_is_explained(cluster_of):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cause = cluster_of([1]).run(serve_two_ranks_at, taken.getsockname()[1]).stopped()
    assert "can't serve the job's store" in cause and "MASTER_PORT" in cause
