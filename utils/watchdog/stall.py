"""The rank's side of the watchdog: it limits the time of its work, and obeys its monitor."""

import atexit
import faulthandler
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe

from motet.utils.ending import JobVerdict, ending
from motet.utils.signals import blocked_for_children
from motet.utils.watchdog import monitor
from motet.utils.watchdog.status import SharedStatus


class StallWatch:
    """Ends the job with a stack when work takes too long. The process has one: `stall_watch`."""

    def __init__(self) -> None:
        self._statuses: dict[int, SharedStatus] = {}  # By pid, since a fork needs its own monitor.

    @contextmanager
    def limit(self, name: str, timeout: float) -> Iterator[None]:
        """A timeout of 0 lifts the limit, that of an enclosing block too."""
        if timeout and os.getpid() not in self._statuses and os.name == "posix":
            self._start_lone_monitor()
        if not (status := self._statuses.get(os.getpid())):
            yield
            return
        outer = status.work()
        status.post_work(name, timeout)
        try:
            yield
        finally:
            status.post_work(outer.name, outer.timeout)

    def attach(self, status: SharedStatus, pipe: Connection, alone: bool = False) -> None:
        """From now on, report to the monitor that has `status` and the pipe's other end."""
        self._statuses[os.getpid()] = status
        faulthandler.register(monitor.STACK_SIGNAL, status.file)
        threading.Thread(target=_obey, args=(status, pipe, alone), daemon=True).start()

    def _start_lone_monitor(self) -> None:
        """A new program, since it is too late to fork: torch has its threads and its memory."""
        status, (pipe, far_end) = SharedStatus(), Pipe(duplex=False)
        with far_end, blocked_for_children():
            process = subprocess.Popen(
                [sys.executable, "-m", monitor.__name__, str(os.getpid()), str(far_end.fileno())],
                stdin=status.file,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        atexit.register(process.wait)
        atexit.register(process.kill)  # The last registered runs first.
        self.attach(status, pipe, alone=True)


def _obey(status: SharedStatus, pipe: Connection, alone: bool) -> None:
    with suppress(EOFError, OSError):
        while not isinstance(message := pipe.recv(), JobVerdict):
            stack = "".join(traceback.format_stack(sys._current_frames().get(message)))
            status.file.write(stack.encode(errors="replace"))
        ending.exit_now(message)
    # A lone process can go on without its monitor, but other ranks would take this one for lost.
    if not alone and not ending.begun:
        cause = f"The heartbeat process of {ending.rank_name} was killed."
        ending.exit_now(JobVerdict("failed", cause))


stall_watch = StallWatch()
