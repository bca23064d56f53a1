"""Promises 17 to 19: saves that are cut short, and disks that are damaged, empty, stale or full."""

import os
import re
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
import torch

from motet.core import Checkpointer
from motet.core.checkpoint import catalog
from tests.core.checkpoint import laden
from tests.harness import TOY, Fault, note, toy
from tests.harness.inside import own_rank

pytestmark = pytest.mark.usefixtures("parallelism")
long = pytest.mark.long
FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "fsync")


def checkpoints_on(cluster, node=0):
    return catalog.readable_in(cluster.disk(node) / "run/checkpoints")


def flip_a_bit(checkpoint):
    path = checkpoint.path / "tensors.safetensors"
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def die_at_file_operation(number, rank):
    """Trains, and is killed before that operation on the checkpoints, from the last save on."""
    operations, real_fsync = None, os.fsync

    def audit(event, args):
        # Files of a pruned checkpoint are deleted by their bare names.
        is_ours = any(word in str(args) for word in ("checkpoint", "state.json", "safetensors"))
        if operations and event in FILE_EVENTS and is_ours and next(operations) == number:
            if event == "fsync" and (path := args[0]).is_file():
                os.truncate(path, path.stat().st_size // 2)  # As after a power cut.
            note("died at", event)
            os.kill(os.getpid(), signal.SIGKILL)

    def fsync(descriptor):
        sys.audit("fsync", Path(f"/proc/self/fd/{descriptor}").resolve())
        real_fsync(descriptor)

    class Arming(laden.Laden):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            nonlocal operations
            if own_rank() == rank and (stage.value, epoch) == ("valid", 3):
                operations = count()
            return super().on_stage_end(stage, stage_loss, epoch)

        def evaluate(self, *args, **kwargs):
            nonlocal operations
            operations = None
            return super().evaluate(*args, **kwargs)

    os.fsync = fsync
    sys.addaudithook(audit)
    return laden.main(brain_class=Arming)


@long
@pytest.mark.parametrize(("nodes", "rank"), [([1], 0), ([1, 1], 0), ([1, 1], 1)], ids=str)
def test_a_save_cut_off_at_each_file_operation(cluster_of, nodes, rank):
    unbroken, cluster = cluster_of(nodes), cluster_of(nodes)
    expected = laden.outcome(unbroken, unbroken.run(laden.main))
    # The last save will prune that of step 10.
    cluster.run(laden.main, "--ckpt_interval_steps", 10, faults=[Fault("SIGTERM", "step 11")])
    snapshots = [cluster.snapshot(node) for node in range(len(nodes))]
    events, steps, warned = [], [], []
    for number in count():
        for node, snapshot in enumerate(snapshots):
            cluster.roll_back(node, snapshot)
        job = cluster.run(die_at_file_operation, number, rank)
        if not (died := job.notes("died at")[rank]):
            job.succeeded()
            break
        job = cluster.run(laden.main)
        assert laden.outcome(cluster, job) == expected
        assert "damaged" not in job.output
        assert not catalog.unfinished_in(cluster.disk(rank) / "run/checkpoints")
        events += died
        steps.append(laden.resumed_step(job))
        warned.append("The last save was cut short" in job.output)
    assert set(events) == set(FILE_EVENTS)
    assert steps[-1] == 12 and set(steps) <= {11, 12}
    # With two disks, the other's copy may be whole however early this one is cut off.
    if len(nodes) == 1:
        assert steps[0] == 11 and steps == sorted(steps) and any(warned)


def test_damage_on_every_disk_falls_back_and_on_one_is_repaired(cluster_of):
    cluster = cluster_of([1, 1])
    expected = laden.outcome(cluster, cluster.run(laden.main))
    flip_a_bit(checkpoints_on(cluster, 0)[-1])
    job = cluster.run(laden.main)
    assert "Node 0 gets ckpt-0001-000003 from node 1" in job.output
    assert (laden.resumed_step(job), laden.outcome(cluster, job)) == (12, expected)

    for node in (0, 1):
        flip_a_bit(checkpoints_on(cluster, node)[-1])
    job = cluster.run(laden.main)
    assert "ckpt-0001-000003 is damaged: tensors.safetensors fails its checksum" in job.output
    assert (laden.resumed_step(job), laden.outcome(cluster, job)) == (8, expected)


def test_with_none_whole_it_stops_and_deletes_nothing(cluster_of, parallelism):
    def files():
        paths = cluster.folder.glob("disk-*/run/checkpoints/*/*")
        return {path: path.read_bytes() for path in paths}

    cluster = cluster_of([1, 1])
    cluster.run(TOY).succeeded()
    for checkpoint in checkpoints_on(cluster, 0):
        flip_a_bit(checkpoint)
    for checkpoint in checkpoints_on(cluster, 1):
        (checkpoint.path / "checkpoint.json").write_text("")
        (checkpoint.path / "tensors.safetensors").write_text(
            ""
        )  # Or the other's would vouch for it.
    before = files()
    assert "is whole, and nothing was deleted" in cluster.run(TOY).stopped()
    assert files() == before and len(before) == {"replicated": 12, "sharded": 24}[parallelism]


class BestAtFirst(toy.Toy):
    def on_stage_end(self, stage, stage_loss, epoch=None):
        return {"error": epoch or 0}


def train_best_at_first(*flags):
    toy.main("--epochs", 5, *flags, brain_class=BestAtFirst)


@pytest.mark.parametrize(
    ("node", "state"),
    [
        (0, "empty"),
        (1, "stale"),
        pytest.param(0, "stale", marks=long),
        pytest.param(1, "empty", marks=long),
    ],
)
def test_a_node_gets_the_newest_and_the_best_from_a_peer(cluster_of, node, state, parallelism):
    nodes, flags = [1, 2] if node else [1, 1], ()
    if parallelism == "sharded":  # Across nodes, a lost disk had the only copy of its parts.
        nodes, flags = [2, 2], ("--shard_over", "node")
    cluster = cluster_of(nodes)
    cluster.run(train_best_at_first, *flags, faults=[Fault("SIGTERM", "step 2")]).stopped()
    stale = cluster.snapshot(node)
    finished = cluster.run(train_best_at_first, *flags).succeeded()
    scores = laden.scores_on(cluster)
    cluster.wipe(node) if state == "empty" else cluster.roll_back(node, stale)

    job = cluster.run(train_best_at_first, *flags).succeeded()
    assert not any(job.notes("train"))
    repaired = [c for c in checkpoints_on(cluster, node) if c.meta["end_of_epoch"]]
    assert [checkpoint.meta["epoch"] for checkpoint in repaired] == [1, 5]
    for checkpoint in repaired:
        checkpoint.verify()
    assert laden.scores_on(cluster, node) == scores
    for [weights] in job.notes("weights"):
        torch.testing.assert_close(weights, finished.notes("weights")[0][0], rtol=0, atol=0)


def save_or_recover_large():
    """Its file is sent in several pieces."""
    torch.manual_seed(0)
    expected, layer = torch.nn.Linear(2500, 2000), torch.nn.Linear(2500, 2000)
    if not Checkpointer("checkpoints", {"layer": layer}).recover_if_possible():
        Checkpointer("checkpoints", {"layer": expected}).save_checkpoint()
    return layer.weight.equal(expected.weight)


def test_a_large_checkpoint_reaches_several_disks(cluster_of):
    cluster = cluster_of([1, 1, 1])
    assert cluster.run(save_or_recover_large).results == [False] * 3
    cluster.wipe(0)
    cluster.wipe(2)
    assert cluster.run(save_or_recover_large).results == [True] * 3


@long
def test_disks_of_different_runs_are_not_mixed(cluster_of):
    cluster, other = cluster_of([1, 1]), cluster_of([1])
    cluster.run(TOY).succeeded()
    other.run(TOY).succeeded()
    cluster.roll_back(1, other.disk())
    assert "hold checkpoints of different runs" in cluster.run(TOY).stopped()


def test_a_full_disk_stops_the_job_and_harms_no_checkpoint(cluster_of):
    cluster, wide = cluster_of([1, 1], disk_bytes=8 << 20), ("--width", 4000)
    job = cluster.start(TOY, *wide, faults=[Fault("pause", "step 7"), Fault("SIGTERM", "step 7")])
    job.wait_until_paused()
    job.wait_until(lambda: any(cluster.disk(1).glob("run/checkpoints/*/checkpoint.json")))
    ballast = cluster.fill(1, leave=100_000)
    job.resume()
    cause = job.stopped()
    assert re.match("Saving a .* on node 1 .* at run/checkpoints.*No space left", cause), job.output
    for node in (0, 1):
        [checkpoint] = checkpoints_on(cluster, node)
        checkpoint.verify(checkpoint.files.keys() - catalog.part_files(1 - node))
    ballast.unlink()
    assert "Resuming from ckpt-0001-000001" in cluster.run(TOY, *wide).succeeded().output
