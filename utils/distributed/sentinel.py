"""A small process beside each rank, which beats for it and ends it when the job is lost.

It is a process and not a thread, so that it goes on while the rank holds the GIL, and can tell the
job that the rank has frozen or died. Its main thread owns the deadlines and never touches the
store, whose calls can block without end.
"""

import json
import mmap
import os
import queue
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

import psutil

from motet.utils.clock import AwakeClock
from motet.utils.distributed import pulse
from motet.utils.distributed.place import Place, name_ranks
from motet.utils.distributed.rendezvous import Attempt
from motet.utils.ending import Verdict, ending, kill_children, spared_children
from motet.utils.signals import blocked_for_children

TICK_SECONDS = 0.05
GRACE_SECONDS = 3.0
_BOARD = struct.Struct("q??400s")


class Sentinel:
    """The rank's side. Make it before torch starts any threads, because it forks."""

    def __init__(self, place: Place, peer_timeout: float) -> None:
        self._board = mmap.mmap(-1, _BOARD.size)
        self._pipe, far_end = Pipe()
        self._sending = threading.Lock()
        self.post(0, "starting")
        rank_process = psutil.Process()
        with blocked_for_children():
            self._pid = os.fork()
            if self._pid == 0:
                try:
                    self._pipe.close()
                    _Watch(rank_process, place, peer_timeout, self._board, far_end).run()
                finally:
                    os._exit(0)
        far_end.close()
        spared_children.add(self._pid)

    def begin(self, attempt: Attempt) -> None:
        self._send(attempt)
        threading.Thread(target=self._await_verdict, daemon=True).start()

    def post(self, number: int, where: str, waiting: bool = False, broke: bool = False) -> None:
        """Say where the rank is. It goes out with the next heartbeat."""
        _BOARD.pack_into(self._board, 0, number, waiting, broke, where.encode(errors="replace"))

    def propose(self, verdict: Verdict) -> None:
        self._send(verdict)

    def dismiss(self) -> None:
        with suppress(OSError):
            self._send(None)
            os.waitpid(self._pid, 0)

    def _send(self, message: Attempt | Verdict | None) -> None:
        with self._sending:
            self._pipe.send(message)

    def _await_verdict(self) -> None:
        with suppress(EOFError, OSError):
            ending.exit_now(self._pipe.recv())
        if not ending.begun:
            cause = f"The heartbeat process of {ending.rank_name} was killed."
            ending.exit_now(Verdict("failed", cause))


class _Watch:
    """The sentinel's own side."""

    def __init__(
        self, rank: psutil.Process, place: Place, timeout: float, board: mmap.mmap, pipe: Connection
    ) -> None:
        self.rank, self.place, self.timeout, self.board, self.pipe = (
            rank,
            place,
            timeout,
            board,
            pipe,
        )
        self.proposals: queue.SimpleQueue[Verdict] = queue.SimpleQueue()
        self.verdict: Verdict | None = None
        self.all_have_heard = False
        self.bulletin = pulse.Bulletin()
        self.store_is_gone = False
        # The store's client prints a C++ stack for each lost connection.
        self.console = os.fdopen(os.dup(2), "w", buffering=1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    def run(self) -> None:
        self.attempt: Attempt = self.pipe.recv()
        self._in_thread(self._beat)
        self._in_thread(self._await_verdict)
        clock = AwakeClock()
        bulletin, heard = self.bulletin, clock()
        fallback: tuple[Verdict, float] | None = None
        while self.verdict is None:
            proposal = self._listen_to_rank()
            now = clock()
            if self.bulletin.count != bulletin.count:
                if self.bulletin.notice != bulletin.notice:
                    self._pass_on(self.bulletin)
                bulletin, heard = self.bulletin, now
            if self.store_is_gone or now - heard > self.timeout + 2:
                proposal = proposal or Verdict("failed", self._store_lost())
            if proposal and not fallback:
                self.proposals.put(proposal)
                fallback = proposal, now + (1 if self.store_is_gone else GRACE_SECONDS)
            if fallback and now > fallback[1]:
                self.verdict, self.all_have_heard = fallback[0], True
        self._end_rank(self.verdict)

    def _listen_to_rank(self) -> Verdict | None:
        try:
            if self.pipe.poll(TICK_SECONDS):
                return self.pipe.recv() or self._quit()
        except (EOFError, OSError):
            time.sleep(TICK_SECONDS)
        if self._rank_is_alive():
            return None
        return Verdict(
            "failed",
            f"Lost {self.place}: it died without a word, {self._read_board(0).where}. It was "
            "killed, ran out of memory or crashed in native code. Start the job again to resume.",
        )

    def _end_rank(self, verdict: Verdict) -> None:
        # The store may end with this rank, so the others must have the verdict first.
        self._wait_until(lambda: self.all_have_heard or self.place.node != 0, seconds=1)
        with suppress(OSError):
            self.pipe.send(verdict)
        if not self._wait_until(lambda: not self._rank_is_alive(), GRACE_SECONDS):
            print(verdict, file=self.console)
            spared_children.add(os.getpid())
            kill_children(self.rank)
            self.rank.kill()

    def _beat(self) -> None:
        store = self.attempt.connect()
        judge = (
            pulse.Judge(store, self.attempt.places, self.timeout) if self.place.rank == 0 else None
        )
        count = 0
        while True:
            count += not self._rank_is_frozen()
            pulse.send_beat(store, self.place.rank, self._read_board(count))
            if judge and (cause := judge.review()):
                self.proposals.put(Verdict("failed", cause))
            self.bulletin = pulse.read_bulletin(store)
            with suppress(queue.Empty):
                proposal = self.proposals.get(timeout=min(1, self.timeout / 5))
                store.compare_set("verdict", "", json.dumps(asdict(proposal)))

    def _await_verdict(self) -> None:
        store = self.attempt.connect()
        self.verdict = Verdict(**json.loads(store.get("verdict")))
        if store.add("heard", 1) == self.place.world_size:
            store.set("all heard", "")
        store.wait(["all heard"])
        self.all_have_heard = True

    def _in_thread(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except RuntimeError:
                self.store_is_gone = True

        threading.Thread(target=run, daemon=True).start()

    def _pass_on(self, bulletin: pulse.Bulletin) -> None:
        """One waiting rank of each node says whom they wait for."""
        local_rank, rank = self.place.local_rank, self.place.rank
        speaks = local_rank == 0 or (local_rank == 1 and rank - 1 in bulletin.awaited)
        if speaks and self._read_board(0).waiting:
            print(bulletin.notice, file=self.console)

    def _store_lost(self) -> str:
        first_node = [p for p in self.attempt.places if p.node == self.attempt.places[0].node]
        return (
            f"Lost the job's store, and with it {name_ranks(first_node)}: that node is dead or "
            "frozen, or the link to it is cut. Start the job again to resume."
        )

    def _read_board(self, count: int) -> pulse.Beat:
        number, waiting, broke, where = _BOARD.unpack_from(self.board)
        return pulse.Beat(
            count, number, waiting, broke, where.rstrip(b"\0").decode(errors="ignore")
        )

    def _rank_is_alive(self) -> bool:
        return os.getppid() == self.rank.pid

    def _rank_is_frozen(self) -> bool:
        try:
            return self.rank.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        except psutil.Error:
            return True

    @staticmethod
    def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.01)
        return condition()

    @staticmethod
    def _quit() -> NoReturn:
        os._exit(0)
