"""Requests to stop, save or exit. Any rank may make one, and all ranks act on it.

They are sent with exchanges that take place anyway, so that all ranks act at the same step.
"""

import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from motet.core.checkpoint.manager import SaveRequest
from motet.core.runs.folder import RunFolder
from motet.core.runtime import Runtime
from motet.utils.distributed.place import name_ranks
from motet.utils.errors import JobError
from motet.utils.signals import signals

FLUSH_SECONDS = 5
OUT_OF_TIME = 1000  # No signal has this number.


@dataclass(frozen=True)
class Agreed:
    """The requests of all ranks together."""

    stop: bool = False
    exit: str | None = None  # Why the job must save and exit.
    save_by_clock: bool = False
    flush_by_clock: bool = False  # Whether the logged updates should be written out.
    is_writing: bool = False  # Whether the last checkpoint is still being written somewhere.
    saves: tuple[SaveRequest, ...] = ()


class Requests:
    """This rank's requests, and what the ranks last `agreed` on."""

    def __init__(self, runtime: Runtime) -> None:
        self.job, self.options = runtime.job, runtime.options
        self.started = RunFolder.active.opened if RunFolder.active else time.monotonic()
        self.stop = False
        self.saves: list[SaveRequest] = []
        self.last_save = self._last_flush = time.monotonic()
        self.is_writing: Callable[[], bool] = lambda: False
        self.agreed = Agreed()

    def agree(self, name: str, ran_hooks: bool = True, in_step: bool = False) -> Agreed:
        self.accept(self.job.agree(name, *self.own_flags(ran_hooks, in_step)), ran_hooks)
        return self.agreed

    def agree_on_more(self, name: str) -> None:
        """Add the requests of a hook that ran after the ranks had agreed."""
        first, second = self.agreed, self.agree(name)
        stop, exit = first.stop or second.stop, first.exit or second.exit
        self.agreed = replace(first, stop=stop, exit=exit, saves=first.saves + second.saves)

    def own_flags(self, ran_hooks: bool, in_step: bool) -> list[int]:
        """Clocks count only after a step, so that every start makes some progress."""
        now = time.monotonic()
        limit, interval = self.options.max_minutes, self.options.ckpt_interval_minutes
        out_of_time = in_step and limit is not None and now - self.started > 60 * limit
        return [
            self.stop,
            signal.Signals[signals.received] if signals.received else OUT_OF_TIME * out_of_time,
            in_step and 0 < 60 * interval < now - self.last_save,
            in_step and now - self._last_flush > FLUSH_SECONDS,
            self.is_writing(),
            bool(self.saves),
            ran_hooks and not self.saves,
        ]

    def accept(self, flags: Sequence[int], ran_hooks: bool) -> None:
        stop, exit, save, flush, is_writing, some_save, some_dont = flags
        saves = self._gather_saves(ran_hooks, bool(some_dont)) if some_save else ()
        self.agreed = Agreed(
            bool(stop), _reason(exit), bool(save), bool(flush), bool(is_writing), saves
        )
        self._last_flush = time.monotonic() if flush else self._last_flush
        self.withdraw()

    def drop_scores(self) -> None:
        """Keep only the names of the checkpoints that were asked for."""
        named = (save for save in self.saves if save.meta.get("name"))
        self.saves = [replace(save, meta={"name": save.meta["name"]}) for save in named]

    def withdraw(self) -> None:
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
