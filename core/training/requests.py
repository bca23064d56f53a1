"""Wishes that arise on one rank and bind all: to stop, to save, to leave.

They ride on exchanges that take place anyway, so that all ranks act on them at the same step.
"""

import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from motet.core.checkpoint.manager import SaveRequest
from motet.core.options import RunOptions
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import name_ranks
from motet.utils.errors import JobError
from motet.utils.signals import signals

OUT_OF_TIME = 1000  # No signal has this number.


@dataclass(frozen=True)
class Agreed:
    stop: bool = False
    leave: str | None = None  # The reason.
    save_is_due: bool = False
    is_writing: bool = False
    saves: tuple[SaveRequest, ...] = ()


class Requests:
    def __init__(self, job: Job, options: RunOptions, started: float) -> None:
        self.job, self.options, self.started = job, options, started
        self.stop = False
        self.saves: list[SaveRequest] = []
        self.last_save = time.monotonic()
        self.is_writing: Callable[[], bool] = lambda: False
        self.agreed = Agreed()

    def meet(self, name: str, ran_hooks: bool = True, in_step: bool = False) -> Agreed:
        self.take(self.job.agree(name, *self.wishes(ran_hooks, in_step)), ran_hooks)
        return self.agreed

    def wishes(self, ran_hooks: bool, in_step: bool) -> list[int]:
        """Clocks count only after a step, so that every start makes some progress."""
        now, limit, interval = (
            time.monotonic(),
            self.options.max_minutes,
            self.options.ckpt_interval_minutes,
        )
        out_of_time = in_step and limit is not None and now - self.started > 60 * limit
        return [
            self.stop,
            signal.Signals[signals.received] if signals.received else OUT_OF_TIME * out_of_time,
            in_step and 0 < 60 * interval < now - self.last_save,
            self.is_writing(),
            bool(self.saves),
            ran_hooks and not self.saves,
        ]

    def take(self, wishes: Sequence[int], ran_hooks: bool) -> None:
        stop, leave, save_is_due, is_writing, some_save, some_dont = wishes
        saves = self._gather_saves(ran_hooks, bool(some_dont)) if some_save else ()
        self.agreed = Agreed(bool(stop), _reason(leave), bool(save_is_due), bool(is_writing), saves)
        self.stop, self.saves = False, []

    def _gather_saves(self, ran_hooks: bool, some_dont: bool) -> tuple[SaveRequest, ...]:
        by_rank = self.job.gather("asking for a checkpoint", self.saves if ran_hooks else None)
        first = next(filter(None, by_rank))
        if some_dont:
            ranks = list(zip(self.job.places, by_rank, strict=True))
            message = (
                f"{first[0].call} was called by {name_ranks(p for p, saves in ranks if saves)}, "
                f"but not by {name_ranks(p for p, saves in ranks if saves == [])}. "
                "Call it on every rank: the checkpointer chooses its own writers."
            )
            self.job.raise_together(JobError(message))
        return tuple(first)


def _reason(code: int) -> str | None:
    if code == OUT_OF_TIME:
        return "Reached --max_minutes"
    return f"Got {signal.Signals(code).name}" if code else None
