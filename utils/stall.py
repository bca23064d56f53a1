"""Ends the job with a stack when one piece of work takes too long."""

import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from motet.utils.clock import AwakeClock
from motet.utils.ending import Verdict, ending

# A rank that only waits for others gets this much longer, so that the stuck one speaks first.
WAITING_SECONDS = 3


@dataclass(eq=False)
class Work:
    name: str
    timeout: float
    thread: int


class StallWatch:
    """The process has one: `stall_watch`."""

    def __init__(self) -> None:
        self.waiting_for_peers = False
        self._work: Work | None = None
        self._thread: threading.Thread | None = None

    @contextmanager
    def limit(self, name: str, timeout: float) -> Iterator[None]:
        """A timeout of 0 lifts the limit, that of an enclosing block too."""
        if timeout and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._watch, daemon=True)
            self._thread.start()
        outer = self._work
        self._work = Work(name, timeout, threading.get_ident()) if timeout else None
        try:
            yield
        finally:
            self._work = outer

    def _watch(self) -> None:
        clock = AwakeClock()
        watched, since = None, 0.0
        while True:
            time.sleep(0.5)
            work, now = self._work, clock()
            if work is not watched:
                if work is None:
                    faulthandler.cancel_dump_traceback_later()
                watched, since = work, now
            if work is None:
                continue
            # If the stuck code holds the GIL, this thread never runs again, and this timer fires.
            faulthandler.dump_traceback_later(work.timeout + 2 * WAITING_SECONDS, exit=True, file=2)
            if now - since > work.timeout + WAITING_SECONDS * self.waiting_for_peers:
                faulthandler.cancel_dump_traceback_later()
                ending.stop_job(Verdict("failed", _describe(work)))


def _describe(work: Work) -> str:
    stack = "".join(traceback.format_stack(sys._current_frames()[work.thread])).rstrip()
    where = f" on {ending.rank_name}" if ending.rank_name else ""
    return (
        f"{work.name} has taken over {work.timeout:g} s{where}. "
        f"If that is normal, raise --stall_timeout. It is here:\n{stack}"
    )


stall_watch = StallWatch()
