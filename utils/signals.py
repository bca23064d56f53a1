"""Requests to stop: SIGTERM, SIGUSR1 and Ctrl-C.

Inside `deferred()` a signal only sets a flag, on which the ranks agree between steps. Elsewhere
there is nothing to save, and it ends the job at once.
"""

import ctypes
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil

from motet.utils.ending import JobVerdict, ending

STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)
)
# A launcher answers one rank's crash by sending SIGTERM to the rest. The crash must be heard first.
CRASH_NEWS_SECONDS = 1.5
_SET_PARENT_DEATH_SIGNAL = 1


class Signals:
    """Catches the stop signals, and remembers the first. The process has one: `signals`."""

    def __init__(self) -> None:
        self.received: str | None = None
        self._deferred = False
        self._listening = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if self._listening or threading.current_thread() is not threading.main_thread():
            yield
            return
        # Python runs no handler while the main thread is in a collective, so a thread listens too.
        inbox, outbox = socket.socketpair()
        outbox.setblocking(False)
        with ExitStack() as undo:
            undo.callback(outbox.close)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(outbox.fileno()))
            for number in STOP_SIGNALS:
                before = signal.signal(number, self._note)
                undo.callback(signal.signal, number, before or signal.SIG_DFL)
            threading.Thread(target=self._listen, args=[inbox], daemon=True).start()
            self._listening = True
            try:
                yield
            finally:
                self._listening, self.received = False, None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferred = True
        try:
            with self.listening():
                yield
        finally:
            self._deferred = False

    def _note(self, number: int, frame: object = None) -> None:
        self.received = self.received or signal.Signals(number).name

    def _listen(self, inbox: socket.socket) -> None:
        interrupted = False
        inbox.settimeout(0.1)
        with inbox:
            while True:
                try:
                    message = inbox.recv(1)
                except TimeoutError:
                    self._stop_unless_deferred()
                    continue
                if not message:
                    return
                if message[0] not in STOP_SIGNALS or _is_leaving():
                    continue
                # torchrun passes a second Ctrl-C on as SIGTERM.
                if interrupted:
                    ending.stop_job(
                        JobVerdict("preempted", "Interrupted twice; nothing was saved.")
                    )
                interrupted = message[0] == signal.SIGINT
                self._note(message[0])

    def _stop_unless_deferred(self) -> None:
        def is_due() -> bool:
            return bool(self.received) and not self._deferred and not _is_leaving()

        if is_due() and ending.propose:
            time.sleep(CRASH_NEWS_SECONDS)
        if is_due():
            cause = f"Got {self.received} outside training. Run the same command to go on."
            ending.stop_job(JobVerdict("preempted", cause))

    def _forget_in_child(self) -> None:
        """A pool ends its forked workers with SIGTERM, which must not look like our preemption."""
        if self._listening:
            signal.set_wakeup_fd(-1)
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            self._listening, self.received = False, None


def _is_leaving() -> bool:
    return ending.begun or ending.expected.state == "preempted"


signals = Signals()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=signals._forget_in_child)


@contextmanager
def blocked_for_children() -> Iterator[None]:
    """Children started here have the stop signals blocked from their first instruction."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def obey_only(parent: int) -> None:
    """Have a child of `blocked_for_children` end when its parent says so or dies, and only then.

    Launchers signal every process of a job. A worker that died of it would take its rank along
    before the rank had saved.
    """

    def watch() -> None:
        while os.getppid() == starter and psutil.pid_exists(parent):
            if hasattr(signal, "sigtimedwait"):
                sent = signal.sigtimedwait(STOP_SIGNALS, 0.2)
                if sent and sent.si_pid == parent:
                    break
            else:
                time.sleep(0.2)
        os._exit(0)

    starter = os.getppid()  # Under "forkserver", not the parent that matters.
    if hasattr(signal, "pthread_sigmask") and not hasattr(signal, "sigtimedwait"):
        # macOS can't tell who sent a signal, so leave the group that launchers and Ctrl-C reach.
        os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    elif sys.platform == "win32":  # It blocks no signals, and Ctrl-C reaches the whole console.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Collects the stop signals in a list, for a launcher to pass on."""
    caught: list[int] = []
    with ExitStack() as undo:
        for number in STOP_SIGNALS:
            before = signal.signal(number, lambda number, frame: caught.append(number))
            undo.callback(signal.signal, number, before or signal.SIG_DFL)
        yield caught


def follow_parent() -> None:
    """As a `preexec_fn`: the child gets SIGTERM when its parent dies, even of SIGKILL."""
    # Ray blocks Ctrl-C in its processes, and a child would inherit that.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)
