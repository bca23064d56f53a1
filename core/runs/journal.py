"""Reports stages and updates: in the log, in the run's folder and to loggers."""

import json
import logging
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from motet.core.loggers.base import LoggedRun
from motet.core.loggers.group import LoggerGroup
from motet.core.runs.contents import LOGS_BY_LINE, refuse_users_files
from motet.core.runs.folder import RunFolder
from motet.core.runs.records import Record, scores_text
from motet.core.runs.step_file import SPEED, STEPS, StepFile
from motet.core.runtime import Runtime
from motet.utils.distributed.disks import Disks, describe_disk_error, find_disks
from motet.utils.errors import JobError
from motet.utils.files import CHUNK_BYTES, sha256_of, write_text
from motet.utils.tuning import multiplies_bfloat16_faster

logger = logging.getLogger(__name__)
METRICS, TIMINGS, RUN_ID = "metrics.jsonl", "timings.jsonl", "run_id.txt"
PLACE = ("stage", "epoch", "optimizer_step", "split")
# A share of the time above which a hint is given, once.
HINTS = {
    "data": (0.25, "Training waits for data. Raise the loader's num_workers, or cache slow steps."),
    "communication": (0.35, "Ranks wait for each other. Raise the batch, or look for a slow node."),
    "saving": (0.15, "Training waits for checkpoints. Save less often, or to a faster disk."),
}
BF16_HINT = (0.5, "This processor multiplies faster in bfloat16. Try --precision bf16.")
LEAST_SECONDS_FOR_HINT = 20


class Journal:
    """Writes the records of stages and of updates on every disk of the job."""

    def __init__(self, runtime: Runtime, hparams: Mapping[str, Any]) -> None:
        job, options, device, _ = runtime
        run, given = RunFolder.active, hparams.get("output_folder")
        self.job, self.folder = job, run.path if run else None
        if given and not run:
            self.folder = Path(given, "debug" * options.debug)
        self.loggers = LoggerGroup(hparams.get("loggers") or () if job.rank == 0 else ())
        self._settings = partial(_settings, hparams, asdict(options))
        self._run_id: str | None = None
        self._disks: Disks | None = None
        # As text, so that writing a file again doesn't encode thousands of records again.
        self._lines: dict[str, list[str]] = {METRICS: [], TIMINGS: []}
        self._step_files: dict[str, StepFile] = {}  # Those that this rank appends to.
        self._hints = dict(HINTS)
        if options.precision == "fp32" and multiplies_bfloat16_faster(device):
            self._hints["compute"] = BF16_HINT
        self._counts_updates = bool(options.valid_interval_steps or options.optimizer_step_limit)

    @contextmanager
    def open(
        self, history: list[Record] | None, optimizer_step: int | None = None
    ) -> Iterator[None]:
        """Drop what the last attempt recorded beyond `history` and that update. A collective.

        Without a history, as for a test, everything is kept.
        """
        if self.folder and not self._disks:
            active = RunFolder.active
            self._disks = active.disks if active else find_disks(self.folder)
            if not active:
                check = partial(refuse_users_files, self.folder, LOGS_BY_LINE)
                self._disks.on_each("opening the output folder", check)
            own = {name: self._read(name) for name in self._lines}
            # A disk may have been wiped since the last attempt.
            by_rank = self.job.gather("counting the scores", sum(map(len, own.values())))
            self._lines = self.job.broadcast("reading the scores", own, by_rank.index(max(by_rank)))
        if history is not None:
            if RunFolder.active:
                RunFolder.active.accept_settings()
            self._restore_stages(history)
            self._restore_updates(optimizer_step or 0)
        if self.job.agree("starting the loggers", bool(self.loggers.members))[0]:
            self._start_loggers(history, optimizer_step or 0)
        try:
            yield
        finally:
            self.loggers.call("close")

    def record_updates(self, records: list[Record], speed: Record | None) -> None:
        """Append to `steps.jsonl` and `speed.jsonl`."""
        if self._step_files:
            with self._naming_the_disk():
                self._step_files[STEPS].append(records)
                self._step_files[SPEED].append([speed] if speed else [])
        self.loggers.call("log_updates", records, speed)

    def sync(self) -> None:
        """Make the recorded updates durable, so that no checkpoint is ahead of them."""
        with self._naming_the_disk():
            for file in self._step_files.values():
                file.sync()

    def record(self, record: Record, timing: Record, split: str | None) -> None:
        scores = scores_text({key: value for key, value in record.items() if key != "split"})
        record = record | ({"split": split} if split else {})
        place = {key: record[key] for key in PLACE if key in record}
        self._lines[METRICS].append(_line(record))
        self._lines[TIMINGS].append(_line(place | timing))
        self._write()
        self.loggers.call("log", record)
        pace = _pace(timing, with_shares=record["stage"] == "train")
        title = title_of(record["stage"], record["epoch"], split)
        if self._counts_updates and record["stage"] != "test":
            title += f", update {record['optimizer_step']:,}"
        logger.info("%s: %s | %s", title, scores, pace)
        if record["stage"] == "train" and timing["seconds"] > LEAST_SECONDS_FOR_HINT:
            for part, (most, hint) in list(self._hints.items()):
                if timing[part] > most * timing["seconds"]:
                    logger.info("Hint: %s", hint)
                    del self._hints[part]

    def update_status(self, **fields: Any) -> None:
        if RunFolder.active:
            with self._naming_the_disk():
                RunFolder.active.update_status(**fields)

    def _restore_stages(self, history: list[Record]) -> None:
        places = {_place(record) for record in history}
        # Timings of earlier releases say only the stage and the epoch.
        places |= {(stage, epoch, None, None) for stage, epoch, _, _ in places}
        timings = [timing for timing in self._records(TIMINGS) if _place(timing) in places]
        self._lines = {METRICS: list(map(_line, history)), TIMINGS: list(map(_line, timings))}
        self._write()

    def _restore_updates(self, optimizer_step: int) -> None:
        if self._disks and not (RunFolder.active and RunFolder.active.is_only_scored):
            files = {name: StepFile(self._disks.folder / name) for name in (STEPS, SPEED)}
            for file in files.values():
                restore_on_all_disks(file, self._disks, optimizer_step)
            self._step_files = files if self._disks.is_writer else {}

    def _start_loggers(self, history: list[Record] | None, optimizer_step: int) -> None:
        """A collective. Training that starts from nothing is a new run for the loggers."""
        run_id = self._keep_run_id(is_new=history == [] and not optimizer_step)
        step = None if history is None else optimizer_step
        run = LoggedRun(run_id, self.folder, self._settings(), step)
        if self.folder:
            updates, speeds = (StepFile(self.folder / name).after for name in (STEPS, SPEED))
            run = replace(run, updates=updates, speeds=speeds)
        self.loggers.call("describe_run", run)
        self.loggers.call("start", self._records(METRICS))

    def _keep_run_id(self, is_new: bool) -> str:
        disks, doing = self._disks, "naming the run"
        if disks and not self._run_id:
            path = disks.folder / RUN_ID
            stored = disks.on_each(doing, lambda: path.read_text("utf-8") if path.exists() else "")
            self._run_id = next(filter(None, map(str.strip, stored.values())), None)
        if is_new or not self._run_id:
            self._run_id = self.job.broadcast(doing, secrets.token_hex(8))
        if disks:
            disks.on_each(doing, partial(write_text, disks.folder / RUN_ID, f"{self._run_id}\n"))
        return self._run_id

    def _records(self, name: str) -> list[Record]:
        return [json.loads(line) for line in self._lines[name]]

    def _read(self, name: str) -> list[str]:
        assert self.folder
        with suppress(OSError, ValueError):
            text = (self.folder / name).read_text(encoding="utf-8")
            return [_line(json.loads(line)) for line in text.splitlines()]
        return []

    def _write(self) -> None:
        if self._disks and self._disks.is_writer:
            with self._naming_the_disk():
                for name, lines in self._lines.items():
                    write_text(self._disks.folder / name, "".join(lines))

    @contextmanager
    def _naming_the_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            doing, folder = "writing the run's records", self.folder or Path()
            self.job.raise_together(JobError(describe_disk_error(doing, error, folder, self.job)))


def title_of(stage: str, epoch: int | None, split: str | None) -> str:
    if (stage, split) == ("test", "valid"):
        return "Final valid"
    title = "Test" if stage == "test" else f"Epoch {epoch} {stage}"
    return f"{title} {split}" if split else title


def _settings(hparams: Mapping[str, Any], options: Record) -> Record:
    """The recipe's values and the run options. The loggers' own may hold a password."""
    plain = {key: value for key, value in hparams.items() if isinstance(value, int | float | str)}
    settings = getattr(hparams.get("recipe"), "settings", plain) | options
    return {key: value for key, value in settings.items() if not re.match(r"loggers\b", key)}


def restore_on_all_disks(file: StepFile, disks: Disks, optimizer_step: int) -> None:
    """Cut the file on every disk, and give each the most complete copy. A collective."""
    job, doing = disks.job, f"restoring {file.path.name}"
    extents = disks.on_each(doing, partial(file.cut, optimizer_step))
    source = max(extents, key=extents.__getitem__)
    if len(extents) == 1 or not (size := extents[source][1]):
        return
    digests = disks.on_each(doing, lambda: file.size() and sha256_of(file.path))
    stale = [writer for writer in digests if digests[writer] != digests[source]]
    for offset in range(0, size, CHUNK_BYTES) if stale else ():
        own = file.read_bytes(offset, CHUNK_BYTES) if job.rank == source else b""
        write = partial(file.append_bytes, job.broadcast(doing, own, source), anew=not offset)
        disks.on_each(doing, write if job.rank in stale else lambda: None)


def _line(record: Record) -> str:
    return json.dumps(record) + "\n"


def _place(record: Record) -> tuple[Any, ...]:
    return tuple(record.get(key) for key in PLACE)


def _pace(timing: Record, with_shares: bool) -> str:
    seconds = max(timing["seconds"], 1e-9)
    text = f"{seconds:.1f} s"
    if timing["audio_seconds"]:
        text += f", {timing['audio_seconds'] / seconds:.0f} s of audio a second"
    if with_shares:
        parts = ("data", "compute", "communication", "saving")
        text += " | " + ", ".join(f"{part} {timing[part] / seconds:.0%}" for part in parts)
    if "gpu_bytes" in timing:
        text += f" | GPU {timing['gpu_bytes'] / 1e9:.1f} GB"
    if "gpu_busy" in timing:
        text += f", busy {timing['gpu_busy']:.0%}"
    return text
