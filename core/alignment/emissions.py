"""What a CTC model hears in a long recording. The bulk of it is kept in a file."""

from collections.abc import Sequence
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from motet.core.alignment.loudness import joined_levels, levels_of
from motet.core.alignment.spelling import BLANK, WILDCARD
from motet.core.inference.batching import Chunk

LEAST_LOG_PROB = -80.0


class Frames(NamedTuple):
    """A chunk's likeliest units and its loudness, and where the file has its log-probabilities."""

    best: np.ndarray
    levels: np.ndarray
    position: int


class Spool:
    """Writes the log-probabilities of the `wanted` units, and of each frame's best, to a file."""

    def __init__(self, file: IO[bytes], units: Sequence[int], wanted: set[int]) -> None:
        self._file, self._units = file, torch.tensor(units)
        self._wanted = np.array(sorted({BLANK, WILDCARD, *wanted}))

    def add(self, log_probs: Tensor, signal: Tensor, sample_rate: int) -> Frames:
        # An output layer may be wider than its tokenizer.
        width, count = log_probs.shape[1], max(WILDCARD, int(self._units.max())) + 1
        units = torch.cat([self._units, torch.full([width], WILDCARD)])[:width]
        merged = torch.zeros(len(log_probs), count)
        merged.index_add_(1, units, log_probs.float().cpu().exp().nan_to_num())
        top, best = merged.max(1, keepdim=True)
        rows = torch.cat([merged[:, self._wanted], top], 1).log().clamp(LEAST_LOG_PROB, 0)
        position = self._file.seek(0, 2)
        self._file.write(rows.half().numpy().tobytes())
        return Frames(best[:, 0].int().numpy(), levels_of(signal, sample_rate), position)

    def read(self, frames: Frames, units: np.ndarray) -> np.ndarray:
        """`[frames, units + 1]`, with the best unit's last."""
        width = len(self._wanted) + 1
        self._file.seek(frames.position)
        rows = np.frombuffer(self._file.read(2 * width * len(frames.best)), np.float16)
        return rows.reshape(-1, width)[:, [*self._wanted.searchsorted(units), -1]]


class Emissions:
    """The frames of overlapping chunks as one series. Frame `i` lasts from `times[i]` to the next.

    The greedy transcript has the units `heard`, each from a frame in `starts` to before `stops`.
    """

    def __init__(self, chunks: list[Chunk[Frames]], spool: Spool) -> None:
        self._spool, self._chunks = spool, [chunk.result for chunk in chunks]
        self.levels = joined_levels([(chunk.start, chunk.result.levels) for chunk in chunks])
        seams = [0.0, *(_seam(*pair) for pair in pairwise(chunks)), chunks[-1].end]
        self._kept = [
            slice(*_times(chunk).searchsorted(span))
            for chunk, span in zip(chunks, pairwise(seams), strict=True)
        ]
        parts = list(zip(chunks, self._kept, strict=True))
        self._firsts = np.cumsum([0, *(kept.stop - kept.start for kept in self._kept)])
        self.times = np.concatenate([*(_times(chunk)[kept] for chunk, kept in parts), seams[-1:]])
        self.best = np.concatenate([chunk.result.best[kept] for chunk, kept in parts])
        changes = np.flatnonzero(np.diff(self.best, prepend=-1, append=-1))
        is_heard = self.best[changes[:-1]] != BLANK
        self.starts, self.stops = changes[:-1][is_heard], changes[1:][is_heard]
        self.heard = self.best[self.starts]

    def read(self, frames: slice, units: np.ndarray) -> np.ndarray:
        """Log-probabilities as `[frames, units + 1]`, with the best unit's last."""
        first = self._firsts.searchsorted(frames.start, "right") - 1
        numbers = range(first, self._firsts.searchsorted(frames.stop))
        rows = np.concatenate(
            [self._spool.read(self._chunks[n], units)[self._kept[n]] for n in numbers]
        )
        skipped = frames.start - self._firsts[first]
        return rows[skipped : skipped + frames.stop - frames.start].astype(np.float32)


def _times(chunk: Chunk[Frames]) -> np.ndarray:
    return np.linspace(chunk.start, chunk.end, len(chunk.result.best), endpoint=False)


def _seam(left: Chunk[Frames], right: Chunk[Frames]) -> float:
    """Where neither chunk hears anything for the longest, in the middle half of their overlap."""
    margin = (left.end - right.start) / 4
    start, end = right.start + margin, left.end - margin
    heard = np.concatenate([_times(chunk)[chunk.result.best != BLANK] for chunk in (left, right)])
    times = np.sort([start, end, *heard[(start < heard) & (heard < end)]])
    widest = np.diff(times).argmax()
    return float(times[widest : widest + 2].mean())
