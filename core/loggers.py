"""Loggers pass a run's scores on to other tools. List them under `loggers` in the YAML."""

import importlib.util
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from motet.utils.errors import InputError
from motet.utils.files import PathLike

__all__ = ["Logger", "TensorBoardLogger"]


class Logger:
    """Receives the records of `metrics.jsonl`, on one rank of the job.

    Every rank builds the YAML, so a constructor only keeps its arguments: files and connections
    are opened in `start`. `fit` and `evaluate` each call `start` first and `close` last.
    """

    def start(self, history: list[dict[str, Any]]) -> None:
        """`history` holds the records that stand. Any later one was lost and will come again."""

    def log(self, record: dict[str, Any]) -> None:
        """Take the record of a stage that has just ended."""

    def close(self) -> None:
        """Flush and release what `start` opened."""


class TensorBoardLogger(Logger):
    """Plots each score as `name/stage` against the optimizer step."""

    def __init__(self, folder: PathLike) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise InputError("TensorBoardLogger needs TensorBoard: pip install tensorboard.")
        self.folder = Path(folder)

    def start(self, history: list[dict[str, Any]]) -> None:
        # Not every reader obeys an event that retracts points, so the history is written anew
        # and older files are emptied. The event is for a TensorBoard that has read them already.
        older = list(self.folder.glob("events.out.tfevents.*.motet"))
        # That TensorBoard stalls if its file vanishes, and only moves on to a later name.
        second = max([int(time.time()), *(int(file.name.split(".")[3]) + 1 for file in older)])
        self._file = self.folder / f"events.out.tfevents.{second}.motet"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._write([{"file_version": "brain.Event:2"}, {"session_log": {"status": "START"}}])
        self._write(map(_scalars, history))
        for file in older:
            file.write_bytes(b"")

    def log(self, record: dict[str, Any]) -> None:
        self._write([_scalars(record)])

    def _write(self, events: Iterable[dict[str, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with self._file.open("ab") as file:
            for fields in events:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _scalars(record: dict[str, Any]) -> dict[str, Any]:
    values = [
        {"tag": f"{name}/{record['stage']}", "simple_value": value}
        for name, value in record.items()
        if isinstance(value, int | float) and name not in ("epoch", "optimizer_step")
    ]
    return {"step": record["optimizer_step"], "summary": {"value": values}}
