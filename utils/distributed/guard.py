"""The guard, through which every collective goes, so that none hangs or mismatches unnoticed.

Every collective opens with the same small exchange, which carries its name. Ranks that have
reached different collectives therefore still meet, and stop with an error instead of hanging or
trading garbage. The watchdog covers the ranks that never arrive.
"""

import sys
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import torch.distributed as dist

from motet.utils.distributed.links import Links
from motet.utils.distributed.place import Place, name_ranks
from motet.utils.ending import JobVerdict, ending
from motet.utils.errors import is_device_error
from motet.utils.watchdog.heartbeats import BROKEN_LINK_SECONDS
from motet.utils.watchdog.status import SharedStatus

_LIBRARY = ("motet.core", "motet.utils", "torch.", "contextlib")


class Guard:
    """Checks that all ranks enter the same collective, and tells the watchdog who waits."""

    def __init__(self, rank: int, places: list[Place], status: SharedStatus) -> None:
        self.rank, self.places, self.status = rank, places, status
        self.number = 0
        self.seconds_waited = 0.0
        # Does what a rank has asked for, and gets 0 when all have reached a collective.
        self.serve: Callable[[int], None] = lambda request: None
        self._name, self._line = "joining the job", calling_line()

    def connect(self, links: Links, group: dist.ProcessGroup) -> None:
        """`group` carries plain values. It is always gloo, since NCCL can't wait for long."""
        self.links, self.group = links, group

    def agree(self, name: str, values: Sequence[int]) -> list[int]:
        """Enter a collective, and return the greatest of each value over the ranks."""
        self.number += 1
        self._name, self._line = name, calling_line()
        tag = zlib.crc32(name.encode())
        request = 1
        while request:
            request, highest_tag, negated_lowest, *greatest = self._exchange(0, tag, -tag, *values)
        if highest_tag != -negated_lowest:
            self._stop_on_mismatch()
        return greatest

    def ask(self, request: int) -> None:
        """Have all ranks serve this request, or a greater one, at their next `ask` or `agree`."""
        self._exchange(request)

    def _exchange(self, *values: int) -> list[int]:
        with self.waiting():
            greatest = self.links.greatest(values)
        self.serve(greatest[0])
        return greatest

    def gather_unchecked(self, value: Any) -> list[Any]:
        """Every rank's value. Call `agree` first."""
        values = [None] * len(self.places)
        with self.waiting():
            dist.all_gather_object(values, value, group=self.group)
        return values

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wraps every call that talks to other ranks or the store."""
        where = f"{self._name} at {self._line}"
        self.status.post_progress(self.number, f"in {where}", waiting=True)
        started = time.perf_counter()
        try:
            yield
        except (RuntimeError, OSError) as error:
            if is_device_error(error):
                raise
            self._stop_on_broken_link(where, error)
        finally:
            self.seconds_waited += time.perf_counter() - started
            self.status.post_progress(self.number, f"past {where}")

    def working(self) -> None:
        """Say that this rank is doing the work for which the others wait."""
        self.status.post_progress(self.number, f"at work in {self._name} at {self._line}")

    def _stop_on_mismatch(self) -> NoReturn:
        groups = defaultdict(list)
        calls = self.gather_unchecked((self._name, self._line))
        for place, call in zip(self.places, calls, strict=True):
            groups[call].append(place)
        lines = [f"  {name_ranks(at)}: {name} at {line}" for (name, line), at in groups.items()]
        cause = "\n".join(
            [
                f"The ranks went different ways at collective {self.number}:",
                *lines,
                "Every rank must make the same calls in the same order: "
                "look for a condition that holds on some ranks only.",
            ]
        )
        ending.stop_job(JobVerdict("failed", cause))

    def _stop_on_broken_link(self, where: str, error: Exception) -> NoReturn:
        # The monitors will know who is gone. If nobody is, the error itself is all there is.
        self.status.post_progress(self.number, f"in {where}", waiting=True, broke=True)
        time.sleep(BROKEN_LINK_SECONDS + 3)
        cause = f"Communication failed on {self.places[self.rank]}, in {where}: {error}"
        ending.stop_job(JobVerdict("failed", cause))


def calling_line() -> str:
    """The innermost line of the user's own code."""
    frame: FrameType | None = sys._getframe(1)
    if threading.current_thread() is not threading.main_thread():
        # On a GPU the backward pass, and the reduction within it, runs in a thread of torch's.
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARY):
        frame = frame.f_back
    if frame is None:
        return "the end of the script"
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
