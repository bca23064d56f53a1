"""Writes event files for TensorBoard."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from motet.core.loggers import points
from motet.core.loggers.base import LoggedRun, Logger, require
from motet.core.loggers.points import SPEED, UPDATE, Points
from motet.utils.files import PathLike

# In an event file, each event lies between its length with a checksum, and another checksum.
LENGTH_BYTES, HEADER_BYTES, FOOTER_BYTES = 8, 12, 4


class TensorBoardLogger(Logger):
    """Plots scores, updates and speed against the optimizer step."""

    _logged_run = LoggedRun("")

    def __init__(self, folder: PathLike) -> None:
        require("tensorboard", self)
        self.folder = Path(folder)

    def describe_run(self, run: LoggedRun) -> None:
        self._logged_run = run

    def start(self, history: list[dict[str, Any]]) -> None:
        # Not every reader obeys an event that retracts points, so the history is written anew
        # and older files are emptied. The event is for a TensorBoard that has read them already.
        older = sorted(self.folder.glob("events.out.tfevents.*.motet"))
        # That TensorBoard stalls if its file vanishes, and only moves on to a later name.
        second = max([int(time.time()), *(int(file.name.split(".")[3]) + 1 for file in older)])
        self._file = self.folder / f"events.out.tfevents.{second}.motet"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._write([{"file_version": "brain.Event:2"}, {"session_log": {"status": "START"}}])
        self._plot(map(points.of_stage, history))
        self._plot(points.missed_updates(self._logged_run, self._copy_updates(older)))
        for file in older:
            file.write_bytes(b"")

    def log(self, record: dict[str, Any]) -> None:
        self._plot([points.of_stage(record)])

    def log_updates(self, records: list[dict[str, Any]], speed: dict[str, Any] | None) -> None:
        self._plot(points.of_updates(records, [speed] if speed else []))

    def _copy_updates(self, older: list[Path]) -> dict[str, int]:
        """Copying is many times faster than encoding. Returns each series' last step."""
        limit, last_steps = self._logged_run.optimizer_step, {UPDATE: 0, SPEED: 0}
        with self._file.open("ab") as file:
            for series, step, stored in (event for path in older for event in _read(path)):
                if step > last_steps.get(series, step) and (limit is None or step <= limit):
                    file.write(stored)
                    last_steps[series] = step
        return last_steps

    def _plot(self, all_points: Iterable[Points]) -> None:
        self._write(map(_scalars, all_points))

    def _write(self, events: Iterable[dict[str, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with self._file.open("ab") as file:
            for fields in events:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _scalars(each: Points) -> dict[str, Any]:
    values = [{"tag": name, "simple_value": value} for name, value in each.values.items()]
    return {"step": each.step, "summary": {"value": values}}


def _read(path: Path) -> Iterator[tuple[str, int, bytes]]:
    """The series, step and stored bytes of each event with scalars, up to the first torn one."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    left = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(HEADER_BYTES):
            size = int.from_bytes(header[:LENGTH_BYTES], "little") + FOOTER_BYTES
            if (left := left - HEADER_BYTES - size) < 0:
                return
            body = file.read(size)
            try:
                event = Event.FromString(body[:-FOOTER_BYTES])
            except DecodeError:
                return
            if values := event.summary.value:
                yield points.series_of(values[0].tag), event.step, header + body
