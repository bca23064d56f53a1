"""Promises 15, 16 and 22: a run that is killed and started again."""

import json
from collections import Counter
from functools import cache

import pytest

from tests.cluster.kills import EVERY_STEP, kill_at_each, kill_job_at
from tests.core.checkpoint import laden
from tests.harness import TOY, Cluster, Fault

pytestmark = pytest.mark.usefixtures("parallelism")
long = pytest.mark.long


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, parallelism):
    @cache
    def outcome(ranks, *flags):
        with Cluster(tmp_path_factory.mktemp("unbroken"), [ranks]) as cluster:
            return laden.outcome(cluster, cluster.run(laden.main, *flags))

    return outcome


@pytest.mark.parametrize(
    "nodes",
    [[1], pytest.param([1, 1], marks=long), [2, 1], pytest.param([2, 2], marks=long)],
    ids=str,
)
def test_killed_anywhere_it_ends_bit_identical(cluster_of, unbroken, nodes):
    cluster = cluster_of(nodes)
    last_batch = 1 + 8 // sum(nodes) * sum(nodes)
    points = ["step 4", f"valid 2 batch {last_batch}", "step 12"]
    job, steps = kill_at_each(cluster, points, *EVERY_STEP, "--workers", 1)
    assert laden.outcome(cluster, job) == unbroken(sum(nodes))
    # The save of the last step before a kill may have been under way.
    assert steps[0] == 0 and steps[1] in (2, 3) and steps[2] == 8 and steps[3] in (10, 11)
    assert "after validation batch" in cluster_log(cluster)


@pytest.mark.parametrize("nodes", [[1], pytest.param([2, 1], marks=long)], ids=str)
def test_killed_in_and_between_validations_by_steps(cluster_of, unbroken, nodes):
    cluster, points = cluster_of(nodes), ["valid 2 batch 7", "step 7", "epoch 3"]
    job, steps = kill_at_each(cluster, points, *EVERY_STEP, *laden.BY_STEPS)
    assert laden.outcome(cluster, job) == unbroken(sum(nodes), *laden.BY_STEPS)
    assert steps[1] == 5 and steps[2] in (5, 6) and steps[3] == 10
    validated = [line["optimizer_step"] for line in laden.scores_on(cluster)[1::2]]
    assert validated == [3, 5, 7, 10, 11]


def cluster_log(cluster):
    return (cluster.disk() / "run/log.txt").read_text()


@pytest.mark.parametrize("nodes", [[1], pytest.param([2, 1], marks=long)], ids=str)
def test_killed_between_epochs_in_hooks_and_in_the_test(cluster_of, unbroken, nodes):
    cluster = cluster_of(nodes)
    job, steps = kill_at_each(cluster, ["step 2", "epoch 2", "epoch 3", "test"])
    assert steps == [0, 0, 4, 8, 12]
    assert laden.outcome(cluster, job) == unbroken(sum(nodes))


@pytest.mark.parametrize("nodes", [[1], pytest.param([2, 1], marks=long)], ids=str)
def test_hooks_that_save_and_stop(cluster_of, unbroken, nodes):
    cluster, flags = cluster_of(nodes), ("--save_at_step", 3, "--stop_at_step", 7)
    kill_job_at(cluster, "epoch 1", *flags)
    assert laden.resumed_step(kill_job_at(cluster, "epoch 2", *flags, *EVERY_STEP)) == 3
    job = cluster.run(laden.main, *flags)
    assert (laden.resumed_step(job), job.notes("train")[0]) == (7, [])
    assert laden.outcome(cluster, job) == unbroken(sum(nodes), *flags)
    assert laden.outcome(cluster, cluster.run(laden.main, *flags)) == unbroken(sum(nodes), *flags)


@long
def test_micro_batches_half_precision_and_idle_ranks(cluster_of, unbroken):
    # The last batch of 19 utterances has one, so two ranks have no share of it.
    flags = ("--train_size", 19, "--micro_batch_size", 1, "--precision", "bf16")
    cluster = cluster_of([2, 1])
    job, _ = kill_at_each(cluster, ["epoch 1", "valid 2 batch 7"], *flags, *EVERY_STEP)
    assert laden.outcome(cluster, job) == unbroken(3, *flags)


@long
def test_torchrun_heals_the_job_by_itself(cluster_of, unbroken):
    cluster, faults = cluster_of([3]), [Fault("kill", "step 7", rank=2)]
    launch = {"launcher": "torchrun", "flags": ["--max-restarts=1"], "faults": faults}
    # The launcher repeats --restart, which must not throw the first attempt away.
    job = cluster.run(laden.main, *EVERY_STEP, "--restart", **launch).succeeded()
    assert job.notes("started at")[0] in ([0, 5], [0, 6])
    assert laden.outcome(cluster, job) == unbroken(3)


@long
def test_torchrun_heals_the_job_with_fewer_nodes(cluster_of, parallelism):
    cluster = cluster_of([1, 1], "shared" if parallelism == "sharded" else "separate")
    flags = ["--nnodes=1:2", "--max-restarts=3", "--rdzv-id=job"]
    faults = [Fault("pause", "step 7")]
    job = cluster.start(TOY, *EVERY_STEP, launcher="elastic", flags=flags, faults=faults)
    job.wait_until_paused()
    job.kill(node=1)
    job.resume()
    assert job.wait().codes[0] == 0, job.output
    assert "; 2 ranks on 2 nodes" in job.output and "; 1 rank." in job.outputs[0]
    assert "Resuming from" in job.outputs[0]
    steps = [record["optimizer_step"] for record in laden.scores_on(cluster)]
    assert steps[:4] == [4, 4, 8, 8]


def test_other_world_sizes_repeat_and_skip_nothing(cluster_of):
    whole, cluster = cluster_of([1]), cluster_of([1, 1, 1])
    whole.run(TOY).succeeded()
    starts = [([1, 1, 1], "step 2"), ([2], "valid 1"), ([1], "step 6"), ([2, 1], "nowhere")]
    jobs = [
        cluster.run(TOY, nodes=nodes, faults=[Fault("SIGTERM", point)]) for nodes, point in starts
    ]
    steps = [step for job in jobs for of_rank in job.notes("train") for step in of_rank]
    seen = Counter((epoch, id) for epoch, _, ids in steps for id in ids)
    assert seen == Counter((epoch, f"train-{n}") for epoch in (1, 2) for n in range(24))
    # The losses and metrics of the half-done stages were carried over too.
    for key in ("loss", "error"):
        ours, expected = ([record[key] for record in laden.scores_on(c)] for c in (cluster, whole))
        assert ours == pytest.approx(expected, rel=1e-4)


def test_changes_on_the_command_line_take_effect_or_stop_all_ranks(cluster_of):
    cluster = cluster_of([1, 1])
    cluster.run(TOY, "--epochs", 1).succeeded()
    assert "had shape [8, 4] and now has [9, 4]" in cluster.run(TOY, "--width", 9).stopped()
    cause = cluster.run(TOY, "--train_size", 30).stopped()
    assert "the training data has changed: it was 24 utterances" in cause
    assert "--accept_changes" in cause

    for node in range(2):
        (cluster.disk(node) / "run").rename(cluster.disk(node) / "moved")
    job = cluster.run(TOY, "--output_folder", "moved", "--lr", 0).succeeded()
    assert "initial_lr was 0.05 and is 0" in job.output
    lines = (cluster.disk() / "moved/metrics.jsonl").read_text().splitlines()
    first, second = (r["loss"] for r in map(json.loads, lines) if r["stage"] == "valid")
    assert first == second


def test_restart_and_debug_leave_the_old_run_whole(cluster_of):
    def files(folder):
        kept = (path for path in folder.glob("checkpoints/ckpt-*/*"))
        paths = [*kept, *(folder / name for name in ("metrics.jsonl", "log.txt", "status.json"))]
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    cluster = cluster_of([1])
    cluster.run(TOY).succeeded()
    run = cluster.disk() / "run"
    before = files(run)
    assert len(cluster.run(TOY, "--debug").succeeded().notes("train")[0]) == 4
    assert files(run) == before
    assert len(cluster.run(TOY, "--restart", "--width", 9).succeeded().notes("train")[0]) == 8
    assert files(run / "previous/1") == before


def test_test_only_keeps_the_status_of_the_training(cluster_of):
    def status():
        fields = json.loads((cluster.disk() / "run/status.json").read_text())
        return {key: fields[key] for key in ("state", "epoch", "epochs", "optimizer_step", "best")}

    cluster = cluster_of([1])
    cluster.run(TOY).succeeded()
    before = status()
    cluster.run(TOY, "--test_only").succeeded()
    assert status() == before
    assert (before["optimizer_step"], before["best"]["epoch"]) == (8, 2)
