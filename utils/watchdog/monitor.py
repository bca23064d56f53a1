"""The monitor: a small process beside each rank, which ends the rank when its work is stuck.

A thread could not run while the stuck code holds the GIL. faulthandler's own timer could, but it
runs on while a laptop sleeps, and its dump can then crash the threads that wake with it.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil

from motet.utils.ending import JobVerdict, kill_children, spared_children
from motet.utils.watchdog.clock import AwakeClock
from motet.utils.watchdog.status import SharedStatus

GRACE_SECONDS = 3.0
LOOK_SECONDS = 0.25
# Has a rank write out its stack, even if it holds the GIL. Few programs have a use for this one.
STACK_SIGNAL = signal.SIGURG if os.name == "posix" else 0


class Monitor:
    """Watches one rank. Through `pipe` it sends a thread's id, for its stack, and the verdict."""

    def __init__(self, pid: int, status: SharedStatus, pipe: Connection, name: str = "") -> None:
        self.process, self.status, self.pipe, self.name = psutil.Process(pid), status, pipe, name
        self.clock, self.console = AwakeClock(), sys.stderr
        self._work, self._last_look = status.work(), 0.0
        self._worked = self._waited = 0.0

    def run(self) -> None:
        while self.rank_is_alive():
            if verdict := self.find_stall():
                self.end_rank(verdict)
                return
            time.sleep(LOOK_SECONDS)

    def find_stall(self) -> JobVerdict | None:
        if (now := self.clock()) - self._last_look < LOOK_SECONDS:
            return None
        work = self.status.work()
        if work != self._work:
            self._work, self._worked, self._waited = work, 0.0, 0.0
        elif work.timeout and not self.rank_is_frozen():
            if self.status.heartbeat().waiting:
                self._waited += now - self._last_look
            else:
                self._worked += now - self._last_look
        self._last_look = now
        # An awaited rank must be reported first, and may have spent a whole timeout loading data.
        if self._worked <= work.timeout and self._waited <= 2 * (work.timeout + 2):
            return None
        where = f" on {self.name}" if self.name else ""
        return JobVerdict(
            "failed",
            f"{work.name} has taken over {work.timeout:g} s{where}. If that is normal, raise "
            f"--stall_timeout. It is here:\n{self._fetch_stack(work.thread)}",
        )

    def end_rank(self, verdict: JobVerdict) -> None:
        """Let the rank record the verdict and exit, or else kill it."""
        with suppress(OSError):
            self.pipe.send(verdict)
        if not wait_until(lambda: not self.rank_is_alive(), GRACE_SECONDS):
            self.say(str(verdict))
            spared_children.add(os.getpid())
            kill_children(self.process)
            self.process.kill()

    def say(self, line: str) -> None:
        with suppress(OSError):
            self.console.write(f"{line}\n")

    def rank_is_alive(self) -> bool:
        return os.getppid() == self.process.pid

    def rank_is_frozen(self) -> bool:
        with suppress(psutil.Error):
            return self.process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return True

    def _fetch_stack(self, thread: int) -> str:
        """The pipe needs the rank's GIL, and the signal can't reach a thread that a disk blocks."""
        self.status.take_stack()
        with suppress(OSError, psutil.Error):
            self.pipe.send(thread)
            time.sleep(0.5)
            if stack := self.status.take_stack():
                return stack
            self.process.send_signal(STACK_SIGNAL)
            time.sleep(0.5)
        lines = self.status.take_stack().split(f"{thread:x} ")[-1].split("\n\n")[0].splitlines()
        return "\n".join(reversed(lines[1:]))


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


if __name__ == "__main__":
    pid, pipe = map(int, sys.argv[1:])
    with suppress(psutil.Error):
        Monitor(pid, SharedStatus(open(0, "r+b", 0)), Connection(pipe)).run()  # noqa: SIM115
