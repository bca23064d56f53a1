"""Read a run's folder, which may be in use or may have been left at any instant."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from motet.core.checkpoint.catalog import is_part
from motet.core.runs.contents import read_object
from motet.core.runs.records import Record
from motet.core.runs.step_file import SPEED, STEPS, StepFile
from motet.utils.errors import InputError
from motet.utils.locks import holder

SIGNS_OF_A_RUN = ("status.json", "metrics.jsonl", "env.json")
# These say where in the run a record stands. The other numbers are its scores.
POSITION = ("epoch", "optimizer_step", "end_of_epoch")


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path

    @cached_property
    def environment(self) -> Record:
        return _read_object(self.folder / "env.json")

    @cached_property
    def status(self) -> Record:
        """As in status.json, but `state` is "killed" if it says "running" and no job is there."""
        # The holder first: a job that ends in between has then written its last status.
        job = holder(self.folder)
        status = {"state": "unknown", **_read_object(self.folder / "status.json")}
        if job:
            status["holder"] = job
        elif status["state"] == "running":
            status["state"] = "killed"
        return status

    @property
    def is_over(self) -> bool:
        return self.status["state"] in ("finished", "pruned")

    @property
    def is_best_trial(self) -> bool:
        folder = self.folder.resolve()
        best = read_object(folder.parent / "sweep.json").get("best")
        return isinstance(best, dict) and best.get("trial") == folder.name

    @cached_property
    def metrics(self) -> list[Record]:
        return read_records(self.folder / "metrics.jsonl")

    @cached_property
    def timings(self) -> list[Record]:
        return read_records(self.folder / "timings.jsonl")

    @cached_property
    def last_update(self) -> Record:
        return StepFile(self.folder / STEPS).last()

    @cached_property
    def last_speed(self) -> Record:
        return StepFile(self.folder / SPEED).last()

    @property
    def optimizer_step(self) -> int | None:
        """The updates made so far. Their records may be ahead of the status."""
        known = (self.status, self.last_update, self.last_speed)
        steps = [record.get("optimizer_step") for record in known]
        return max((step for step in steps if step is not None), default=None)

    @cached_property
    def validates_within_epochs(self) -> bool:
        places = [
            (r.get("epoch"), r.get("split")) for r in self.metrics if r.get("stage") == "valid"
        ]
        by_steps = self.environment.get("options", {}).get("valid_interval_steps")
        return bool(by_steps) or len(set(places)) < len(places)

    @property
    def ranking_stage(self) -> str:
        """The validation that ranks checkpoints, with its set's name if it has one."""
        return next((stage_of(r) for r in self.metrics if r.get("stage") == "valid"), "valid")

    @cached_property
    def checkpoints(self) -> list[Record]:
        """The `name`, `bytes` and `meta` of each, oldest first, and whether it looks `whole`."""
        found = []
        for folder in sorted(self._checkpoint_folders()):
            try:
                index = _read_object(folder / "checkpoint.json")
                sizes = {name: file["bytes"] for name, file in index["files"].items()}
                away = {n for n in sizes if is_part(n) and not (folder / n).exists()}
                whole = all((folder / n).stat().st_size == sizes[n] for n in sizes.keys() - away)
                found.append({"bytes": sum(sizes.values()), "meta": index["meta"], "whole": whole})
                found[-1] |= {"parts_elsewhere": len(away) // 2} if away else {}
            except (InputError, OSError, KeyError):
                found.append({"bytes": 0, "meta": {}, "whole": False})
            found[-1]["name"] = folder.name
        return found

    @property
    def progress(self) -> str:
        status = self.status
        parts = []
        if status.get("epoch") is not None:
            parts.append(f"epoch {_out_of(status['epoch'], status.get('epochs'))}")
        if not self.is_over and status.get("stage") and status.get("steps"):
            parts.append(
                f"{status['stage']} step {_out_of(status.get('step') or 0, status['steps'])}"
            )
        if self.optimizer_step is not None:
            parts.append(f"{_out_of(self.optimizer_step, status.get('optimizer_steps'))} updates")
        return ", ".join(parts)

    @property
    def scores(self) -> Record:
        """The best validation score, and those of each test since the last training."""
        scores = {}
        if (best := self.status.get("best")) and best.get("key"):
            scores[f"best {self.ranking_stage} {best['key']}"] = best.get("value")
        tests: list[Record] = []
        for record in self.metrics:
            tests = [*tests, record] if record.get("stage") == "test" else []
        counts = Counter[str]()
        for record in tests:
            counts[stage := stage_of(record)] += 1
            label = stage if counts[stage] == 1 else f"{stage} {counts[stage]}"
            scores |= {f"{label} {name}": value for name, value in scores_in(record).items()}
        return scores

    @property
    def seconds(self) -> float:
        return sum(record.get("seconds") or 0 for record in self.timings)

    @property
    def settings(self) -> Record:
        """The recipe's values, the run options, and what it ran on."""
        environment = self.environment
        hardware = {key: environment[key] for key in ("device", "world_size") if key in environment}
        return {**environment.get("settings", {}), **environment.get("options", {}), **hardware}

    def refers_to(self, key: str) -> bool:
        """Whether other values of the recipe are copies of this one."""
        recipe = self.folder / "hyperparams.yaml"
        return recipe.is_file() and f"!ref <{key}>".encode() in recipe.read_bytes()

    def locate(self, path: str) -> Path | None:
        """A relative path was relative to where the run started: most likely a folder above it."""
        places = (folder / path for folder in (Path(), *self.folder.resolve().parents))
        return next((place for place in places if place.exists()), None)

    def _checkpoint_folders(self) -> list[Path]:
        """Those in the run's folder, which may have been moved, or else where its recipe says."""
        for pattern in ("checkpoints/ckpt-*", "ckpt-*", "*/ckpt-*", "*/*/ckpt-*"):
            found = [path for path in self.folder.glob(pattern) if self._owns(path)]
            if found:
                return found
        settings = self.settings
        for key, value in settings.items():
            is_elsewhere = isinstance(_without_folder(value, settings), str)
            if key.endswith("checkpoints_dir") and is_elsewhere:
                with suppress(PermissionError):
                    if folder := self.locate(value):
                        return list(folder.glob("ckpt-*"))
        return []

    def _owns(self, checkpoint: Path) -> bool:
        """Earlier runs and a debug run lie within a run's folder."""
        top = self.folder / checkpoint.relative_to(self.folder).parts[0]
        return checkpoint.is_dir() and top.name != "previous" and not _runs_below(top, depth=0)


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """The runs at these paths, or within three levels below them, named by what sets them apart."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Give a run's output_folder.")
        if not os.access(path, os.X_OK):
            raise InputError(f"You have no permission to read {path}.")
        if not (found := _runs_below(path, depth=3)):
            raise InputError(f"{path} holds no run: there is no status.json in it or below it.")
        folders |= {folder.resolve(): folder for folder in found}
    shared = os.path.commonpath([folder.parent for folder in folders])
    return [Run(str(whole.relative_to(shared)), given) for whole, given in folders.items()]


def differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each run's value of the settings that differ by more than the run's own folder."""
    # A run that failed at once has no settings, which says nothing about those of the others.
    known = [run for run in runs if run.settings]
    all_settings = [run.settings for run in known]
    differing = {}
    for key in dict.fromkeys(key for settings in all_settings for key in settings):
        values = [settings.get(key) for settings in all_settings]
        within_run = [_without_folder(settings.get(key), settings) for settings in all_settings]
        if all(any(value != each[0] for value in each) for each in (values, within_run)):
            differing[key] = [run.settings.get(key) for run in runs]
    # `opt_class.lr` says nothing new if it merely follows `lr`.
    sources = {key: differing[key] for key in differing if all(r.refers_to(key) for r in known)}
    return {
        key: values
        for key, values in differing.items()
        if "." not in key or key in sources or values not in sources.values()
    }


def stage_of(record: Record) -> str:
    """The stage and its set. A validation set that stood in for a test set is "final valid"."""
    stage, split = str(record.get("stage")), record.get("split")
    if (stage, split) == ("test", "valid"):
        return "final valid"
    return f"{stage} {split}" if split else stage


def scores_in(record: Record) -> Record:
    return {
        name: value
        for name, value in record.items()
        if name not in POSITION and isinstance(value, int | float | None)
    }


def read_records(path: Path) -> list[Record]:
    if not path.is_file():
        return []
    *lines, last = path.read_bytes().split(b"\n")
    records = [_parse(line, f"{path}:{n}") for n, line in enumerate(lines, 1) if line.strip()]
    try:
        return [*records, _parse(last, path)]
    except InputError:
        return records  # The line is empty, or is being written.


def _read_object(path: Path) -> Record:
    return _parse(path.read_bytes(), path) if path.is_file() else {}


def _parse(content: bytes, where: object) -> Record:
    try:
        if isinstance(value := json.loads(content), dict):
            return value
    except ValueError:
        pass
    raise InputError(f"{where} is damaged: it should hold a JSON object.")


def _runs_below(folder: Path, depth: int) -> list[Path]:
    try:
        if not folder.is_dir():
            return []
        if any((folder / name).is_file() for name in SIGNS_OF_A_RUN):
            return [folder]
        children = sorted(folder.iterdir()) if depth else []
    except PermissionError:  # Such as lost+found, or a colleague's folder.
        return []
    return [run for child in children for run in _runs_below(child, depth - 1)]


def _without_folder(value: Any, settings: Record) -> Any:
    folder = str(settings.get("output_folder"))
    if isinstance(value, str) and f"{value}/".startswith(f"{folder.rstrip('/')}/"):
        return "<output_folder>", value.removeprefix(folder)
    return value


def _out_of(done: int, total: int | None) -> str:
    return f"{done:,} of {total:,}" if total else f"{done:,}"
