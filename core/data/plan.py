"""Which utterances make up each batch of an epoch, and who computes them.

Every rank works the plan out for itself, so nothing here may depend on the machine: no unstable
sort meets a tie, and seconds are added up as whole microseconds.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from motet.utils.errors import InputError

MICROSECONDS = 1_000_000
# Shuffling sorts by lengths stretched at random, by a fraction up to one in this range.
# Padding comes to about half of that fraction.
LEAST_JITTER, MOST_JITTER = 0.02, 0.15
# Few enough that what is computed from them stays in the processor's cache.
ROWS_AT_ONCE = 1 << 14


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
    durations = np.asarray(durations)
    if not math.isfinite(float(durations.sum(dtype=np.float64)) * MICROSECONDS):
        raise InputError("Can't plan batches: some durations are NaN or infinite.")
    random = np.random.default_rng([seed % 2**64, epoch % 2**64])
    count, rows = len(durations), None
    if weights is not None and count:
        rows = draw(np.asarray(weights, dtype=np.float64), random)
    if drop_last and batch_size and batch_seconds is None:
        spare = count % batch_size
        dropped = random.choice(count, spare, replace=False) if shuffle else -1 - np.arange(spare)
        rows = np.delete(np.arange(count) if rows is None else rows, dropped)

    chosen = durations if rows is None else durations[rows]
    size = batch_size or len(chosen)
    if not len(chosen):
        return Plan(nothing := np.arange(0), nothing, nothing)
    if shuffle:
        plan = _shuffled(chosen, size, batch_seconds, random)
    else:
        plan = _in_order(chosen, size, batch_seconds)
    return plan if rows is None else replace(plan, rows=rows[plan.rows])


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
    bounds = _pack(_totals(durations[ordered]), size or len(rows), seconds)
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
    return np.maximum(np.rint(lengths, out=lengths), 1, out=lengths)


def draw(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each row as often as its weight says, rounded up or down at random."""
    check_weights(weights)
    order = random.permutation(len(weights))
    ends = np.cumsum(weights[order])
    ends = np.floor(ends / ends[-1] * len(weights) + random.random()).astype(np.int64)
    return np.sort(np.repeat(order, np.diff(ends, prepend=0)))


def _in_order(durations: np.ndarray, size: int, seconds: float | None) -> Plan:
    count = len(durations)
    if seconds is None:
        order, bounds = np.arange(count), np.append(np.arange(0, count, size), count)
    else:
        order = _longest_first(durations)
        bounds = _pack(_totals(durations[order]), size, seconds)
    return Plan(order, bounds[:-1], bounds[1:])


def _shuffled(
    durations: np.ndarray, size: int, seconds: float | None, random: np.random.Generator
) -> Plan:
    """Batches cut from an order that is nearly longest first, and then shuffled."""
    count = len(durations)
    distinct, repeats = np.unique(durations, return_counts=True)
    lengths = _microseconds(distinct)
    batches = max(count / size, (lengths * repeats).sum() / MICROSECONDS / (seconds or math.inf))
    # A small corpus has few utterances of any one length, and needs more jitter to mix at all.
    quartiles = np.searchsorted(repeats.cumsum(), [count // 4, count * 3 // 4], side="right")
    spread = lengths[quartiles[1]] / lengths[quartiles[0]] - 1
    jitter = min(max(4 * spread / batches, LEAST_JITTER), MOST_JITTER)
    order = _longest_first(durations, lambda rows: random.uniform(1, 1 + jitter, rows))

    if seconds is None or batches <= 1:
        bounds = np.arange(math.ceil(count / size) + 1) * size
        short = random.integers(1, len(bounds))
        bounds[short:] -= bounds[-1] - count
    else:
        # Packing the longest utterance that jitter could bring to each place, instead of the one
        # that it did bring, gives bounds that hold in every epoch: schedules count on their number.
        reach = np.searchsorted(lengths, lengths * (1 + jitter + 1e-5), side="right") - 1
        bounds = _pack(_totals(distinct[reach[::-1]], repeats[::-1]), size, seconds)
    turns = random.permutation(len(bounds) - 1)
    return Plan(order, bounds[turns], bounds[turns + 1])


def _longest_first(
    durations: np.ndarray, stretches: Callable[[int], np.ndarray] = np.ones
) -> np.ndarray:
    """An argsort, several times faster: the position rides in the float's lowest bits."""
    position_bits = np.uint64((1 << len(durations).bit_length()) - 1)
    keys = np.empty(len(durations), np.uint64)
    for start in range(0, len(keys), ROWS_AT_ONCE):
        stop = min(start + ROWS_AT_ONCE, len(keys))
        lengths = _microseconds(durations[start:stop]) * stretches(stop - start)
        positions = np.arange(start, stop, dtype=np.uint64)
        keys[start:stop] = ~(lengths.view(np.uint64) | position_bits) | positions
    keys.sort()
    keys &= position_bits
    return keys.view(np.int64)


def _totals(durations: np.ndarray, repeats: np.ndarray | None = None) -> np.ndarray:
    """The microseconds before each row, and after the last."""
    lengths = np.append(0, _microseconds(durations))
    if repeats is not None:
        lengths = lengths.repeat(np.append(1, repeats))
    return np.cumsum(lengths, out=lengths)


def _pack(totals: np.ndarray, size: int, seconds: float | None) -> np.ndarray:
    """The bounds of consecutive batches, each as full as the limits allow but for the last two."""
    count, before = len(totals) - 1, totals.data
    room = math.inf if seconds is None else round(seconds * MICROSECONDS)
    runs, start = [np.zeros(1, int)], 0
    while start < count:
        fits = bisect_right(before, before[start] + room, start, min(start + size, count) + 1) - 1
        step = max(fits - start, 1)
        # Rows come by length, so many batches in a row are equally large, and need no search.
        alike = _count_alike(totals[start + step :][: 4 * ROWS_AT_ONCE], step, size, room)
        runs.append(start + step * np.arange(1, alike + 2))
        start += step * (alike + 1)
    bounds = np.concatenate(runs)
    if len(bounds) > 2:
        first, last = bounds[-3], bounds[-2]
        middle = bisect_left(before, (before[first] + before[count]) / 2, first + 1, last)
        bounds[-2] = max(middle, count - size)
    return bounds


def _count_alike(totals: np.ndarray, step: int, size: int, room: float) -> int:
    """How many batches, from the first on, the limits make exactly `step` rows long."""
    limits = totals[: -step - 1 : step] + room
    fit = (totals[step:-1:step] <= limits) | (step == 1)
    full = (totals[step + 1 :: step] > limits) | (step == size)
    return int(np.argmin(np.append(fit & full, False)))
