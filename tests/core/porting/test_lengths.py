"""SpeechBrain's functions give with whole-number lengths what they give with fractions."""

import importlib
from operator import attrgetter

import pytest
import torch

from motet.core.data import PaddedBatch
from motet.core.porting.lengths import TAKE_FRACTIONS
from motet.utils.errors import InputError

sb = pytest.importorskip("speechbrain")
from speechbrain.nnet.losses import nll_loss  # noqa: E402  Held before Motet has changed it.

generator = torch.Generator().manual_seed(0)
TOKENS, WHOLE = PaddedBatch([{"t": torch.arange(1, n + 1) % 4 + 1} for n in (6, 2, 4)]).t
LOG_PROBS = torch.randn(3, 6, 5, generator=generator).log_softmax(-1)
FRAMES, FRAME_LENGTHS = torch.randn(3, 20, 5, generator=generator), torch.tensor([20, 9, 14])
WAVES = torch.randn(2, 3, 6, 1, generator=generator)


def test_the_mask_of_a_loss_is_kept():
    each = -LOG_PROBS.gather(2, TOKENS[..., None])[..., 0]
    assert nll_loss(LOG_PROBS, TOKENS, length=WHOLE) == pytest.approx(each[TOKENS > 0].mean())
    assert nll_loss(LOG_PROBS, TOKENS) == pytest.approx(each.mean())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("nnet.losses.l1_loss", (*WAVES, WHOLE)),
        ("nnet.losses.mse_loss", (*WAVES, WHOLE)),
        ("nnet.losses.bce_loss", (WAVES[0], WAVES[1].sigmoid(), WHOLE)),
        ("nnet.losses.kldiv_loss", (LOG_PROBS, TOKENS, WHOLE)),
        ("nnet.losses.classification_error", (LOG_PROBS, TOKENS, WHOLE)),
        ("nnet.losses.ctc_loss", (FRAMES.log_softmax(-1), TOKENS, FRAME_LENGTHS, WHOLE, 0)),
        ("nnet.losses.nll_loss_kd", (LOG_PROBS, LOG_PROBS.exp(), WHOLE)),
        ("nnet.loss.si_snr_loss.si_snr_loss", (*WAVES, WHOLE)),
        ("decoders.ctc.ctc_greedy_decode", (FRAMES, FRAME_LENGTHS, 0)),
        ("dataio.dataio.clean_padding", (FRAMES, FRAME_LENGTHS)),
        ("processing.features.make_padding_mask", (FRAMES, FRAME_LENGTHS)),
        ("utils.Accuracy.Accuracy", (LOG_PROBS, TOKENS, WHOLE)),
        ("utils.data_utils.undo_padding", (TOKENS, WHOLE)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_whole_numbers_give_what_fractions_give(name, arguments):
    module, _, name = f"speechbrain.{name}".rpartition(".")
    function = getattr(importlib.import_module(module), name)
    relative = [a / a.max() if a is WHOLE or a is FRAME_LENGTHS else a for a in arguments]
    torch.testing.assert_close(function(*arguments), function(*relative), rtol=0, atol=0)


def test_a_metric_leaves_the_padding_out():
    errors = sb.utils.metric_stats.ErrorRateStats()
    heard = [row[:length].tolist() for row, length in zip(TOKENS, WHOLE, strict=True)]
    errors.append(["a", "b", "c"], heard, TOKENS, target_len=WHOLE)
    assert errors.summarize("WER") == 0


@pytest.mark.parametrize("lengths", [[16000, 3000, 9000], [5, 1, 3]])
def test_lengths_of_another_tensor_are_refused(lengths):
    with pytest.raises(InputError, match=r"'length' of SpeechBrain's nll_loss .* width of 6"):
        nll_loss(LOG_PROBS, TOKENS, length=torch.tensor(lengths))


def test_any_lengths_serve_where_nothing_is_padded():
    one_label = LOG_PROBS[:, :1], TOKENS[:, :1]
    assert nll_loss(*one_label, torch.tensor([16000, 3000, 9000])) == nll_loss(*one_label)
    ones = torch.ones(3, dtype=torch.long)
    assert nll_loss(LOG_PROBS, TOKENS, ones) == nll_loss(LOG_PROBS, TOKENS)


def test_an_augmenter_still_sees_who_takes_lengths():
    drop = sb.augment.time_domain.DropChunk()
    assert sb.utils.callchains.lengths_arg_exists(drop.forward)


@pytest.mark.long
def test_all_that_is_listed_exists_and_is_changed():
    for module, names in TAKE_FRACTIONS.items():
        for name in names.split():
            function = attrgetter(name)(importlib.import_module(module))
            changed = function if "." in name else function.__kwdefaults__["_target"]
            assert changed.__code__.co_name == "call", name
