"""Equal error rate and minimum detection cost."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from motet.core.metrics.base import Metric, plain
from motet.utils.errors import InputError

ROWS_AT_ONCE = 512


class Verification(Metric):
    """Compares embeddings by their cosine, and summarizes as `score_trials` does.

    The trials are all pairs of utterances, unless `trials` lists pairs of ids.
    """

    def __init__(
        self, trials: Iterable[Sequence[str]] | None = None, p_target: float = 0.01
    ) -> None:
        self.trials = None if trials is None else list(trials)
        self.p_target = _probability(p_target)

    def append(self, ids: Iterable[str], embeddings: Any, speakers: Iterable[Any]) -> None:
        """Add a batch of `[utterances, dimensions]` embeddings and their speakers."""
        embeddings = np.asarray(plain(embeddings))
        if embeddings.ndim != 2:
            raise InputError(
                "Verification takes embeddings of shape [utterances, dimensions], "
                f"but got {list(embeddings.shape)}."
            )
        self.record(ids, embeddings, speakers)

    def summary(self) -> dict[str, float]:
        blocks = list(self._compare())
        if not blocks:
            return score_trials([], [])
        scores, same = (np.concatenate(column) for column in zip(*blocks, strict=True))
        return score_trials(scores, same, self.p_target)

    def _compare(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of trials: their cosines, and whether both sides are one speaker."""
        if not (records := self.records):
            return
        ids, embeddings, names = zip(*records, strict=True)
        speakers = np.unique(names, return_inverse=True)[1]
        # Computed in double and rounded to single precision, to hide BLAS's order of summation.
        units = np.array(embeddings, dtype=np.float64)
        units /= np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-30)
        if self.trials is None:
            for start in range(0, len(ids), ROWS_AT_ONCE):
                rows = slice(start, start + ROWS_AT_ONCE)
                cosines = (units[rows] @ units[start:].T).astype(np.float32)
                later = ~np.tri(*cosines.shape, dtype=np.bool_)
                yield cosines[later], (speakers[rows, None] == speakers[start:])[later]
            return
        row_of = {id: row for row, id in enumerate(ids)}
        if absent := sorted({id for trial in self.trials for id in trial} - row_of.keys()):
            raise InputError(
                f"The trials name {len(absent)} utterances that have no embedding, such as "
                f"'{absent[0]}'. Each trial is a pair of ids of the evaluated set."
            )
        for start in range(0, len(self.trials), ROWS_AT_ONCE):
            trials = self.trials[start : start + ROWS_AT_ONCE]
            left, right = np.array([[row_of[id] for id in trial] for trial in trials]).T
            cosines = (units[left] * units[right]).sum(axis=1).astype(np.float32)
            yield cosines, speakers[left] == speakers[right]


def score_trials(scores: Any, is_target: Any, p_target: float = 0.01) -> dict[str, float]:
    """`EER` in percent, its `threshold`, and the normalized `minDCF` with equal costs.

    A trial is accepted if its score reaches the threshold. The three are NaN unless there are
    both `targets` and `nontargets` and every score is finite.

    >>> score_trials([0.9, 0.4, 0.6, 0.1], [True, True, False, False])["EER"]
    50.0
    """
    _probability(p_target)
    scores, is_target = np.asarray(plain(scores)), np.asarray(plain(is_target), dtype=bool)
    if scores.shape != is_target.shape:
        raise InputError(f"Got {scores.size} scores for {is_target.size} trials.")
    targets, nontargets = np.sort(scores[is_target]), np.sort(scores[~is_target])
    eer = threshold = cost = math.nan
    if len(targets) and len(nontargets) and np.isfinite(scores).all():
        eer, threshold = _equal_error(targets, nontargets)
        # Raising a threshold to the next target's score misses no more, so only those compete.
        misses, false_alarms = _error_rates(targets, nontargets, targets)
        costs = p_target * misses + (1 - p_target) * false_alarms
        cost = float(min(costs.min(), p_target) / min(p_target, 1 - p_target))
    return {
        "EER": 100 * eer,
        "minDCF": cost,
        "threshold": threshold,
        "targets": len(targets),
        "nontargets": len(nontargets),
    }


def _error_rates(targets: np.ndarray, nontargets: np.ndarray, threshold: Any) -> tuple[Any, Any]:
    misses = targets.searchsorted(threshold)
    false_alarms = len(nontargets) - nontargets.searchsorted(threshold)
    return misses / len(targets), false_alarms / len(nontargets)


def _equal_error(targets: np.ndarray, nontargets: np.ndarray) -> tuple[float, float]:
    """Find the two neighbouring scores between which the rates cross, and interpolate."""

    def excess_misses(threshold: Any) -> float:
        misses, false_alarms = _error_rates(targets, nontargets, threshold)
        return misses - false_alarms

    below, above = -math.inf, math.inf
    for scores in (targets, nontargets):
        crossing = bisect_left(scores, 0.0, key=excess_misses)
        below = max([below, *scores[:crossing][-1:]])
        above = min([above, *scores[crossing:][:1]])
    misses = [_error_rates(targets, nontargets, threshold)[0] for threshold in (below, above)]
    rate = np.interp(0, [excess_misses(below), excess_misses(above)], misses)
    return float(rate), float(below if above == math.inf else (below + above) / 2)


def _probability(p_target: float) -> float:
    if not 0 < p_target < 1:
        raise InputError(f"p_target is {p_target}, but must lie between 0 and 1.")
    return p_target
