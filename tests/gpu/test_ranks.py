"""The promises about several ranks, over NCCL."""

import os
import signal

import pytest
import torch

from motet.core import Brain
from motet.utils.distributed import gradients
from tests.cluster import brains, poisoned
from tests.cluster.kills import EVERY_STEP, kill_at_each
from tests.core.checkpoint import laden
from tests.harness import TOY, Fault

KINDS = "Plain", "Weighted", "Branching", "Adversarial", "Acoustic"
FORMS = "replicated", "sharded"


def train_each_kind(parallelism="replicated"):
    assert Brain().device.type == "cuda"
    results = {}
    for gradients.BUCKET_BYTES in 1 << 24, 32:
        for kind in KINDS:
            weights, *_ = brains.train(getattr(brains, kind), parallelism=parallelism)
            results[kind, gradients.BUCKET_BYTES] = {k: v.cpu() for k, v in weights.items()}
    return results


@pytest.mark.parametrize("form", FORMS)
def test_replicas_are_equal_and_updated_as_on_one_gpu(gpus_of, form):
    full_precision = {"NVIDIA_TF32_OVERRIDE": "0"}
    jobs = [
        gpus_of(nodes).start(train_each_kind, form, env=full_precision) for nodes in ([1], [2, 1])
    ]
    [alone], replicas = (job.results for job in jobs)
    for weights in replicas:
        torch.testing.assert_close(weights, replicas[0], rtol=0, atol=0)
        torch.testing.assert_close(weights, alone, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "precision", "form"),
    [([1], "fp16", "replicated"), ([2, 1], "fp32", "replicated"), ([2, 1], "bf16", "sharded")],
    ids=str,
)
def test_killed_it_ends_bit_identical(gpus_of, nodes, precision, form):
    flags = "--deterministic", "--precision", precision, "--workers", 1, *EVERY_STEP
    flags += "--parallelism", form
    unbroken, cluster = gpus_of(nodes), gpus_of(nodes)
    expected = unbroken.start(laden.main, *flags)
    job, _ = kill_at_each(cluster, ["step 4", "epoch 2"], *flags)
    assert laden.resumed_step(job) > 0
    assert laden.outcome(cluster, job) == laden.outcome(unbroken, expected)


def test_a_run_moves_between_gpus_and_a_cpu(gpus_of):
    cluster = gpus_of([2])
    cluster.run(TOY, faults=[Fault("SIGTERM", "step 2")])
    on_cpu = cluster.run(TOY, "--device", "cpu", nodes=[1], faults=[Fault("SIGTERM", "step 5")])
    assert "saved at optimizer step 5" in on_cpu.stopped()
    assert "Resuming from" in cluster.run(TOY).succeeded().output


@pytest.mark.parametrize("action", ["kill", "freeze"])
def test_a_lost_rank_is_named(gpus_of, action):
    job = gpus_of([1, 1]).run(TOY, "--peer_timeout", 8, faults=[Fault(action, "step 3", rank=1)])
    assert job.stopped().startswith("Lost rank 1 on node 1")
    assert job.codes == [1, -signal.SIGKILL]


class Deserter(laden.Laden):
    """Rank 1 is lost after the ranks have agreed to sum, so rank 0 waits in NCCL's kernel."""

    def on_fit_batch_start(self, batch, should_step):
        if self.step == 3:
            gradients.Bucket.fill = lambda _: laden.reach("sum")


@pytest.mark.parametrize("action", ["kill", "freeze"])
def test_a_rank_lost_within_the_sum_is_named(gpus_of, action):
    def train():
        laden.main("--peer_timeout", 8, brain_class=Deserter)

    job = gpus_of([1, 1]).run(train, faults=[Fault(action, "sum", rank=1)])
    assert job.stopped().startswith("Lost rank 1 on node 1")


def test_a_signal_to_one_rank_saves_that_step_on_all(gpus_of):
    job = gpus_of([1, 1]).run(laden.main, faults=[Fault("SIGTERM", "step 6", rank=1)])
    assert job.codes == [75, 75]
    assert job.stopped().startswith("Got SIGTERM, and saved at optimizer step 6,")


@pytest.mark.parametrize("part", ["loss", "gradient"])
def test_all_skip_a_step_that_is_not_finite_on_one(gpus_of, part):
    def train():
        poisoned.note = lambda *_: None  # The test's process has no use for GPU tensors.
        return poisoned.train(part, [1, 2, 4])

    (first, steps), (second, _) = gpus_of([1, 1]).run(train).results
    assert steps == 8 - 3
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_two_ranks_on_one_gpu_are_refused(gpus_of):
    def share():
        os.environ.update(CUDA_VISIBLE_DEVICES="0", NCCL_HOSTID="one")
        Brain()

    assert "One GPU was chosen by ranks 0, 1" in gpus_of([2]).run(share).stopped()
