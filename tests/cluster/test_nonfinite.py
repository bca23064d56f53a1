"""Promise 14: a loss, a gradient or a weight that is not finite on one rank."""

import math

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from motet.core import Stage
from motet.utils.distributed import rank
from tests.cluster.poisoned import Poisoned, train
from tests.harness import toy

pytestmark = pytest.mark.usefixtures("parallelism")


@pytest.mark.parametrize("part", ["loss", "gradient"])
def test_all_skip_the_step_restore_their_buffers_and_name_its_utterances(cluster_of, part):
    job = cluster_of([1, 1]).run(train, part, [1, 2, 4])
    (first, steps), (second, _) = job.results
    assert steps == 8 - 3
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for states in job.notes("before"):
        torch.testing.assert_close(states[2], states[0], rtol=0, atol=0)
        torch.testing.assert_close(states[4], states[3], rtol=0, atol=0)
        assert not torch.equal(states[3]["net.1.running_mean"], states[2]["net.1.running_mean"])
    assert all(map(math.isfinite, job.notes("loss")[0]))

    [line] = [line for line in job.outputs[0].splitlines() if "epoch 1, batch 2;" in line]
    sound, spoilt = (notes[1][2] for notes in job.notes("train"))
    named = line.partition("Utterances: ")[2].rstrip(".").split(", ")
    assert f"The {part} is not finite" in line
    assert named == (spoilt if part == "loss" else sound + spoilt)


def test_too_many_in_a_row_stop_the_job(cluster_of):
    cause = cluster_of([1, 1]).run(train, "loss", [2, 3], "--nonfinite_patience", 2).stopped()
    assert "batch 3, which makes 2 in a row" in cause


def test_the_fp16_scalers_back_offs_do_not_count(cluster_of):
    flags = "--precision", "fp16", "--nonfinite_patience", 1, "--epochs", 3
    job = cluster_of([1, 1]).run(train, "gradient", [1, 2, 3], *flags)
    (first, steps), (second, _) = job.results
    assert 0 < steps <= 12 - 3 and "not finite" not in job.output
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def train_two_parts():
    class Two(Poisoned):
        steps = (2,)

        def fit_batch(self, batch):
            predictions = self.compute_forward(batch, Stage.TRAIN)
            self.update(self.compute_objectives(predictions, batch, Stage.TRAIN), "net")
            self.update(self.modules.other(torch.ones(1)).square().sum(), "other")

    brain = toy.start(brain_class=Two)
    brain.modules["other"] = nn.Linear(1, 1)
    brain.opt_class = dict.fromkeys(["net", "other"], brain.opt_class)
    toy.fit(brain)
    return brain.optimizer_step


def test_the_later_updates_of_a_skipped_step_are_skipped_too(cluster_of):
    job = cluster_of([1, 1]).run(train_two_parts)
    assert job.results == [7, 7]
    for states in job.notes("before"):
        torch.testing.assert_close(states[2], states[1], rtol=0, atol=0)


def spoil_weights(ranks):
    class Spoilt(toy.Toy):
        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            if self.optimizer_step == 6 and rank() in ranks:
                self.modules.net[0].bias.data[0] = math.nan

    toy.fit(toy.start("--ckpt_interval_steps", 1, brain_class=Spoilt))


@pytest.mark.parametrize("ranks", [[0, 1], [1]])
def test_weights_that_are_not_finite_are_never_saved(cluster_of, ranks):
    cluster = cluster_of([1, 1])
    assert "0.bias" in cluster.run(spoil_weights, ranks).stopped()
    for node in 0, 1:
        files = list(cluster.disk(node).glob("run/checkpoints/ckpt*/*.safetensors"))
        assert files
        assert all(t.isfinite().all() for file in files for t in load_file(file).values())
