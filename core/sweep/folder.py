"""A sweep's folder: its trials, and `sweep.json`, which holds the command and their settings."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from motet.core.runs.reading import SIGNS_OF_A_RUN
from motet.core.runs.records import Record
from motet.core.sweep.command import Command
from motet.core.sweep.space import Settings, Space
from motet.core.sweep.trial import Trial
from motet.utils.errors import InputError, JobError
from motet.utils.files import write_json
from motet.utils.locks import FolderLock

logger = logging.getLogger(__name__)

RECORD, FORMAT = "sweep.json", 1
ELSEWHERE = "Choose another --output_folder."
FREE_TO_CHANGE = ("output_folder", "max_minutes", "accept_changes")


class SweepFolder:
    def __init__(self, path: Path, command: Command, space: Space) -> None:
        self.path, self.command = path, command
        self.trials: list[Trial] = []
        if (path / RECORD).exists():
            self._resume(space)

    def add_trial(self, settings: Settings) -> Trial:
        """Its settings are stored before it starts, so a resumed sweep never proposes it anew."""
        folder = self.path / f"trial-{len(self.trials) + 1:03d}"
        if folder.exists():
            raise InputError(f"{folder} is in the way, and is no part of this sweep. {ELSEWHERE}")
        self.trials.append(Trial(folder, settings))
        self.save()
        return self.trials[-1]

    def save(self, best: Record | None = None) -> None:
        command = {"recipe": self.command.name, "flags": self.command.flags}
        trials = {trial.name: trial.settings for trial in self.trials}
        write_json(
            self.path / RECORD, {"format": FORMAT, **command, "trials": trials, "best": best}
        )

    def _resume(self, space: Space) -> None:
        recipe, flags, trials = _read_record(self.path / RECORD)
        self.trials = [Trial(self.path / name, settings) for name, settings in trials.items()]
        keys = {key for settings in trials.values() for key in settings}
        if recipe != self.command.name or keys != space.keys():
            other = f"{recipe} over {', '.join(sorted(keys))}"
            raise InputError(f"{self.path} holds another sweep, of {other}. {ELSEWHERE}")
        if flags != self.command.flags and any(trial.validations for trial in self.trials):
            self._check_flags(replace(self.command, flags=flags))

    def _check_flags(self, earlier: Command) -> None:
        """Trials that have ended don't run again, so new flags would pass old scores off as new."""
        from motet.core.agreement import comparable_settings  # It imports torch.

        settings = self.trials[0].settings | {"output_folder": str(self.trials[0].folder)}
        old, new = earlier.values(settings), self.command.values(settings)
        changed = [k for k in old | new if old.get(k) != new.get(k) and k not in FREE_TO_CHANGE]
        before, now = comparable_settings(old, None), comparable_settings(new, None)
        # As in a run, paths may move, and settings that suit one machine may differ.
        grave = [key for key in changed if before.get(key) != now.get(key)]
        if keys := grave or [key for key in changed if key in now]:
            key = keys[0]
            change = f"{self.path} began with {key} {old.get(key)}, not {new.get(key)}."
            if grave and not new["accept_changes"]:
                raise InputError(
                    f"{change} Give its old flags, choose another --output_folder, or pass "
                    "--accept_changes to keep the trials that have ended."
                )
            logger.warning("%s Trials that have ended keep their scores.", change)


@contextmanager
def opened(path: Path, command: Command, space: Space) -> Iterator[SweepFolder]:
    """Lock the folder, and take up the sweep that it holds, if any."""
    if path.is_file() or any((path / name).exists() for name in SIGNS_OF_A_RUN):
        raise InputError(f"{path} is {'a file' if path.is_file() else 'a run'}. {ELSEWHERE}")
    lock = FolderLock(path, "sweep")
    if holder := lock.try_acquire():
        raise JobError(f"{path} is in use by another sweep: {holder}. Wait for it, or end it.")
    try:
        yield SweepFolder(path, command, space)
    finally:
        lock.release()


def _read_record(path: Path) -> tuple[str, list[str], dict[str, Settings]]:
    try:
        record = json.loads(path.read_bytes())
        trials = {Path(name).name: dict(each) for name, each in record["trials"].items()}
        if record["format"] == FORMAT:
            return record["recipe"], list(record["flags"]), trials
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(f"{path} is not the record of a sweep that this Motet can read. {ELSEWHERE}")
