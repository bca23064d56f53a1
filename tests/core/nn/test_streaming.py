import pytest
import torch
import torch.nn.functional as F

from motet.core import nn
from motet.utils.errors import InputError


def encoder_of(factor=4, chunk=2, left=3, kernel_size=5, training=(0,)):
    torch.manual_seed(0)
    ms = 10 * factor
    times = chunk * ms, [frames * ms for frames in training], left * ms
    return nn.StreamingConformer(12, 16, 2, 2, 0, 24, kernel_size, factor, 4, *times).eval()


@pytest.mark.parametrize(
    ("factor", "chunk", "left", "kernel_size"),
    [(4, 2, 3, 5), (4, 1, 0, 1), (8, 3, 1, 7), (2, 4, 9, 3), (3, 2, 4, 5), (6, 1, 2, 3)],
)
def test_steps_give_what_the_chunk_mask_does(factor, chunk, left, kernel_size):
    encoder = encoder_of(factor, chunk, left, kernel_size)
    window, hop = encoder.window(encoder.chunk_ms)
    x, cache, outputs = torch.randn(2, 7 * hop, 12), encoder.empty_cache(2), []
    for features in F.pad(x, (0, 0, 0, window - hop)).unfold(1, window, hop).mT.unbind(1):
        y, cache = encoder.step(features, cache)
        outputs.append(y)
    whole, _ = encoder(x, torch.tensor([7 * hop] * 2))
    torch.testing.assert_close(torch.cat(outputs, 1), whole, atol=1e-5, rtol=0)
    assert [part.shape for part in cache] == [part.shape for part in encoder.empty_cache(2)]


def test_a_frame_sees_to_its_chunks_end_and_no_further():
    encoder, x = encoder_of(chunk=4), torch.randn(64, 12)
    changed = torch.cat([x[:31], torch.randn(33, 12)])

    def first_frame_that_differs():
        before, after = (nn.run_on_utterance(encoder, each) for each in (x, changed))
        return int((before - after).abs().amax(1).gt(1e-6).nonzero()[0])

    assert first_frame_that_differs() == 4
    encoder.chunk_ms = 0
    assert first_frame_that_differs() == 0


def test_training_draws_its_chunk_size_from_the_seed():
    encoder, x, under = encoder_of(training=(1, 4, 0)), torch.randn(64, 12), {}
    for encoder.chunk_ms in (40, 160, 0):
        under[encoder.chunk_ms] = nn.run_on_utterance(encoder, x)

    def drawn(seed):
        torch.manual_seed(seed)
        y = nn.run_on_utterance(encoder.train(), x)
        [chunk_ms] = [ms for ms, expected in under.items() if y.allclose(expected, atol=1e-5)]
        return chunk_ms

    sizes = list(map(drawn, range(12)))
    assert set(sizes) == set(under) and sizes == list(map(drawn, range(12)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chunk_ms": 100}, "chunk_ms must be a multiple of 40"),
        ({"chunk_ms": 0.32}, "in milliseconds"),
        ({"left_context_ms": -40}, "left_context_ms"),
        ({"training_chunk_ms": 320}, "must be a list"),
        ({"training_chunk_ms": [320, 8]}, "training_chunk_ms must be a multiple"),
    ],
)
def test_wrong_times_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        nn.StreamingConformer(12, 16, 1, 2, **settings)
