"""Decides each epoch's batches: by length, under a curriculum, or as the user's function says."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from motet.core.data.curriculum import ByEpoch, as_plan, as_weights, call, number_at
from motet.core.data.plan import Plan, plan_epoch
from motet.core.data.windows import hours_of_window, plan_by_window, windows_of
from motet.utils.errors import InputError
from motet.utils.seeds import seed_host

PURITY = "A plan, weights and limits on duration may depend only on the dataset, seed and epoch."


@dataclass(frozen=True)
class PlanSettings:
    """The loader's settings that decide the batches."""

    batch_size: int | None = None
    batch_seconds: float | None = None
    shuffle: bool = True
    drop_last: bool = False
    min_seconds: ByEpoch = None
    max_seconds: ByEpoch = None
    weights: Callable[..., Any] | None = None
    plan: Callable[..., Any] | None = None
    window_hours: float | None = None


class Planner:
    """Gives an epoch's plan, which is a pure function of the data, the settings and the seed."""

    def __init__(
        self, dataset: Any, settings: PlanSettings, training: bool, seed: int, accumulation: int
    ) -> None:
        if not training:
            settings = PlanSettings(settings.batch_size, settings.batch_seconds, shuffle=False)
        self.dataset, self.settings, self.seed = dataset, settings, seed
        self.accumulation = accumulation if training else 1
        self.has_durations = hasattr(dataset, "durations")
        self.durations = dataset.durations if self.has_durations else np.ones(len(dataset))
        self.weights = getattr(dataset, "weights", None) if training else None
        has_limits = (settings.min_seconds, settings.max_seconds) != (None, None)
        has_weights, has_plan = settings.weights is not None, settings.plan is not None
        self.is_custom = has_limits or has_weights or has_plan
        self.repeats_rows = self.weights is not None or has_weights or has_plan
        if has_plan and (has_limits or has_weights):
            raise InputError(
                "The loader's plan decides the batches alone. Remove its weights, min_seconds and "
                "max_seconds, or apply them in the plan."
            )
        if settings.batch_seconds and not self.has_durations and not has_plan:
            raise InputError("batch_seconds needs a dataset with durations. Use batch_size.")
        if has_limits and not self.has_durations:
            raise InputError("min_seconds and max_seconds need a dataset with durations.")
        can_window = training and self.has_durations and hasattr(dataset, "table") and not has_plan
        self.window_hours = hours_of_window(dataset, settings.window_hours) if can_window else 0
        self.windows = windows_of(dataset, self.window_hours, seed)
        self.fingerprints: dict[int, str] = {}  # Of the custom plans made so far, by epoch.
        self._latest: tuple[int, Plan] | None = None

    @property
    def batching(self) -> dict[str, Any]:
        """With the data and the epoch, this decides a plan that is not custom."""
        if not self.windows:
            return self._limits_of_batches
        return {
            **self._limits_of_batches,
            "window_hours": self.window_hours,
            "windows": self._digest,
        }

    @cached_property
    def _digest(self) -> str:
        """The same rows may lie in other shards, after a resume or on another node."""
        ends = [(len(rows), rows[0].item(), rows.sum().item()) for rows in self.windows]
        return hashlib.sha256(repr(ends).encode()).hexdigest()[:8]

    @property
    def _limits_of_batches(self) -> dict[str, Any]:
        if self.settings.plan is not None:
            return {"seed": self.seed}
        seconds = self.settings.batch_seconds
        size = self.settings.batch_size if seconds or self.settings.batch_size is not None else 1
        return {
            "batch_size": size and size * self.accumulation,
            "batch_seconds": seconds and seconds * self.accumulation,
            "shuffle": self.settings.shuffle,
            "drop_last": self.settings.drop_last,
            "seed": self.seed,
        }

    def plan(self, epoch: int) -> Plan:
        if self._latest is None or self._latest[0] != epoch:
            self._latest = epoch, self._custom(epoch) if self.is_custom else self._whole(epoch)
        return self._latest[1]

    def lengths(self, epochs: Sequence[int]) -> Iterator[int]:
        """Each epoch's number of batches. Epochs of the same rows are planned only once."""
        known: dict[object, int] = {}
        for epoch in epochs:
            key = epoch if self.repeats_rows else self._limits(epoch)
            if key not in known:
                known[key] = len(self.plan(epoch))
            yield known[key]

    def full_length(self, epoch: int) -> int:
        """The epoch's number of batches without a curriculum."""
        has_curriculum = self.is_custom and self.settings.plan is None
        return len(self._whole(epoch) if has_curriculum else self.plan(epoch))

    def _whole(self, epoch: int) -> Plan:
        return self._by_length(None, self.weights, epoch)

    def _by_length(self, rows: np.ndarray | None, weights: np.ndarray | None, epoch: int) -> Plan:
        """Of these rows, or of all."""
        settings = {"weights": weights, "epoch": epoch, **self._limits_of_batches}
        if self.windows:
            return plan_by_window(self.durations, self.windows, kept=rows, **settings)
        if rows is None:
            return plan_epoch(self.durations, **settings)
        plan = plan_epoch(self.durations[rows], **settings)
        return replace(plan, rows=rows[plan.rows])

    def _custom(self, epoch: int) -> Plan:
        seed_host(self.seed, "plan", epoch)  # For functions that draw from the global generators.
        plan = self._curriculum(epoch) if self.settings.plan is None else self._users(epoch)
        parts = (part.astype("<i8").tobytes() for part in (plan.rows, plan.starts, plan.stops))
        fingerprint = hashlib.sha256(b"".join(parts)).hexdigest()[:16]
        if self.fingerprints.setdefault(epoch, fingerprint) != fingerprint:
            raise InputError(f"Planning epoch {epoch} twice gave different batches. {PURITY}")
        return plan

    def _curriculum(self, epoch: int) -> Plan:
        (shortest, longest), durations = self._limits(epoch), self.durations
        rows = np.flatnonzero((durations >= shortest) & (durations <= longest))
        if not len(rows):
            raise InputError(
                f"Epoch {epoch} is empty: no utterance lasts from {shortest:g} to {longest:g} s. "
                f"They last from {durations.min():g} to {durations.max():g} s, so change "
                "min_seconds or max_seconds."
            )
        weights = self.weights
        if self.settings.weights is not None:
            factors = as_weights(self._call("weights", epoch), len(durations), epoch)
            weights = factors if weights is None else factors * weights
        if weights is not None and not (weights := weights[rows]).any():
            raise InputError(f"Epoch {epoch} is empty: all its utterances have the weight 0.")
        if not len(plan := self._by_length(rows, weights, epoch)):
            raise InputError(f"Epoch {epoch} is smaller than one batch, and drop_last drops it.")
        return plan

    def _users(self, epoch: int) -> Plan:
        plan = as_plan(self._call("plan", epoch), len(self.durations), epoch)
        starts = plan.starts[:: self.accumulation]
        return Plan(plan.rows, starts, np.append(starts[1:], len(plan.rows)))

    def _limits(self, epoch: int) -> tuple[float, float]:
        shortest = number_at("min_seconds", self.settings.min_seconds, epoch)
        longest = number_at("max_seconds", self.settings.max_seconds, epoch)
        return shortest or 0.0, longest or math.inf

    def _call(self, name: str, epoch: int) -> Any:
        function = getattr(self.settings, name)
        return call(name, function, dataset=self.dataset, seed=self.seed, epoch=epoch)
