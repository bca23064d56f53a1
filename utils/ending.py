"""Ends a process. Whatever the cause, it is printed once and recorded once."""

import atexit
import errno
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from types import TracebackType
from typing import Literal, NoReturn

import psutil

from motet.utils.errors import JobError, MotetError
from motet.utils.files import write_json

State = Literal["finished", "preempted", "failed"]
EXIT_CODES: dict[State, int] = {"finished": 0, "preempted": 75, "failed": 1}
# Names a file in which our own launchers want the verdict.
OUTCOME_FILE = "MOTET_OUTCOME_FILE"
# A rank that has proposed a verdict ends by itself if the job hasn't answered by then.
ANSWER_SECONDS = 6
# A path says all that there is to say about these, so they need no traceback.
_DISK_ADVICE = {
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], "Fix the permissions or the path"),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], "Free some space"),
}


@dataclass(frozen=True)
class JobVerdict:
    """How a job ended, and why."""

    state: State
    cause: str | None = None

    def __str__(self) -> str:
        return f"{'Error' if self.state == 'failed' else 'Stopped'}: {self.cause}"


class Ending:
    """Handles exits, uncaught errors and orders to stop. The process has one: `ending`."""

    def __init__(self) -> None:
        self.expected = JobVerdict("finished")  # What an exit without an error would mean.
        self.recorders: list[Callable[[JobVerdict], None]] = []
        self.begun = False
        # A rank among others fills in these three.
        self.rank_name: str | None = None
        self.propose: Callable[[JobVerdict], None] | None = None
        self.leave_job: Callable[[], None] | None = None
        self._owner: int | None = None
        self._once = threading.Lock()

    def install(self) -> None:
        sys.excepthook = self._on_exception
        if self._owner is None:
            atexit.register(self._on_exit)
        self._owner = os.getpid()

    def describe(self, error: BaseException) -> str:
        """The error as a user should read it: with a traceback unless it is one of ours."""
        if origin := getattr(error, "motet_origin", None):
            return str(origin)
        if isinstance(error, OSError) and error.filename and error.errno in _DISK_ADVICE:
            paths = " to ".join(str(path) for path in (error.filename, error.filename2) if path)
            advice = _DISK_ADVICE[error.errno]
            error = JobError(f"{paths}: {error.strerror}. {advice}, then run the command again.")
        if isinstance(error, MotetError):
            on_all_ranks = self.rank_name is None or error.on_all_ranks
            return str(error) if on_all_ranks else f"On {self.rank_name}: {error}"
        start = error.__traceback__
        while start and start.tb_next and _is_in_utils(start):
            start = start.tb_next
        trace = "".join(traceback.format_exception(type(error), error, start)).rstrip()
        return f"{self.rank_name or 'The script'} raised {type(error).__name__}.\n{trace}"

    def stop_job(self, verdict: JobVerdict) -> NoReturn:
        """End every rank, from any thread. If several ranks call this, the first verdict holds."""
        if self.propose:
            with suppress(OSError):
                self.propose(verdict)
                time.sleep(ANSWER_SECONDS)
        self.exit_now(verdict)

    def exit_now(self, verdict: JobVerdict) -> NoReturn:
        """End this process and its children, even while the main thread is blocked."""
        self._once.acquire()
        try:
            self._record(verdict)
            kill_children(psutil.Process())
        finally:
            os._exit(EXIT_CODES[verdict.state])

    def _record(self, verdict: JobVerdict) -> None:
        self.begun = True
        if verdict.cause:
            # In one piece, since ranks share a terminal, which may be gone by now.
            with suppress(OSError, ValueError):
                sys.stderr.write(f"{verdict}\n")
        if OUTCOME_FILE in os.environ and self._owner == os.getpid():
            with suppress(OSError):
                write_json(os.environ[OUTCOME_FILE], asdict(verdict))
        while self.recorders:
            # The disk may be full, and that may be the very cause.
            with suppress(OSError):
                self.recorders.pop()(verdict)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if self._once.locked():  # The error comes of `exit_now` killing our workers.
            time.sleep(ANSWER_SECONDS)
        self.expected = JobVerdict("failed", self.describe(error))
        if self.propose and self._owner == os.getpid():
            self.stop_job(self.expected)
        self._record(self.expected)

    def _on_exit(self) -> None:
        if self._owner != os.getpid() or self.begun:
            return
        if self.propose and self.expected.state == "failed":
            self.stop_job(self.expected)
        self.begun = True
        if self.leave_job:
            self.leave_job()
        with self._once:
            self._record(self.expected)


def _is_in_utils(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).startswith("motet.utils")


def kill_children(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            if child.pid not in spared_children:
                with suppress(psutil.Error):
                    child.kill()


# Processes that must outlive their parent for a moment, and then end by themselves.
spared_children: set[int] = set()
ending = Ending()
