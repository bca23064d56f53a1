"""The monitor of a rank among others, which also sends heartbeats and agrees on the verdict.

Its main thread owns the deadlines and never touches the store, whose calls can block without end.
"""

import json
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection, Pipe

import torch.distributed as dist

from motet.utils.ending import JobVerdict, spared_children
from motet.utils.errors import JobError
from motet.utils.signals import blocked_for_children
from motet.utils.watchdog.heartbeats import Ranks, Reviewer, Summary, exchange
from motet.utils.watchdog.monitor import GRACE_SECONDS, Monitor, wait_until
from motet.utils.watchdog.status import SharedStatus

TICK_SECONDS = 0.05
# Gives two clients of the store, and then its server if this monitor is to serve it.
OpenStore = Callable[[], list[dist.Store]]


class MonitorProcess:
    """The rank's handle on its monitor. It forks, so make it before torch starts any threads."""

    def __init__(self, rank: int, name: str, peer_timeout: float, open_store: OpenStore) -> None:
        self.status, (self.pipe, far_end) = SharedStatus(), Pipe()
        self._sending = threading.Lock()
        monitor = JobMonitor(self.status, far_end, rank, name, peer_timeout, open_store)
        with blocked_for_children():
            self._pid = os.fork()
            if self._pid == 0:
                try:
                    self.pipe.close()
                    monitor.run()
                finally:
                    os._exit(0)
        far_end.close()
        spared_children.add(self._pid)
        if failure := self.pipe.recv():
            raise JobError(failure)

    def send(self, message: Ranks | JobVerdict | None) -> None:
        """First the ranks, once they have met. Then a verdict to propose, or None to end."""
        with self._sending:
            self.pipe.send(message)

    def stop(self) -> None:
        with suppress(OSError):
            self.send(None)
            os.waitpid(self._pid, 0)


class JobMonitor(Monitor):
    """Proposes a verdict when its rank stalls, fails or dies. The job's first proposal holds."""

    def __init__(
        self,
        status: SharedStatus,
        pipe: Connection,
        rank: int,
        name: str,
        timeout: float,
        open_store: OpenStore,
    ) -> None:
        super().__init__(os.getpid(), status, pipe, name)
        self.rank, self.timeout, self.open_store = rank, timeout, open_store
        self.proposals: queue.SimpleQueue[JobVerdict] = queue.SimpleQueue()
        self.verdict: JobVerdict | None = None
        self.summary, self.all_have_heard, self.store_is_gone = Summary(), False, False

    def run(self) -> None:
        # The store's client prints a C++ stack for each lost connection.
        self.console = os.fdopen(os.dup(2), "w", buffering=1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        # In a thread, so that this one hears at once if the rank goes meanwhile.
        self._in_thread(self._connect)
        self.ranks: Ranks = self.pipe.recv()
        self.neighbours = self.ranks.on_node_of(self.rank)
        # Each has its own client, since calls on one queue behind another thread's `wait`.
        self._in_thread(lambda: self._send_heartbeats(self.ranks.own_keys(self.stores[0])))
        self._in_thread(lambda: self._await_verdict(self.ranks.own_keys(self.stores[1])))
        verdict = self._watch()
        # The store may end with this rank's launcher, so the others must have the verdict first.
        wait_until(lambda: self.all_have_heard or 0 not in self.neighbours, seconds=2)
        self.end_rank(verdict)

    def _connect(self) -> None:
        try:
            self.stores = self.open_store()
        except Exception as error:
            self.pipe.send(str(error))
        else:
            self.pipe.send(None)

    def _watch(self) -> JobVerdict:
        summary, heard = self.summary, self.clock()
        own: JobVerdict | None = None  # It holds if the job doesn't answer by the deadline.
        deadline = 0.0
        while self.verdict is None:
            proposal = self._listen_to_rank()
            now, latest = self.clock(), self.summary
            if latest.beats != summary.beats:
                if latest.notice != summary.notice:
                    self._show_notice(latest)
                summary, heard = latest, now
            if own is None:
                has_store = not self.store_is_gone and now - heard <= self.timeout + 2
                if own := proposal or (self.find_stall() if has_store else self._store_lost()):
                    self.proposals.put(own)
                    deadline = self.clock() + (1 if self.store_is_gone else GRACE_SECONDS)
            elif now > deadline:
                self.all_have_heard = True
                return own
        return self.verdict

    def _listen_to_rank(self) -> JobVerdict | None:
        try:
            if self.pipe.poll(TICK_SECONDS):
                return self.pipe.recv() or os._exit(0)
        except (EOFError, OSError):
            time.sleep(TICK_SECONDS)
        if self.rank_is_alive():
            return None
        return JobVerdict(
            "failed",
            f"Lost {self.name}: it died without a word, {self.status.heartbeat().where}. It was "
            "killed, ran out of memory or crashed in native code. Start the job again to resume.",
        )

    def _send_heartbeats(self, store: dist.Store) -> None:
        reviewer = Reviewer(store, self.ranks, self.timeout) if self.rank == 0 else None
        beats = 0
        while True:
            beats += not self.rank_is_frozen()
            self.summary, cause = exchange(store, self.rank, self.status.heartbeat(beats), reviewer)
            if cause:
                self.proposals.put(JobVerdict("failed", cause))
            with suppress(queue.Empty):
                proposal = self.proposals.get(timeout=min(1, self.timeout / 5))
                store.compare_set("verdict", "", json.dumps(asdict(proposal)))

    def _await_verdict(self, store: dist.Store) -> None:
        verdict = JobVerdict(**json.loads(store.get("verdict")))
        try:
            if store.add("heard", 1) == len(self.ranks):
                store.set("all heard", "")
        finally:
            self.verdict = verdict
        store.wait(["all heard"])
        self.all_have_heard = True

    def _in_thread(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except RuntimeError:
                self.store_is_gone = True

        threading.Thread(target=run, daemon=True).start()

    def _show_notice(self, summary: Summary) -> None:
        """One waiting rank of each node says whom they wait for."""
        speaker = next((rank for rank in self.neighbours if rank not in summary.awaited), None)
        if self.rank == speaker and self.status.heartbeat().waiting:
            self.say(summary.notice)

    def _store_lost(self) -> JobVerdict:
        return JobVerdict(
            "failed",
            f"Lost the job's store, and with it {self.ranks.name(self.ranks.on_node_of(0))}: that "
            "node is dead or frozen, or the link to it is cut. Start the job again to resume.",
        )
