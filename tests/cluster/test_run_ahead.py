"""Promises 12 to 15 under `--run_ahead`."""

import math

import pytest
import torch

from motet.core import WarmupCosine
from motet.utils.distributed import gradients, rank
from tests.cluster.brains import Adversarial, Branching, Plain, Weighted, dataset
from tests.cluster.kills import kill_job_at
from tests.harness import toy


class Poisoned(Plain):
    """It never asks for `optimizer_step`, but for one rank, once."""

    def compute_forward(self, batch, stage):
        if "train-3" in batch.id:
            batch.x.data.fill_(math.nan)
        if rank() == 0 and self.step == 4:
            assert self.optimizer_step > 0
        return self.modules.net(batch.x.data.flatten(0, 1)).view(-1, toy.FRAMES).mean(1)


def everything(run_ahead):
    gradients.BUCKET_BYTES, results = 32, {}
    for kind in Weighted, Branching, Adversarial, Poisoned:
        torch.manual_seed(0)
        opt_class = torch.optim.AdamW
        opt_class = dict.fromkeys(kind.opt_class, opt_class) if kind is Adversarial else opt_class
        options = {"run_ahead": run_ahead, "max_grad_norm": 0.5}
        hparams = {} if kind is Adversarial else {"scheduler_class": WarmupCosine}
        brain = kind(kind.make_modules(), opt_class, hparams, options)
        # The last batch holds one utterance, so that some ranks have no share.
        brain.fit(2, dataset("train", 21), train_loader_kwargs={"batch_size": 5})
        results[kind.__name__] = dict(brain.modules.state_dict()), brain.optimizer_step
    return results


def test_replicas_are_equal_and_updated_as_in_one_process_that_waits(cluster_of):
    [expected] = cluster_of([1]).run(everything, False).results
    job = cluster_of([2, 1]).run(everything, True)
    first, *others = job.results
    assert first["Poisoned"][1] == 8 and "Despite" not in job.output
    assert job.outputs[0].count("The loss is not finite") == 2
    torch.testing.assert_close(first, expected, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(others, [first] * 2, rtol=0, atol=0)


@pytest.mark.long
@pytest.mark.parametrize("nodes", [[1], [2, 1]], ids=str)
def test_killed_anywhere_it_ends_bit_identical(cluster_of, nodes):
    unbroken, broken = cluster_of(nodes), cluster_of(nodes)
    flags = "--run_ahead", "--ckpt_interval_steps", 3, "--ema_decay", 0.8, "--batch_norm", "true"
    for point in "step 5", "epoch 2":
        kill_job_at(broken, point, *flags, target=toy.main)
    resumed, expected = (each.run(toy.main, *flags).succeeded() for each in (broken, unbroken))
    assert "Resuming from" in resumed.output and "Despite" not in resumed.output
    torch.testing.assert_close(resumed.notes("weights"), expected.notes("weights"), rtol=0, atol=0)
