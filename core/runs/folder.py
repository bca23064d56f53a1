"""A run's output folder on every disk of the job: its lock, its log and its status."""

import json
import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from motet.utils.distributed.disks import Disks, find_disks
from motet.utils.distributed.job import current_job
from motet.utils.ending import JobVerdict, ending
from motet.utils.errors import JobError
from motet.utils.files import write_json, write_text
from motet.utils.locks import FolderLock
from motet.utils.logs import LogFile

logger = logging.getLogger(__name__)

STATUS = "status.json"
# What is not named here, such as prepared data, stays in place on a restart.
RUN_FILES = (
    "checkpoints",
    "model",
    "model_draft",
    "hyperparams.yaml",
    "env.json",
    "log.txt",
    STATUS,
    "metrics.jsonl",
    "timings.jsonl",
    "profile.txt",
    "profile.json",
    "wer_*.txt",
    "predictions_*.jsonl",
    "classes_*.json",
    "examples",
)
# A start that trains nothing, such as --test_only, leaves these true.
LASTING_STATUS = ("epoch", "epochs", "optimizer_step", "best")


class RunFolder:
    """Making one is a collective. It is the process's until another is made or the process ends."""

    active: ClassVar["RunFolder | None"] = None

    def __init__(self, path: Path, restart: bool) -> None:
        if RunFolder.active:
            RunFolder.active.close(ending.expected)
        self.path = path
        self.opened = time.monotonic()
        self.disks = find_disks(path, "opening the output folder")
        self._status: dict[str, Any] = {"state": "running", "cause": None}
        self._lock = _take_lock(self.disks)
        self._log: LogFile | None = None
        self._settings: tuple[str, dict[str, Any]] | None = None
        # A finished run's status, which a start that fails before it takes the run up puts back.
        self._finished: dict[str, Any] | None = None
        if restart:
            self.disks.on_each("setting the old run aside", self._set_aside)
        self._recall_status()
        RunFolder.active = self
        ending.recorders.append(self.close)
        self.disks.on_each("opening the log", self._begin)

    @classmethod
    def covers(cls, folder: Path) -> bool:
        """Whether the folder lies in the run's, and so is under its lock. A collective."""
        is_inside = cls.active and folder.resolve().is_relative_to(cls.active.path.resolve())
        return not current_job().agree("finding the output folder", not is_inside)[0]

    def record_settings(self, recipe_text: str, environment: dict[str, Any]) -> None:
        """A collective. Those of a run that has scores stand until `fit` accepts the new ones."""
        self._settings = recipe_text, environment

        def record_unless_scored() -> None:
            scores = self.path / "metrics.jsonl"
            if not (scores.exists() and scores.stat().st_size):
                self._write_settings()

        self.disks.on_each("recording the run", record_unless_scored)

    def accept_settings(self) -> None:
        """A collective."""
        self._finished = None
        self.disks.on_each("recording the run", self._write_settings)

    def update_status(self, **fields: Any) -> None:
        self._finished = None
        self._status.update(fields)
        if self.disks.is_writer:
            self._write_status()

    def close(self, verdict: JobVerdict) -> None:
        RunFolder.active = None
        if self.close in ending.recorders:
            ending.recorders.remove(self.close)
        self._status.update(state=verdict.state, cause=verdict.cause)
        if verdict.state == "finished" and "steps" in self._status:
            self._status["step"] = self._status["steps"]
        try:
            # After a failure every rank writes: the writer may be the very rank that was lost.
            if verdict.state == "failed" and self._finished:
                write_json(self.path / STATUS, self._finished)
            elif verdict.state == "failed" or self.disks.is_writer:
                self._write_status()
        finally:
            if self._log:
                level = logging.ERROR if verdict.state == "failed" else logging.INFO
                text = verdict.cause or "Finished."
                self._log.emit(logger.makeRecord(logger.name, level, "", 0, text, (), None))
                logging.root.removeHandler(self._log)
            if self.disks.is_writer:
                self._lock.release()

    def _set_aside(self) -> None:
        set_aside(self.path, [path for name in RUN_FILES for path in self.path.glob(name)])

    def _recall_status(self) -> None:
        by_writer = self.disks.on_each("reading the status", self._read_status)
        earlier = by_writer[self.disks.writer_of[self.disks.job.rank]]
        self._status.update({key: earlier[key] for key in LASTING_STATUS if key in earlier})
        self._finished = earlier if earlier.get("state") == "finished" else None

    def _read_status(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / STATUS).read_bytes()))
        return {}

    def _begin(self) -> None:
        self._log = LogFile(self.path / "log.txt")
        logging.root.addHandler(self._log)
        self._write_status()

    def _write_settings(self) -> None:
        if self._settings:
            write_text(self.path / "hyperparams.yaml", self._settings[0])
            write_json(self.path / "env.json", self._settings[1])

    def _write_status(self) -> None:
        process = {"host": socket.gethostname(), "pid": os.getpid(), "updated": time.time()}
        write_json(self.path / STATUS, self._status | process)


@contextmanager
def holding(disks: Disks) -> Iterator[None]:
    """Lock a folder that lies outside the run's."""
    lock = _take_lock(disks)
    try:
        yield
    finally:
        if disks.is_writer:
            lock.release()


def _take_lock(disks: Disks) -> FolderLock:
    lock = FolderLock(disks.folder)
    holders = disks.on_each("locking the output folder", lock.try_acquire)
    if holder := next(filter(None, holders.values()), None):
        if disks.is_writer and not holders[disks.job.rank]:
            lock.release()
        message = (
            f"{disks.folder} is in use by another job: {holder}. "
            "Wait for it, end it, or choose another --output_folder."
        )
        disks.job.raise_together(JobError(message))
    return lock


def set_aside(folder: Path, paths: list[Path]) -> None:
    """Move files of `folder` to a new `previous/N` in it."""
    if paths:
        taken = [int(path.name) for path in folder.glob("previous/*") if path.name.isdecimal()]
        target = folder / "previous" / str(max(taken, default=0) + 1)
        target.mkdir(parents=True)
        for path in paths:
            path.rename(target / path.name)
        logger.info("Moved the earlier run to %s.", target)
