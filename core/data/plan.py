"""Which utterances make up each batch of an epoch, and who computes them.

Every rank works the plan out for itself, so nothing here may depend on the machine: no unstable
sort meets a tie, and seconds are added up as whole microseconds.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from motet.utils.errors import InputError

MICROSECONDS = 1_000_000
# Shuffling sorts by lengths stretched at random, by a fraction up to one in this range.
# Padding comes to about half of that fraction.
LEAST_JITTER, MOST_JITTER = 0.02, 0.15


@dataclass(frozen=True, eq=False)
class Plan:
    """Batch `i` is `rows[starts[i]:stops[i]]`."""

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.rows[self.starts[index] : self.stops[index]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))


def plan_epoch(
    durations: np.ndarray,
    *,
    batch_size: int | None = None,
    batch_seconds: float | None = None,
    shuffle: bool,
    drop_last: bool = False,
    weights: np.ndarray | None = None,
    seed: int,
    epoch: int,
) -> Plan:
    """Group rows into batches of at most `batch_size` rows and `batch_seconds` of audio.

    With `weights`, the epoch keeps its number of rows, and each row comes up in proportion to its
    weight. `drop_last` has nothing to drop under `batch_seconds`, where the last batch is evened
    out with the one before.
    """
    _check_limits(batch_size, batch_seconds)
    lengths = _microseconds(durations)
    random = np.random.default_rng([seed % 2**64, epoch % 2**64])
    rows = np.arange(len(lengths))
    if weights is not None and len(rows):
        rows = _draw(np.asarray(weights, dtype=np.float64), random)
    if drop_last and batch_size and batch_seconds is None:
        spare = len(rows) % batch_size
        dropped = (
            random.choice(len(rows), spare, replace=False) if shuffle else -1 - np.arange(spare)
        )
        rows = np.delete(rows, dropped)
    if not len(rows):
        return Plan(rows, rows, rows)
    is_whole = weights is None and len(rows) == len(lengths)
    lengths = lengths if is_whole else lengths[rows]

    size = batch_size or len(rows)
    if shuffle:
        order, bounds = _shuffled(lengths, size, batch_seconds, random)
        turns = random.permutation(len(bounds) - 1)
        return Plan(order if is_whole else rows[order], bounds[turns], bounds[turns + 1])
    if batch_seconds is None:
        bounds = np.append(np.arange(0, len(rows), size), len(rows))
    else:
        order = _longest_first(lengths)
        rows, bounds = rows[order], _pack(lengths[order], size, batch_seconds)
    return Plan(rows, bounds[:-1], bounds[1:])


def share_of(rows: np.ndarray, durations: np.ndarray, rank: int, world_size: int) -> np.ndarray:
    """One rank's rows of a batch, dealt longest first, back and forth along the ranks."""
    turn = np.arange(len(rows)) % (2 * world_size)
    mine = (turn == rank) | (turn == 2 * world_size - 1 - rank)
    return rows[np.sort(np.argsort(-durations[rows], kind="stable")[mine])]


def cut(
    rows: np.ndarray,
    durations: np.ndarray,
    *,
    size: int | None = None,
    seconds: float | None = None,
    pieces: int = 1,
) -> list[np.ndarray]:
    """Cut a share into micro-batches within the limits: `pieces` or more, if there are the rows."""
    if not len(rows):
        return []
    ordered = rows[np.argsort(-durations[rows], kind="stable")]
    bounds = _pack(_microseconds(durations[ordered]), size or len(rows), seconds)
    parts = np.split(ordered, bounds[1:-1])
    while len(parts) < min(pieces, len(rows)):
        largest = int(np.argmax([len(part) for part in parts]))
        parts[largest : largest + 1] = np.array_split(parts[largest], 2)
    return parts if len(parts) > 1 else [rows]


def check_weights(weights: np.ndarray) -> None:
    if not (weights.min() >= 0 and 0 < weights.sum() < math.inf):
        raise InputError("Sampling weights must be finite, none negative, and not all zero.")


def _check_limits(size: int | None, seconds: float | None) -> None:
    if size is None and seconds is None:
        raise InputError("Give the loader a batch_size or a batch_seconds.")
    if size is not None and not (isinstance(size, int | np.integer) and size >= 1):
        raise InputError(f"batch_size must be a whole number, 1 or more, not {size!r}.")
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise InputError(f"batch_seconds must be a number above 0, not {seconds!r}.")


def _microseconds(durations: np.ndarray) -> np.ndarray:
    """Whole numbers held as floats, whose sums are exact up to 285 years."""
    lengths = np.multiply(durations, MICROSECONDS, dtype=np.float64)
    if not np.isfinite(lengths.sum()):
        raise InputError("Can't plan batches: some durations are NaN or infinite.")
    return np.maximum(np.rint(lengths, out=lengths), 1, out=lengths)


def _draw(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each row as often as its weight says, rounded up or down at random."""
    check_weights(weights)
    order = random.permutation(len(weights))
    ends = np.cumsum(weights[order])
    ends = np.floor(ends / ends[-1] * len(weights) + random.random()).astype(np.int64)
    return np.sort(np.repeat(order, np.diff(ends, prepend=0)))


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    """An argsort, several times faster: the position rides in the float's lowest bits."""
    position_bits = np.uint64((1 << len(lengths).bit_length()) - 1)
    keys = ~lengths.view(np.uint64)
    keys &= ~position_bits
    keys |= np.arange(len(lengths), dtype=np.uint64)
    keys.sort()
    keys &= position_bits
    return keys.view(np.int64)


def _shuffled(
    lengths: np.ndarray, size: int, seconds: float | None, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An order that is nearly longest first, and where its batches begin and end."""
    ascending = np.sort(lengths)
    batches = max(len(lengths) / size, lengths.sum() / MICROSECONDS / (seconds or math.inf))
    # A small corpus has few utterances of any one length, and needs more jitter to mix at all.
    spread = ascending[len(lengths) * 3 // 4] / ascending[len(lengths) // 4] - 1
    jitter = min(max(4 * spread / batches, LEAST_JITTER), MOST_JITTER)
    stretched = random.uniform(1, 1 + jitter, len(lengths))
    stretched *= lengths
    order = _longest_first(stretched)

    if seconds is None or batches <= 1:
        bounds = np.arange(math.ceil(len(lengths) / size) + 1) * size
        short = random.integers(1, len(bounds))
        bounds[short:] -= bounds[-1] - len(lengths)
        return order, bounds
    # Packing the longest utterance that jitter could bring to each place, instead of the one that
    # it did bring, gives bounds that hold in every epoch: schedules can count on their number.
    firsts = np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1]))
    distinct, counts = ascending[firsts], np.diff(firsts, append=len(lengths))
    reach = distinct[np.searchsorted(distinct, distinct * (1 + jitter + 1e-5), side="right") - 1]
    return order, _pack(np.repeat(reach[::-1], counts[::-1]), size, seconds)


def _pack(lengths: np.ndarray, size: int, seconds: float | None) -> np.ndarray:
    """The bounds of consecutive batches, each as full as the limits allow but for the last two."""
    count = len(lengths)
    room = math.inf if seconds is None else round(seconds * MICROSECONDS)
    totals = np.zeros(count + 1)
    np.cumsum(lengths, out=totals[1:])
    before = totals.data
    bounds, start = [0], 0
    while start < count:
        fits = bisect_right(before, before[start] + room, start, min(start + size, count) + 1) - 1
        start = max(fits, start + 1)
        bounds.append(start)
    if len(bounds) > 2:
        first, last = bounds[-3], bounds[-2]
        middle = bisect_left(before, (before[first] + before[count]) / 2, first + 1, last)
        bounds[-2] = max(middle, count - size)
    return np.array(bounds)
