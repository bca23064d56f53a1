"""Sends points to a tracking service from a thread, so that training doesn't wait for it."""

import logging
import secrets
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

from motet.core.loggers import points
from motet.core.loggers.base import LoggedRun, Logger
from motet.core.loggers.points import Points

logger = logging.getLogger(__name__)
RECORDS_AT_ONCE = 200
RETRY_SECONDS = 60
# How long `start` and `close` wait for a service that takes nothing.
PATIENCE_SECONDS = 60


class Connection(ABC):
    """An open run of a service. A service can't retract a point, so none is sent to it twice."""

    last_steps: dict[str, int]  # What the service has of each series.

    @abstractmethod
    def send(self, batch: list[Points]) -> None:
        """Add points to the curves."""

    @abstractmethod
    def send_test(self, test: Points) -> None:
        """Record a test's scores, unless they are there. Tests may share a step."""

    @abstractmethod
    def close(self, has_finished: bool) -> None:
        """Wait until everything has arrived."""


class ServiceLogger(Logger, ABC):
    """Logs to a service, which gets whatever it has missed each time that it is connected."""

    _logged_run: LoggedRun | None = None
    _sender: "Sender | None" = None

    @abstractmethod
    def _connect(self, run: LoggedRun) -> Connection:
        """Find the run in the service, or make it."""

    def describe_run(self, run: LoggedRun) -> None:
        self._logged_run = run

    def start(self, history: list[dict[str, Any]]) -> None:
        run = self._logged_run = self._logged_run or LoggedRun(secrets.token_hex(8))
        stages = [points.of_stage(record) for record in history]
        self._sender = Sender(type(self).__name__, self._connect, run, stages, self._sender)
        self._sender.start()
        # Connecting imports modules, and a loader's worker must not be forked in the midst of that.
        self._sender.has_tried.wait(PATIENCE_SECONDS)

    def log(self, record: dict[str, Any]) -> None:
        assert self._sender
        self._sender.stages.append(stage := points.of_stage(record))
        self._sender.queue.put([stage])

    def log_updates(self, records: list[dict[str, Any]], speed: dict[str, Any] | None) -> None:
        assert self._sender
        self._sender.queue.put(list(points.of_updates(records, [speed] if speed else [])))

    def close(self) -> None:
        if self._sender:
            self._sender.finish(has_finished=sys.exc_info()[0] is None)


class Sender(Thread):
    """The thread of one `fit` or `evaluate`. It begins when that of the `previous` has ended."""

    def __init__(
        self,
        name: str,
        connect: Callable[[LoggedRun], Connection],
        logged_run: LoggedRun,
        stages: list[Points],
        previous: Thread | None,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.stages, self.has_tried = stages, Event()
        self.queue = SimpleQueue[list[Points] | None]()  # None ends it.
        self._connect, self._logged_run, self._previous = connect, logged_run, previous
        self._connection: Connection | None = None
        self._has_finished = self._has_warned = False
        self._batches_sent, self._next_try = 0, 0.0

    def run(self) -> None:
        if self._previous:
            self._previous.join()
        self._deliver([])
        while (batch := self.queue.get()) is not None:
            if time.monotonic() >= self._next_try:
                self._deliver(batch)
        self._deliver([], is_last=True)

    def finish(self, has_finished: bool) -> None:
        self._has_finished = has_finished
        self.queue.put(None)
        while self.is_alive():
            before = self._batches_sent
            self.join(PATIENCE_SECONDS)
            if self.is_alive() and self._batches_sent == before:
                self._warn(f"no answer in {PATIENCE_SECONDS} s")
                return

    def _deliver(self, batch: Iterable[Points], is_last: bool = False) -> None:
        try:
            if not self._connection:
                self._connection = self._connect(self._logged_run)
                self.has_tried.set()
                missed = points.missed_updates(self._logged_run, self._connection.last_steps)
                batch = chain(list(self.stages), missed, batch)
            self._send(self._connection, iter(batch))
            if is_last:
                self._connection.close(self._has_finished)
        except Exception as error:  # Each client has errors of its own for a lost network.
            self._connection, self._next_try = None, time.monotonic() + RETRY_SECONDS
            self._warn(f"{type(error).__name__}: {error}")
            self.has_tried.set()

    def _send(self, connection: Connection, pending: Iterator[Points]) -> None:
        while batch := list(islice(pending, RECORDS_AT_ONCE)):
            new = []
            for each in batch:
                if each.is_test:
                    connection.send_test(each)
                elif each.step > connection.last_steps.get(each.series, -1):
                    connection.last_steps[each.series] = each.step
                    new.append(each)
            connection.send(new)
            self._batches_sent += 1

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            advice = "The run goes on. What is missing is sent later, or at the run's next start."
            logger.warning("%s failed (%s). %s", self.name, problem, advice)
        self._has_warned = True
