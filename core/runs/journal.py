"""What a run tells as it goes: log lines, a progress bar, and the files in its folder."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from motet.core.loggers import Logger
from motet.core.runs.folder import RunFolder
from motet.core.runs.records import Record, scores_text
from motet.utils.distributed.disks import Disks, describe_disk_error, find_disks
from motet.utils.distributed.job import Job
from motet.utils.errors import JobError
from motet.utils.files import write_text

logger = logging.getLogger(__name__)
LINE_SECONDS, STATUS_SECONDS = 60, 10
METRICS, TIMINGS = "metrics.jsonl", "timings.jsonl"
# A share of the time above which a hint is given, once.
HINTS = {
    "data": (
        0.25,
        "Training waits for data. Raise the loader's num_workers, or cache costly steps.",
    ),
    "communication": (0.35, "Ranks wait for each other. Raise the batch, or look for a slow node."),
    "saving": (0.15, "Training waits for checkpoints. Save less often, or to a faster disk."),
}
LEAST_SECONDS_FOR_HINT = 20


class Journal:
    def __init__(self, job: Job, folder: Path | None, loggers: Sequence[Logger]) -> None:
        self.job, self.folder = job, folder
        self.loggers = loggers if job.rank == 0 else ()
        self._disks: Disks | None = None
        self._lines: dict[str, list[Record]] = {METRICS: [], TIMINGS: []}
        self._hints = dict(HINTS)
        self._stand_in: str | None = None

    @contextmanager
    def open(self, history: list[Record] | None) -> Iterator[None]:
        """Records beyond `history` were lost with the last attempt. None keeps them all."""
        if self.folder and not self._disks:
            active = RunFolder.active
            self._disks = active.disks if active else find_disks(self.folder)
            self._lines = self.job.broadcast(
                "reading the scores", {n: self._read(n) for n in self._lines}
            )
        if history is not None:
            stages = {(record["stage"], record["epoch"]) for record in history}
            timings = [t for t in self._lines[TIMINGS] if (t["stage"], t["epoch"]) in stages]
            self._lines = {METRICS: list(history), TIMINGS: timings}
            self._write()
        for each in self.loggers:
            each.start(list(self._lines[METRICS]))
        try:
            yield
        finally:
            for each in self.loggers:
                each.close()

    @contextmanager
    def testing_on(self, split: str) -> Iterator[None]:
        """Scores of another split than the test set say so, lest they pass for a test's."""
        self._stand_in = None if split == "test" else split
        try:
            yield
        finally:
            self._stand_in = None

    def title(self, stage: str, epoch: int | None) -> str:
        if stage != "test":
            return f"Epoch {epoch} {stage}"
        return f"Final {self._stand_in}" if self._stand_in else "Test"

    def record(self, record: Record, timing: Record) -> None:
        place = {"stage": record["stage"], "epoch": record["epoch"]}
        scores = scores_text(record)
        if self._stand_in:
            record = record | {"split": self._stand_in}
        self._lines[METRICS].append(record)
        self._lines[TIMINGS].append(place | timing)
        self._write()
        for each in self.loggers:
            each.log(dict(record))
        pace = _pace(timing, with_shares=record["stage"] == "train")
        logger.info("%s: %s | %s", self.title(record["stage"], record["epoch"]), scores, pace)
        if record["stage"] == "train" and timing["seconds"] > LEAST_SECONDS_FOR_HINT:
            for part, (most, hint) in list(self._hints.items()):
                if timing[part] > most * timing["seconds"]:
                    logger.info("Hint: %s", hint)
                    del self._hints[part]

    def update_status(self, **fields: Any) -> None:
        if RunFolder.active:
            with self._naming_the_disk():
                RunFolder.active.update_status(**fields)

    def _read(self, name: str) -> list[Record]:
        assert self.folder
        with suppress(OSError, ValueError):
            text = (self.folder / name).read_text(encoding="utf-8")
            return [json.loads(line) for line in text.splitlines()]
        return []

    def _write(self) -> None:
        if self._disks and self._disks.is_writer:
            with self._naming_the_disk():
                for name, records in self._lines.items():
                    text = "".join(json.dumps(record) + "\n" for record in records)
                    write_text(self._disks.folder / name, text)

    @contextmanager
    def _naming_the_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            text = describe_disk_error(
                "writing the run's records", error, self.folder or Path(), self.job
            )
            self.job.raise_together(JobError(text))


class Meter:
    """One stage's progress, as a bar on a terminal and as a line a minute in the log."""

    def __init__(self, journal: Journal, title: str, done: int, total: int, show_bar: bool) -> None:
        self.journal, self.title, self.first, self.total = journal, title, done, total
        self.started = self._last_line = self._last_status = time.perf_counter()
        self.audio_seconds = self.data_seconds = 0.0
        self._bar = tqdm(
            desc=title,
            initial=done,
            total=total,
            leave=False,
            dynamic_ncols=True,
            disable=None if show_bar and journal.job.rank == 0 else True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
        )

    def waiting_for(self, shares: Iterable[Any]) -> Iterator[Any]:
        iterator = iter(shares)
        while True:
            started = time.perf_counter()
            share = next(iterator, None)
            self.data_seconds += time.perf_counter() - started
            if share is None:
                return
            yield share

    def advance(self, done: int, audio_seconds: float, loss: float | None, **status: Any) -> None:
        self.audio_seconds += audio_seconds
        now = time.perf_counter()
        if not self._bar.disable:
            self._bar.set_postfix_str(self._figures(loss, now), refresh=False)
            self._bar.update(done - self._bar.n)
        if now - self._last_status > STATUS_SECONDS:
            self._last_status = now
            self.journal.update_status(step=done, **status)
        if now - self._last_line > LINE_SECONDS:
            self._last_line = now
            left = (now - self.started) / (done - self.first) * (self.total - done)
            figures = self._figures(loss, now)
            logger.info(
                "%s %d/%d, %s left, %s",
                self.title,
                done,
                self.total,
                tqdm.format_interval(left),
                figures,
            )

    def close(self) -> None:
        self._bar.close()

    def _figures(self, loss: float | None, now: float) -> str:
        figures = [] if loss is None else [f"loss {loss:.4g}"]
        if self.audio_seconds:
            figures.append(f"{self.audio_seconds / (now - self.started):.0f} s of audio a second")
        return ", ".join(figures)


def _pace(timing: Record, with_shares: bool) -> str:
    seconds = max(timing["seconds"], 1e-9)
    text = f"{seconds:.1f} s"
    if timing["audio_seconds"]:
        text += f", {timing['audio_seconds'] / seconds:.0f} s of audio a second"
    if with_shares:
        parts = ("data", "compute", "communication", "saving")
        text += " | " + ", ".join(f"{part} {timing[part] / seconds:.0%}" for part in parts)
    return text
