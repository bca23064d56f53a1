"""A run's output folder on every disk of the job: its lock, its log and its status."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from motet.core.runs import contents
from motet.core.runs.contents import ENVIRONMENT, LOG, RECIPE, STATUS, TESTS
from motet.utils.distributed.disks import Disks, find_disks
from motet.utils.distributed.job import current_job
from motet.utils.ending import JobVerdict, ending
from motet.utils.errors import JobError
from motet.utils.files import checking_replacements, write_json, write_text
from motet.utils.locks import FolderLock
from motet.utils.logs import LogFile
from motet.utils.outputs import WrittenFiles, same_content

logger = logging.getLogger(__name__)

# A start that trains nothing leaves these fields of the status true.
LASTING_STATUS = ("epoch", "epochs", "optimizer_step", "best")
NEEDED_BY_A_RUN = (*contents.RECORDS, *contents.TEST_RESULTS, "model/model.json", "model_draft/*")


class RunFolder:
    """The folder that this process's run writes to, until another is opened or the process ends.

    Opening one is a collective. `recipe` is the YAML that is being run, which may lie in it.
    """

    active: ClassVar["RunFolder | None"] = None

    def __init__(
        self, path: Path, restart: bool, test_only: bool = False, recipe: Path | None = None
    ) -> None:
        if RunFolder.active:
            RunFolder.active.close(ending.expected)
        self.path = path
        self.opened = time.monotonic()
        self.disks = find_disks(path, "opening the output folder")
        self._status: dict[str, Any] = {"state": "running", "cause": None}
        self._recipe = recipe
        if not self._on_any_disk(contents.holds_run):
            check = partial(contents.refuse_users_files, path, NEEDED_BY_A_RUN, recipe)
            self.disks.on_each("opening the output folder", check)
        self._lock = _take_lock(self.disks)
        self._written = WrittenFiles(path, path / ".motet-written")
        self._log: LogFile | None = None
        self._settings: tuple[str, dict[str, Any]] | None = None
        # A finished run's status, which a start that fails before it resumes the run puts back.
        self._finished: dict[str, Any] | None = None
        if restart:
            set_aside = partial(contents.set_run_aside, path, recipe)
            self.disks.on_each("setting the old run aside", set_aside)
        self._has_progress = self._on_any_disk(contents.has_progress)
        # Then the run's status, settings and model stay as they are.
        self.is_only_scored = test_only and self._has_progress
        self._is_tested_again = test_only and self._on_any_disk(contents.was_tested)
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
        """A collective. A run that has begun keeps its settings until `fit` accepts new ones."""
        self._settings = recipe_text, environment
        if not self._has_progress:
            self.disks.on_each("recording the run", self._write_settings)

    def accept_settings(self) -> None:
        """Write the settings of this start, which `fit` has accepted. A collective."""
        self._finished = None
        self.disks.on_each("recording the run", self._write_settings)

    @cached_property
    def results_folder(self) -> Path:
        """Where this start's tests write. A collective, the first time."""
        if not self._is_tested_again:
            return self.path
        numbers = self.disks.on_each(
            "listing tests", lambda: contents.last_number(self.path / TESTS)
        )
        folder = self.path / TESTS / str(max(numbers.values()) + 1)
        self.disks.on_each("writing results", lambda: folder.mkdir(parents=True))
        logger.info("The first test's results stay. This test's go to %s.", folder)
        return folder

    def write_results(self, write: Callable[[Path], None]) -> None:
        """A collective that calls `write(results_folder)` once for each disk."""
        folder = self.results_folder

        def write_keeping_edits() -> None:
            with checking_replacements(self._back_up_if_edited):
                write(folder)

        self.disks.on_each("writing results", write_keeping_edits)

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
            if verdict.state == "failed" and self._finished and not self.is_only_scored:
                write_json(self.path / STATUS, self._finished)
            elif verdict.state == "failed" or self.disks.is_writer:
                self._write_status()
        finally:
            if self._log:
                level = logging.ERROR if verdict.state == "failed" else logging.INFO
                text = verdict.cause or "Finished."
                self._log.emit(logger.makeRecord(logger.name, level, "", 0, text, (), None))
                logging.root.removeHandler(self._log)
                with suppress(OSError):
                    self._log.close()  # Windows can't set an open file aside.
            if self.disks.is_writer:
                self._lock.release()

    def _on_any_disk(self, test: Callable[[Path], bool]) -> bool:
        return any(self.disks.on_each("reading the run", lambda: test(self.path)).values())

    def _recall_status(self) -> None:
        read = partial(contents.read_object, self.path / STATUS)
        by_writer = self.disks.on_each("reading the status", read)
        earlier = by_writer[self.disks.writer_of[self.disks.job.rank]]
        self._status.update({key: earlier[key] for key in LASTING_STATUS if key in earlier})
        self._finished = earlier if earlier.get("state") == "finished" else None

    def _begin(self) -> None:
        # The status first, since it marks the folder as a run's.
        self._write_status()
        self._log = LogFile(self.path / LOG)
        logging.root.addHandler(self._log)

    def _write_settings(self) -> None:
        if self._settings:
            if not contents.is_same_file(self.path / RECIPE, self._recipe):
                with checking_replacements(self._back_up_if_edited):
                    write_text(self.path / RECIPE, self._settings[0])
            write_json(self.path / ENVIRONMENT, self._settings[1])

    def _back_up_if_edited(self, path: Path, new: Path) -> bool:
        if path.exists() and not same_content(path, new) and path not in self._written:
            contents.back_up(path)
        self._written.add(path, new)
        return True

    def _write_status(self) -> None:
        if self.is_only_scored:
            return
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
