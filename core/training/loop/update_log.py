"""Collects each logged update's figures, and hands them to the journal every few seconds."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import psutil
import torch

from motet.core.runs.journal import Journal
from motet.core.runs.records import Record, as_json
from motet.core.runtime import Runtime

Term = tuple[str, Any, float]  # A name, a number or a tensor of one, and its weight in the mean.


class UpdateLog:
    """Tensors stay on the device, and the ranks exchange nothing, until `flush`."""

    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self.job, self.device, self.journal = runtime.job, runtime.device, journal
        self.clear()

    def clear(self) -> None:
        self._pending: list[tuple[Record, list[Term]]] = []
        self._since, self._updates, self._audio_seconds = time.perf_counter(), 0, 0.0

    def count(self, audio_seconds: float) -> None:
        """Every update counts toward the speed, logged or not."""
        self._updates += 1
        self._audio_seconds += audio_seconds

    def add(self, record: Record, terms: list[Term]) -> None:
        """`record` is the same on every rank, and `terms` are this rank's."""
        self._pending.append((record, terms))

    def flush(self) -> None:
        """A collective."""
        if not self._pending:
            return
        own = [[(n, float(value), w) for n, value, w in terms if w] for _, terms in self._pending]
        by_update = zip(*self.job.gather("logging the updates", own), strict=True)
        records = [
            as_json(record | _means(term for terms in by_rank for term in terms), "self.log")
            for (record, _), by_rank in zip(self._pending, by_update, strict=True)
        ]
        seconds = max(time.perf_counter() - self._since, 1e-9)
        speed = {
            "optimizer_step": records[-1]["optimizer_step"],
            "updates_per_second": self._updates / seconds,
            "audio_seconds_per_second": self._audio_seconds / seconds,
            "memory_bytes": self._memory_bytes(),
        }
        self.journal.record_updates(records, speed)
        self.clear()

    def _memory_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return psutil.Process().memory_info().rss


def _means(terms: Iterable[Term]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    weights: dict[str, float] = defaultdict(float)
    for name, value, weight in terms:
        sums[name] += value * weight
        weights[name] += weight
    return {name: sums[name] / weights[name] for name in sorted(sums)}
