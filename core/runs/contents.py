"""Which files of an output folder belong to a run, and moving them out of the way."""

import json
import logging
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

STATUS, ENVIRONMENT, RECIPE = "status.json", "env.json", "hyperparams.yaml"
METRICS, LOG, PREVIOUS, TESTS = "metrics.jsonl", "log.txt", "previous", "tests"
# `motet run NAME` sets this variable to the path of the shipped YAML.
SHIPPED_RECIPE = "MOTET_SHIPPED_RECIPE"
COMPILED = "compiled.zip"
LOGS_BY_LINE = (METRICS, "timings.jsonl", "steps.jsonl", "speed.jsonl")
RECORDS = (
    *(STATUS, ENVIRONMENT, RECIPE, LOG, *LOGS_BY_LINE),
    *("run_id.txt", "profile.txt", "profile.json", COMPILED),
)
RESULTS = ("wer_*.txt", "predictions_*.jsonl", "classes_*.json")
TEST_RESULTS = ("wer_test.txt", "predictions_test.jsonl", "classes_test.json")
CHECKPOINTS = ("ckpt-[0-9]*-[0-9]*", ".tmp-*ckpt-*")
EVENTS = tuple(f"{'*/' * depth}events.out.tfevents.*.motet" for depth in range(3))
# Folders whose names a user may have chosen too, with the entries that a run puts in them.
SHARED_FOLDERS = {
    "checkpoints": (*CHECKPOINTS, "damaged-ckpt-*"),
    "examples": tuple(
        f"{prefix}[0-9]-{version}.wav"
        for prefix in ("", "*-")
        for version in ("noisy", "enhanced", "clean")
    ),
    TESTS: ("[0-9]", "[0-9][0-9]", "[0-9][0-9][0-9]"),
}


def read_object(path: Path) -> dict[str, Any]:
    """A JSON object, which is empty if the file is missing or holds something else."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def read_environment(folder: Path) -> dict[str, Any]:
    """A run's `env.json`, which is empty if the file is someone else's."""
    environment = read_object(folder / ENVIRONMENT)
    return environment if environment.keys() >= {"command", "settings", "options"} else {}


def holds_run(folder: Path) -> bool:
    """Whether Motet has begun a run in the folder."""
    has_status = read_object(folder / STATUS).keys() >= {"state", "cause"}
    has_scores = (folder / METRICS).exists() and (folder / "timings.jsonl").exists()
    if has_scores and not has_status:  # A script without start_experiment writes only these.
        has_scores = (folder / METRICS).read_bytes()[:10] in (b"", b'{"stage": ')
    return has_status or has_scores or has_checkpoints(folder)


def has_progress(folder: Path) -> bool:
    """Whether the folder has scores or checkpoints."""
    return _has_content(folder / METRICS) or has_checkpoints(folder)


def has_checkpoints(folder: Path) -> bool:
    return any(folder.glob("checkpoints/ckpt-*/checkpoint.json"))


def was_tested(folder: Path) -> bool:
    return (folder / METRICS).is_file() and b'"stage": "test"' in (folder / METRICS).read_bytes()


def refuse_users_files(folder: Path, names: tuple[str, ...], recipe: Path | None = None) -> None:
    """Raise if the folder holds no run, but has files by these names, which a run would replace."""
    if holds_run(folder):
        return
    for path in matching(folder, names):
        if _has_content(path) and not _is_console(path) and not is_same_file(path, recipe):
            raise InputError(
                f"{path} is not part of a run, and a run would replace it. "
                "Move it away, or choose another --output_folder."
            )


def set_run_aside(folder: Path, recipe: Path | None) -> None:
    """Move a run to `previous/N`. Prepared data, links to folders and the user's files stay."""
    paths = matching(folder, (*RECORDS, *RESULTS))
    for model in matching(folder, ("model", "model_draft", "model_draft.[0-9]*")):
        if (model / "model.json").exists():
            paths += model.glob("[!.]*") if model.is_symlink() else [model]
    for name, patterns in SHARED_FOLDERS.items():
        own = matching(shared := folder / name, patterns)
        if name == "checkpoints" and shared.is_symlink():
            set_aside(shared, own)  # They may lie on another disk, and be too large for this one.
        elif shared.is_symlink() or set(own) != set(shared.glob("*")):
            paths += own
        elif shared.exists():
            paths.append(shared)
    # The recipe that is being run is an input, so a copy of it stays.
    kept = [path for path in paths if is_same_file(path, recipe)]
    copies = [*kept, *_event_files(folder)]
    set_aside(folder, [path for path in paths if path not in kept], copies)


def set_aside(folder: Path, paths: list[Path], copies: list[Path] | None = None) -> None:
    """Move files of `folder` to a new `previous/N` in it."""
    if not paths:
        return
    target = folder / PREVIOUS / str(last_number(folder / PREVIOUS) + 1)
    for path in paths:
        _move(path, target / path.relative_to(folder))
    for path in copies or ():
        copy = target / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    logger.info("Moved the earlier run to %s.", target)


def where_set_aside(path: Path, folder: Path) -> Path | None:
    """Where the last `set_aside` of `folder` would have put `path`, or the folder's own files."""
    previous = folder / PREVIOUS / str(last_number(folder / PREVIOUS))
    for parent in (path, *path.absolute().parents):
        if is_same_file(parent, folder):
            return previous / path.absolute().relative_to(parent.absolute())
    return None


def back_up(path: Path) -> None:
    """Keep a copy of a file that a user has edited, before the run writes it again."""
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    copy = shutil.copy2(path, next(name for name in names if not name.exists()))
    logger.warning("%s may have been edited. It is kept as %s.", path, copy)


def last_number(folder: Path) -> int:
    """The highest number that names an entry of the folder, or 0."""
    return max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=0)


def matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def is_same_file(path: Path, other: Path | None) -> bool:
    return bool(other and path.exists() and other.exists() and path.samefile(other))


def _event_files(folder: Path) -> list[Path]:
    """A TensorBoard that is watching stalls if these vanish, so the new run empties them."""
    return [
        path
        for path in filter(_has_content, matching(folder, EVENTS))
        if path.relative_to(folder).parts[0] not in (PREVIOUS, "debug")
    ]


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_console(path: Path) -> bool:
    """As after `python train.py > RUN/log.txt`."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _move(path: Path, target: Path) -> None:
    """Links that lead out of what is moved keep their destinations."""
    links = [path] if path.is_symlink() else filter(Path.is_symlink, path.rglob("*"))
    outward = {
        target / link.relative_to(path): link.resolve()
        for link in links
        if link == path or not link.resolve().is_relative_to(path.resolve())
    }
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, target)
    for link, destination in outward.items():
        link.unlink()
        link.symlink_to(destination)
