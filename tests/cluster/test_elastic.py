"""Nodes that join and leave a job of elastic torchrun, and launchers that repeat `--restart`."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from motet.core import Stage
from motet.utils.distributed import gather, rank, world_size
from motet.utils.signals import signals
from tests.harness import TOY, Fault, toy

long = pytest.mark.long
# For each stretch of the elastic run: its number of ranks, and the update after which it idles.
STRETCHES = {1: 3, 2: 6}
POD = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "PET_NNODES": "1", "LOCAL_RANK": "0"}


class Counting(toy.Toy):
    """Keeps what it has trained on in its state, which a checkpoint holds with the weights."""

    def compute_forward(self, batch, stage):
        if stage is Stage.TRAIN:
            # The sizes leave no rank without a share, so a collective is safe here.
            ids = sorted(id for share in gather(list(batch.id)) for id in share)
            self.state.setdefault("batches", []).append([world_size(), ids])
            if STRETCHES[world_size()] == self.optimizer_step + 1:
                self.wait_for_a_change()
        return super().compute_forward(batch, stage)

    def wait_for_a_change(self):
        print(f"Idle with {world_size()} ranks.", flush=True)
        while not any(gather(signals.received)):
            time.sleep(0.1)


def count(*flags):
    brain = toy.start(*flags, brain_class=Counting)
    toy.fit(brain)
    if rank() == 0:
        Path("batches.json").write_text(json.dumps(brain.state["batches"]))


def torchrun(port, address, is_host, *command):
    """A program of its own, since ranks read their agent's command line."""
    settings = f"is_host={is_host},last_call_timeout=1,keep_alive_interval=2"
    flags = ["--nnodes=1:2", "--max-restarts=1", "--rdzv-backend=c10d", "--rdzv-id=same"]
    flags += [f"--rdzv-endpoint=127.0.0.1:{port}", f"--rdzv-conf={settings}"]
    flags += [f"--local-addr={address}"]
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *flags, *command])


@long
@pytest.mark.parametrize(
    ("newcomer", "disks", "env"),
    [
        ("127.0.0.3", "shared", {}),
        # Agents are ranked by address, so this one takes rank 0, with an empty disk.
        ("127.0.0.1", "separate", {}),
        ("127.0.0.1", "shared", {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}),
    ],
    ids=["node 1", "node 0", "unshared store"],
)
def test_a_job_grows_and_shrinks_under_restart(cluster_of, newcomer, disks, env):
    def start(node, address):
        arguments = port, address, node == 0, __file__, "--restart"
        return cluster.start(torchrun, *arguments, launcher=None, on=node, env=env)

    cluster = cluster_of([1, 1], disks)
    port = cluster.reserve_port()
    cluster.run(TOY, "--epochs", 1, nodes=[1]).succeeded()

    first = start(0, "127.0.0.2")
    first.wait_for("Idle with 1 ranks")
    second = start(1, newcomer)
    first.wait_for("Idle with 2 ranks")
    os.kill(second.processes[0].pid, signal.SIGTERM)
    second.wait()
    first.succeeded()

    sizes, batches = zip(*json.loads((cluster.disk() / "batches.json").read_text()), strict=True)
    assert sizes == (1, 1, 1, 2, 2, 2, 1, 1)
    alone = cluster_of([1]).run(TOY).succeeded().notes("train")[0]
    assert list(batches) == [sorted(ids) for _, _, ids in alone]
    assert [path.name for path in (cluster.disk() / "run/previous").iterdir()] == ["1"]


def under_agent(name):
    return {"TORCHELASTIC_ERROR_FILE": f"/logs/same_{name}/attempt_0/0/error.json"}


def steps_after_preemption(cluster, before, now, *flags):
    cluster.run(TOY, "--restart", env=before, faults=[Fault("SIGTERM", "step 3")]).stopped()
    return len(cluster.run(TOY, "--restart", *flags, env=now).succeeded().notes("train")[0])


@pytest.mark.parametrize(
    ("before", "now", "flags", "steps"),
    [
        (under_agent("a"), under_agent("a"), [], 5),
        (under_agent("a"), under_agent("b"), [], 8),
        (POD | under_agent("a"), POD | under_agent("b"), [], 5),
        pytest.param(POD, POD, ["--lr", 0.1], 8, marks=long),
        pytest.param({"MOTET_JOB_ID": "1"}, {"MOTET_JOB_ID": "1"}, [], 5, marks=long),
        pytest.param(POD | {"MOTET_JOB_ID": "1"}, POD | {"MOTET_JOB_ID": "2"}, [], 8, marks=long),
    ],
    ids=["same agent", "new agent", "new pod", "edited job", "same id", "new id"],
)
def test_only_a_person_restarts_a_run(cluster_of, before, now, flags, steps):
    assert steps_after_preemption(cluster_of([1]), before, now, *flags) == steps


def test_a_finished_kubernetes_job_that_is_submitted_again_restarts(cluster_of):
    cluster = cluster_of([1])
    for _ in range(2):
        assert len(cluster.run(TOY, "--restart", env=POD).succeeded().notes("train")[0]) == 8


def test_a_script_may_restart_its_own_run(cluster_of):
    def twice():
        for _ in range(2):
            toy.main("--restart")

    job = cluster_of([1]).run(twice, env=under_agent("a")).succeeded()
    assert len(job.notes("train")[0]) == 16


if __name__ == "__main__":
    count(*sys.argv[1:])
