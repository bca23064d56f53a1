"""Consistency-regularized and intermediate CTC, against their definitions."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from motet.core import Stage
from motet.core.nn import Conformer, ConvEncoder, Output, SpecAugment, run_chain
from motet.core.nn.ctc import consistency_loss
from motet.core.nn.left_out import collecting_left_out
from motet.core.tasks import CTCBrain
from motet.utils.errors import InputError

FRAMES, COUNTS = torch.tensor([40, 24, 8]), torch.tensor([3, 2, 3])
TOKENS = torch.tensor([[1, 2, 3], [3, 3, 0], [1, 2, 1]])  # The last has only two frames.


def brain_with(encoder=None, **settings):
    torch.manual_seed(0)
    modules = {
        "masks": SpecAugment(freq_width=3),
        "encoder": encoder or Conformer(8, 8, 3, 2, 0, kernel_size=3, subsampling_channels=2),
        "output": Output(8, 4),
    }
    hparams = {"tokenizer": SimpleNamespace(blank_id=0), **settings}
    return CTCBrain(modules, hparams=hparams, run_opts={"device": "cpu"})


def features():
    torch.manual_seed(1)
    return torch.randn(3, 40, 8)


def training_loss(brain):
    batch = SimpleNamespace(sig=(features(), FRAMES), tokens=(TOKENS, COUNTS))
    with collecting_left_out() as left_out:
        predictions = brain.compute_forward(batch, Stage.TRAIN)
        loss = brain.compute_objectives(predictions, batch, Stage.TRAIN)
    assert {row % 3 for row in left_out.reasons} == {2}
    assert float(left_out.fraction) == pytest.approx(1 / 3)
    return loss


def expected_loss(modules, copies, shares, weight):
    """`shares` are those of the model cut off after so many layers."""
    total = 0
    for layers, share in shares.items():
        encoder = deepcopy(modules.encoder, {id(p): p for p in modules.parameters()})
        del encoder.blocks[layers:]
        chain = [modules.masks, encoder, modules.output]
        logits, frames = run_chain(chain, features().repeat(copies, 1, 1), FRAMES.repeat(copies))
        rows = [row[:count].log_softmax(-1) for row, count in zip(logits, frames, strict=True)]
        for number, row in enumerate(rows):
            if number % 3 == 2:
                continue
            tokens, twin = TOKENS[number % 3, : COUNTS[number % 3]], rows[number - 3].detach()
            total += share * F.ctc_loss(row, tokens, [len(row)], [len(tokens)], reduction="sum")
            if layers == 3:
                total += weight * F.kl_div(row, twin, reduction="sum", log_target=True)
    return total / (3 * copies)


@pytest.mark.parametrize(
    ("settings", "definition"),
    [
        ({"consistency_ctc": None, "intermediate_ctc": None}, (1, {3: 1}, 0)),
        ({"consistency_ctc": 5}, (2, {3: 1}, 5)),
        ({"intermediate_ctc": {1: 0.1, 2: 0.3}}, (1, {1: 0.1, 2: 0.3, 3: 0.6}, 0)),
        ({"consistency_ctc": 0.2, "intermediate_ctc": {2: 0.3}}, (2, {2: 0.3, 3: 0.7}, 0.2)),
    ],
)
def test_the_loss_and_its_gradients(settings, definition):
    brain = brain_with(**settings)
    weights = list(brain.modules.parameters())
    expected, loss = expected_loss(brain.modules, *definition), training_loss(brain)
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, weights), torch.autograd.grad(expected, weights))


def test_twins_of_different_lengths_are_not_compared():
    log_probs = torch.tensor([0.5, 0.5, 0.1, 0.9]).view(2, 1, 2).expand(2, 3, 2).log()
    both_ways = 0.4 * torch.tensor(9.0).log()
    assert_close(consistency_loss(log_probs, torch.tensor([2, 2])), both_ways)
    assert consistency_loss(log_probs, torch.tensor([2, 3])) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"consistency_ctc": True}, "a weight such as 0.2, not True"),
        ({"consistency_ctc": -1}, "a weight such as 0.2, not -1"),
        ({"intermediate_ctc": [1]}, "as in {1: 0.3}"),
        ({"intermediate_ctc": {3: 0.3}}, "the encoder's last, which is 3"),
        ({"intermediate_ctc": {1: 0.5, 2: 0.5}}, "less than 1"),
        ({"intermediate_ctc": {1: 0.3}, "encoder": ConvEncoder(8, 8)}, "needs a Conformer"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(InputError) as error:
        training_loss(brain_with(**settings))
    assert message in str(error.value)
