"""Promises 11 to 13: any number of ranks trains and scores as one process does."""

import socket

import pytest
import torch

from motet.core import Brain, Stage
from motet.core.data import DynamicItemDataset
from motet.core.metrics import Collector, ErrorRate
from motet.utils.distributed import gradients, rank, weight_exchange
from motet.utils.distributed.job import current_job, refuse_shared_gpus
from tests.cluster.brains import (
    Acoustic,
    Adversarial,
    Branching,
    Plain,
    Weighted,
    train,
)
from tests.harness import Cluster, toy
from tests.harness.inside import form_under_test

pytestmark = pytest.mark.usefixtures("parallelism")


class Scorer(Brain):
    def on_stage_start(self, stage, epoch=None):
        self.metrics = {"words": ErrorRate(), "more": [Collector()]}

    def evaluate_batch(self, batch, stage):
        assert len(batch.id) > 0
        self.metrics["words"].append(batch.id, batch.heard, batch.said)
        self.metrics["more"][0].append(batch.id, batch.said)
        return batch.duration.square().mean() + torch.rand(())

    def on_stage_end(self, stage, stage_loss, epoch=None):
        self.scores = (
            stage_loss,
            self.metrics["words"].summarize(),
            self.metrics["more"][0].summarize(),
        )


def score(size):
    rows = [
        {"id": f"u{n}", "duration": 1 + n / 7, "said": "go on " * (n + 1), "heard": "go in on"}
        for n in range(size)
    ]
    brain = Scorer(run_opts=form_under_test())
    brain.evaluate(DynamicItemDataset(rows), test_loader_kwargs={"batch_size": 2})
    loss, words, ids = brain.scores
    return loss, words, sorted(ids)


def everything():
    results = {
        "plain": train(Plain),
        "weighted": train(Weighted),
        "adversarial": train(Adversarial),
        "acoustic": train(Acoustic),
        "clipped": train(Plain, max_grad_norm=0.1),
        "micro-batches": train(Plain, micro_batch_size=1),
        "weighted micro-batches": train(Weighted, micro_batch_size=1),
        "acoustic micro-batches": train(Acoustic, micro_batch_seconds=2),
        "accumulated": train(Plain, batch_size=1, grad_accumulation_factor=5),
        "branching": train(Branching),
        **{size: score(size) for size in (1, 3, 13)},
    }
    gradients.BUCKET_BYTES = weight_exchange.UNIT_BYTES = 32
    results["buckets"] = train(Branching)
    results["adversarial buckets"] = train(Adversarial)
    results["bucketed micro-batches"] = train(Branching, micro_batch_size=1)
    results["weighted buckets"] = train(Weighted)
    return results


@pytest.fixture(scope="module")
def jobs(tmp_path_factory, parallelism):
    with Cluster(tmp_path_factory.mktemp("sameness")) as cluster:
        return [cluster.run(everything, nodes=nodes).succeeded() for nodes in ([1], [2], [2, 1])]


@pytest.mark.parametrize("size", [1, 3, 13])
def test_each_utterance_is_scored_once_and_as_in_one_process(jobs, size):
    alone = jobs[0].results[0][size]
    assert alone[2] == sorted(f"u{n}" for n in range(size))
    for job in jobs[1:]:
        assert [results[size] for results in job.results] == [alone] * job.world_size


def test_the_global_batches_are_the_same(jobs):
    def batches(job):
        steps = {}
        for notes in job.notes("train"):
            for epoch, step, ids in notes:
                steps.setdefault((epoch, step), set()).update(ids)
        return steps

    assert sorted(map(len, batches(jobs[0]).values())) == [1] * 2 + [5] * 8
    assert batches(jobs[0]) == batches(jobs[1]) == batches(jobs[2])


@pytest.mark.parametrize(
    ("case", "reference"),
    [
        ("plain", "plain"),
        ("clipped", "clipped"),
        ("micro-batches", "plain"),
        ("accumulated", "plain"),
        ("weighted", "weighted"),
        ("weighted micro-batches", "weighted"),
        ("weighted buckets", "weighted"),
        ("acoustic", "acoustic"),
        ("acoustic micro-batches", "acoustic"),
        ("branching", "branching"),
        ("buckets", "branching"),
        ("bucketed micro-batches", "branching"),
        ("adversarial", "adversarial"),
        ("adversarial buckets", "adversarial"),
    ],
)
def test_replicas_are_equal_and_updated_as_in_one_process(jobs, case, reference):
    weights, *counts = jobs[0].results[0][reference]
    for job in jobs:
        by_rank = [results[case] for results in job.results]
        for their_weights, *their_counts in by_rank:
            torch.testing.assert_close(their_weights, by_rank[0][0], rtol=0, atol=0)
            torch.testing.assert_close(their_weights, weights, rtol=1e-4, atol=1e-5)
            assert their_counts == counts


def step_directly(brain, loss):
    loss.backward()
    brain.optimizer.step()


def step_by_hand(brain, loss):
    parameters = list(brain.modules.parameters())
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.data -= 0.01 * gradient


def update_on_one_rank(brain, loss):
    if rank() == 0:
        brain.update(loss)


def train_with(take_step):
    class Own(toy.Toy):
        def fit_batch(self, batch):
            predictions = self.compute_forward(batch, Stage.TRAIN)
            take_step(self, self.compute_objectives(predictions, batch, Stage.TRAIN))

    toy.fit(toy.start(brain_class=Own))


@pytest.mark.parametrize(
    ("take_step", "words"),
    [
        (step_directly, "optimizer.step() was called directly"),
        (step_by_hand, "drifted apart: modules.net.0.{first} on rank 1 on node 1"),
        (update_on_one_rank, "rank 1 on node 1 ({host}): no further update"),
    ],
)
def test_a_step_around_update_never_drifts_silently(cluster_of, take_step, words, parallelism):
    cluster = cluster_of([1, 1])
    first = "bias" if parallelism == "sharded" else "weight"  # Of those that have replicas.
    words = words.format(host=socket.gethostname(), first=first)
    assert words in cluster.run(train_with, take_step).stopped()
    assert not list(cluster.disk().glob("run/checkpoints/ckpt*"))


def test_two_ranks_on_one_gpu_are_refused(cluster_of):
    def choose():
        refuse_shared_gpus(current_job(), "b" if current_job().rank else "a")

    assert "One GPU was chosen by ranks 1, 2 on node 0" in cluster_of([3]).run(choose).stopped()
