"""Reports each stage's scores and timings: in the log, in the run's folder and to loggers."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from motet.core.loggers import Logger
from motet.core.runs.folder import RunFolder
from motet.core.runs.records import Record, scores_text
from motet.core.runtime import Runtime
from motet.utils.distributed.disks import Disks, describe_disk_error, find_disks
from motet.utils.errors import JobError
from motet.utils.files import write_text

logger = logging.getLogger(__name__)
METRICS, TIMINGS = "metrics.jsonl", "timings.jsonl"
# A share of the time above which a hint is given, once.
HINTS = {
    "data": (0.25, "Training waits for data. Raise the loader's num_workers, or cache slow steps."),
    "communication": (0.35, "Ranks wait for each other. Raise the batch, or look for a slow node."),
    "saving": (0.15, "Training waits for checkpoints. Save less often, or to a faster disk."),
}
LEAST_SECONDS_FOR_HINT = 20


class Journal:
    """Writes `metrics.jsonl` and `timings.jsonl` on every disk of the job."""

    def __init__(self, runtime: Runtime, hparams: Mapping[str, Any]) -> None:
        job, options, _, _ = runtime
        run, given = RunFolder.active, hparams.get("output_folder")
        self.job, self.folder = job, run.path if run else None
        if given and not run:
            self.folder = Path(given, "debug" * options.debug)
        self.loggers: Sequence[Logger] = hparams.get("loggers") or () if job.rank == 0 else ()
        self._disks: Disks | None = None
        self._lines: dict[str, list[Record]] = {METRICS: [], TIMINGS: []}
        self._hints = dict(HINTS)

    @contextmanager
    def open(self, history: list[Record] | None) -> Iterator[None]:
        """Records beyond `history` were lost with the last attempt. None keeps them all."""
        if self.folder and not self._disks:
            active = RunFolder.active
            self._disks = active.disks if active else find_disks(self.folder)
            own = {name: self._read(name) for name in self._lines}
            self._lines = self.job.broadcast("reading the scores", own)
        if history is not None:
            if RunFolder.active:
                RunFolder.active.accept_settings()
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

    def record(self, record: Record, timing: Record, split: str | None) -> None:
        place = {"stage": record["stage"], "epoch": record["epoch"]}
        scores = scores_text(record)
        record = record | ({"split": split} if split else {})
        self._lines[METRICS].append(record)
        self._lines[TIMINGS].append(place | timing)
        self._write()
        for each in self.loggers:
            each.log(dict(record))
        pace = _pace(timing, with_shares=record["stage"] == "train")
        logger.info("%s: %s | %s", title_of(record["stage"], record["epoch"], split), scores, pace)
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
            doing, folder = "writing the run's records", self.folder or Path()
            self.job.raise_together(JobError(describe_disk_error(doing, error, folder, self.job)))


def title_of(stage: str, epoch: int | None, split: str | None) -> str:
    if stage != "test":
        return f"Epoch {epoch} {stage}"
    return f"Final {split}" if split else "Test"


def _pace(timing: Record, with_shares: bool) -> str:
    seconds = max(timing["seconds"], 1e-9)
    text = f"{seconds:.1f} s"
    if timing["audio_seconds"]:
        text += f", {timing['audio_seconds'] / seconds:.0f} s of audio a second"
    if with_shares:
        parts = ("data", "compute", "communication", "saving")
        text += " | " + ", ".join(f"{part} {timing[part] / seconds:.0%}" for part in parts)
    return text
