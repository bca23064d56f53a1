import math

import pytest
import torch
from torch.testing import assert_close

from motet.core.nn import TransformerDecoder
from motet.core.nn.attention import decoder_losses
from motet.utils.errors import InputError


@pytest.fixture
def decoder():
    torch.manual_seed(0)
    return TransformerDecoder(5, 9, num_layers=2, num_heads=3).resize(7).eval()


def test_steps_through_the_cache_equal_the_full_pass_while_hypotheses_fork(decoder):
    encoded, lengths = torch.randn(2, 6, 5), torch.tensor([6, 2])
    owners, tokens = torch.arange(2), torch.zeros(2, 0, dtype=torch.int64)
    cache = decoder.start(encoded, lengths)
    for count, parents in (1, [0, 0, 1, 1]), (3, [1, 0, 3, 3]), (1, [1, 2]), (1, [0, 1]):
        latest = torch.randint(7, (len(tokens), count))
        logits, cache = decoder.step(latest, cache)
        tokens = torch.cat([tokens, latest], 1)
        assert_close(logits, decoder(tokens, encoded[owners], lengths[owners])[:, -count:])
        cache = cache.reorder(torch.tensor(parents))
        owners, tokens = owners[parents], tokens[parents]


def test_it_hears_the_order_of_frames_and_nothing_of_the_padding(decoder):
    encoded, tokens = torch.randn(1, 4, 5), torch.tensor([[0, 3, 1]])
    four = torch.tensor([4])
    padded = torch.cat([encoded, torch.full((1, 3, 5), math.nan)], 1)
    logits = decoder(tokens, encoded, four)
    assert_close(decoder(tokens, padded, four), logits)
    assert not torch.allclose(decoder(tokens, encoded.flip(1), four), logits, atol=1e-4)
    assert decoder(tokens, padded, torch.tensor([0])).isfinite().all()


def test_the_loss_counts_each_token_and_the_end():
    probs = torch.tensor([0.5, 0.3, 0.2]).expand(2, 3, 3)
    targets, lengths = torch.tensor([[1, 2], [-1, -1]]), torch.tensor([2, 0])
    plain = decoder_losses(probs.log(), targets, lengths, end_id=0)
    assert_close(plain, -torch.tensor([0.3 * 0.2 * 0.5, 0.5]).log())
    smoothed = decoder_losses(probs.log(), targets, lengths, end_id=0, label_smoothing=0.1)
    assert_close(smoothed, 0.9 * plain - 0.1 * torch.tensor([3, 1]) * probs.log().mean())


def test_sizes_that_do_not_fit_are_named(decoder):
    with pytest.raises(InputError, match=r"input_size is 5.*\[1, 4, 8\]"):
        decoder.start(torch.zeros(1, 4, 8), torch.tensor([4]))
    with pytest.raises(InputError, match="multiple of num_heads"):
        TransformerDecoder(10, num_heads=4)
