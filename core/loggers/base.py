"""What a logger is told, and when."""

import importlib.util
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from motet.utils.errors import InputError

Reader = Callable[[int], Iterable[dict[str, Any]]]


def _no_records() -> Reader:
    return lambda after: ()


@dataclass(frozen=True)
class LoggedRun:
    """The run whose records a logger gets.

    `id` stays the same when the run resumes. `optimizer_step` is the update after which training
    goes on, or None in a test. `updates(n)` and `speeds(n)` read the records that `steps.jsonl`
    and `speed.jsonl` hold beyond update n.
    """

    id: str
    folder: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    optimizer_step: int | None = 0
    updates: Reader = field(default_factory=_no_records)
    speeds: Reader = field(default_factory=_no_records)

    @property
    def name(self) -> str:
        return str(self.folder or self.id)


class Logger:
    """Receives a run's records, on one rank of the job.

    Every rank builds the YAML, so a constructor only keeps its arguments: files and connections
    are opened in `start`. `fit` and `evaluate` each call `describe_run` and `start` first, and
    `close` last.
    """

    def describe_run(self, run: LoggedRun) -> None:
        """Take the run's id, its settings and its earlier updates."""

    def start(self, history: list[dict[str, Any]]) -> None:
        """`history` holds the records that stand. Any later one was lost and will come again."""

    def log(self, record: dict[str, Any]) -> None:
        """Take the record of a stage that has just ended."""

    def log_updates(self, records: list[dict[str, Any]], speed: dict[str, Any] | None) -> None:
        """Take the new lines of `steps.jsonl` and `speed.jsonl`, every few seconds."""

    def close(self) -> None:
        """Flush and release what `start` opened."""


def require(library: str, logger: Logger) -> None:
    if importlib.util.find_spec(library) is None:
        raise InputError(
            f"{type(logger).__name__} needs {library}: pip install 'motet[{library}]'."
        )
