"""A run's output folder on every disk of the job: its lock, its log and its status."""

import logging
import os
import socket
import time
from pathlib import Path
from typing import Any, ClassVar

from motet.utils.distributed.disks import find_disks
from motet.utils.ending import Verdict, ending
from motet.utils.errors import JobError
from motet.utils.files import write_json
from motet.utils.locks import FolderLock
from motet.utils.logs import LogFile

logger = logging.getLogger(__name__)

# What is not named here, such as prepared data, stays in place on a restart.
RUN_FILES = (
    "checkpoints",
    "model",
    "model_draft",
    "hyperparams.yaml",
    "env.json",
    "log.txt",
    "status.json",
    "metrics.jsonl",
    "timings.jsonl",
    "profile*",
    "wer_*.txt",
    "predictions_*.jsonl",
)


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
        self._lock, self._log = self._take_lock(), None
        if restart:
            self.disks.on_each("setting the old run aside", self._set_aside)
        RunFolder.active = self
        ending.recorders.append(self.close)
        self.disks.on_each("opening the log", self._begin)

    def update_status(self, **fields: Any) -> None:
        self._status.update(fields)
        if self.disks.is_writer:
            self._write_status()

    def close(self, verdict: Verdict) -> None:
        RunFolder.active = None
        if self.close in ending.recorders:
            ending.recorders.remove(self.close)
        self._status.update(state=verdict.state, cause=verdict.cause)
        try:
            # The writer may be the very rank that was lost.
            if self.disks.is_writer or verdict.state == "failed":
                self._write_status()
        finally:
            if self._log:
                level = logging.ERROR if verdict.state == "failed" else logging.INFO
                text = verdict.cause or "Finished."
                self._log.emit(logger.makeRecord(logger.name, level, "", 0, text, (), None))
                logging.root.removeHandler(self._log)
            if self.disks.is_writer:
                self._lock.release()

    def _take_lock(self) -> FolderLock:
        lock = FolderLock(self.path)
        holders = self.disks.on_each("locking the output folder", lock.try_acquire)
        if holder := next(filter(None, holders.values()), None):
            if self.disks.is_writer and not holders[self.disks.job.rank]:
                lock.release()
            message = (
                f"{self.path} is in use by another job: {holder}. "
                "Wait for it, end it, or choose another --output_folder."
            )
            self.disks.job.raise_together(JobError(message))
        return lock

    def _set_aside(self) -> None:
        set_aside(self.path, [path for name in RUN_FILES for path in self.path.glob(name)])

    def _begin(self) -> None:
        self._log = LogFile(self.path / "log.txt")
        logging.root.addHandler(self._log)
        self._write_status()

    def _write_status(self) -> None:
        process = {"host": socket.gethostname(), "pid": os.getpid(), "updated": time.time()}
        write_json(self.path / "status.json", self._status | process)


def set_aside(folder: Path, paths: list[Path]) -> None:
    """Move files of `folder` to a new `previous/N` in it."""
    if paths := [path for path in paths if not path.name.startswith(".")]:
        taken = [int(path.name) for path in folder.glob("previous/*") if path.name.isdecimal()]
        target = folder / "previous" / str(max(taken, default=0) + 1)
        target.mkdir(parents=True)
        for path in paths:
            path.rename(target / path.name)
        logger.info("Moved the earlier run to %s.", target)
