"""Accuracy and F1 of one label for each utterance."""

import math
from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from motet.core.metrics.base import Metric, plain
from motet.utils.errors import InputError


class Classification(Metric):
    """`accuracy`, and `precision`, `recall` and `F1` averaged over the classes, all in percent.

    `classes` holds each label's own scores, and `confusions[target][prediction]` the counts.

    >>> scores = Classification()
    >>> scores.append(["a", "b"], predictions=["yes", "yes"], targets=["yes", "no"])
    >>> scores.summarize("accuracy")
    50.0
    """

    def append(
        self, ids: Iterable[str], predictions: Iterable[Any], targets: Iterable[Any]
    ) -> None:
        """Add a batch. Predictions and targets are both names, or both class numbers."""
        predictions, targets = plain([self._entries(predictions), self._entries(targets)])
        labels = [*predictions, *targets]
        if not any(all(isinstance(label, kind) for label in labels) for kind in (str, int)):
            raise InputError(
                "Classification compares names with names or class numbers with class numbers, "
                f"but got predictions {predictions[:1]!r:.50} and targets {targets[:1]!r:.50}. "
                "Pass argmax(-1) of the scores, or decode both."
            )
        self.record(ids, predictions, targets)

    def summary(self) -> dict[str, Any]:
        pairs = Counter((target, prediction) for _, prediction, target in self.records)
        actual = Counter(target for target, _ in pairs.elements())
        predicted = Counter(prediction for _, prediction in pairs.elements())
        classes = {
            label: {
                "precision": 100 * pairs[label, label] / max(predicted[label], 1),
                "recall": 100 * pairs[label, label] / max(actual[label], 1),
                "F1": 200 * pairs[label, label] / (predicted[label] + actual[label]),
                "utterances": actual[label],
            }
            for label in sorted(actual | predicted)
        }
        confusions: dict[Any, dict[Any, int]] = {}
        for (target, prediction), count in sorted(pairs.items()):
            confusions.setdefault(target, {})[prediction] = count
        correct = sum(pairs[label, label] for label in classes)
        return {
            "accuracy": 100 * correct / pairs.total() if pairs else math.nan,
            **{
                name: fmean(scores[name] for scores in classes.values()) if pairs else math.nan
                for name in ("precision", "recall", "F1")
            },
            "utterances": pairs.total(),
            "classes": classes,
            "confusions": confusions,
        }
