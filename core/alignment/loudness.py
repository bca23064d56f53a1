"""Telling from a recording's loudness where a sound ends and the next begins."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS_A_SECOND = 100
# In decibels: quiet is this far under the speech around it, or this near to the noise.
UNDER_SPEECH, OVER_NOISE = 30, 6
CONTEXT_SECONDS = 3.0
# A shorter silence may be a stop consonant's closure.
PAUSE_SECONDS = 0.12
# No sound reaches further beyond the frames in which a model heard it.
REACH_SECONDS = 0.5


def levels_of(signal: Tensor, sample_rate: int) -> np.ndarray:
    """Decibels for each hundredth of a second. Pre-emphasis raises fricatives above hum."""
    emphasized = signal - 0.9 * torch.cat([signal[:1], signal[:-1]])
    count = max(1, round(LEVELS_A_SECOND * len(signal) / sample_rate))
    power = F.adaptive_avg_pool1d(emphasized[None].float().square(), count)[0]
    return (10 * (power + 1e-12).log10()).numpy()


def joined_levels(parts: Sequence[tuple[float, np.ndarray]]) -> np.ndarray:
    """One series from overlapping parts, each with the second at which it starts."""
    levels = np.zeros(_place(parts[-1][0]) + len(parts[-1][1]), np.float32)
    for start, part in parts:
        levels[_place(start) :][: len(part)] = part
    return levels


def widened(spans: Sequence[tuple[float, float]], levels: np.ndarray) -> list[tuple[float, float]]:
    """Extend each span, in seconds, over its sound: up to a pause, or to meet its neighbour."""
    if not spans:
        return []
    ends = [0.0, *(end for _, end in spans)]
    starts = [*(start for start, _ in spans), len(levels) / LEVELS_A_SECOND]
    pauses = [
        _pause(levels, end, start, is_inner=0 < index < len(spans))
        for index, (end, start) in enumerate(zip(ends, starts, strict=True))
    ]
    return [(pauses[index][1], pauses[index + 1][0]) for index in range(len(spans))]


def _pause(levels: np.ndarray, start: float, end: float, is_inner: bool) -> tuple[float, float]:
    """The part of a stretch between two spans that belongs to neither."""
    first, last = _place(start), min(_place(end), len(levels))
    if last <= first:
        return min(start, end), end
    before = _sounding(levels[first:last], _threshold(levels, first))
    after = _sounding(levels[first:last][::-1], _threshold(levels, last))
    if before + after > last - first:
        quietest = int(levels[first:last].argmin())
        before, after = (quietest, last - first - quietest) if is_inner else (before, after)
    return (
        min(start + before / LEVELS_A_SECOND, end),
        max(end - after / LEVELS_A_SECOND, min(start + before * is_inner / LEVELS_A_SECOND, end)),
    )


def _sounding(levels: np.ndarray, threshold: float) -> int:
    """How many levels come before the first pause, or else before the longest silence."""
    reach, enough = _place(REACH_SECONDS), _place(PAUSE_SECONDS)
    is_quiet = levels[: reach + enough] < threshold
    edges = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False))
    if not edges.size:
        return min(len(levels), reach)
    starts, stops = edges[::2], edges[1::2]
    return min(int(starts[np.minimum(stops - starts, enough).argmax()]), reach)


def _threshold(levels: np.ndarray, place: int) -> float:
    context = _place(CONTEXT_SECONDS)
    around = np.sort(levels[max(0, place - context) : place + context])
    noise, speech = around[len(around) // 10], around[-1 - len(around) // 20]
    return float(max(noise + OVER_NOISE, speech - UNDER_SPEECH))


def _place(seconds: float) -> int:
    return round(seconds * LEVELS_A_SECOND)
