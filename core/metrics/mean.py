"""A running mean whose result doesn't depend on the order of its terms."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from motet.core.metrics.base import Metric, plain
from motet.utils.errors import InputError


class Mean(Metric):
    """The weighted mean of numbers, summed without rounding and in constant memory.

    >>> mean = Mean()
    >>> mean.append([1.0, 2.0])
    >>> mean.append(4.5, weight=2)
    >>> mean.summarize()
    3.0
    """

    def __init__(self) -> None:
        self.clear()

    def append(self, value: Any, weight: Any = 1) -> None:
        """Add a number, or each element of a list or tensor. What has no weight is left out."""
        values, weights = (np.asarray(plain(x), dtype=np.float64) for x in (value, weight))
        if weights.ndim and weights.shape != values.shape:
            raise InputError(
                f"Mean got values of shape {values.shape} with weights of shape {weights.shape}. "
                "Give one weight, or one for each value."
            )
        weights = np.broadcast_to(weights, values.shape)
        for term, share in zip(values.flat, weights.flat, strict=True):
            if math.isfinite(term) and math.isfinite(share):
                self._total += Fraction(term) * Fraction(share)
                self._weight += Fraction(share)
            elif share:
                self._nonfinite += float(term * share) if math.isfinite(share) else math.nan

    def summary(self) -> dict[str, float]:
        mean = float(self._total / self._weight) if self._weight else math.nan
        return {"mean": self._nonfinite or mean, "weight": float(self._weight)}

    def summarize(self, field: str | None = None) -> float:
        """The mean, which is NaN if there were no values, or their total "weight"."""
        return super().summarize(field or "mean")

    def state_dict(self) -> dict[str, str]:
        return {
            "total": str(self._total),
            "weight": str(self._weight),
            "nonfinite": str(self._nonfinite),
        }

    def merge(self, state: Mapping[str, Any]) -> None:
        self._total += Fraction(state["total"])
        self._weight += Fraction(state["weight"])
        self._nonfinite += float(state["nonfinite"])

    def clear(self) -> None:
        self._total = Fraction()
        self._weight = Fraction()
        self._nonfinite = 0.0
