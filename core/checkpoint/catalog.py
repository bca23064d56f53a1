"""What a folder of checkpoints holds, and which of them matter. Needs no torch."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from motet.utils.errors import InputError
from motet.utils.files import sha256_of

FORMAT = 1
MANIFEST = "checkpoint.json"
NEWEST_KEPT = 2
LAYOUTS = ("replicated", "sharded")
_NAME = re.compile(r"ckpt-(\d+)-(\d+)")


class DamagedError(InputError):
    """A checkpoint's files are missing, or fail their checksums."""


class Goal(NamedTuple):
    """A score to optimize, with the sign that makes lower better."""

    key: str
    sign: int

    def cost(self, scores: Mapping[str, Any]) -> float:
        return float(self.sign * scores[self.key])


LOSS = Goal("loss", 1)


def goal_of(min_key: str | None, max_key: str | None) -> Goal | None:
    if min_key and max_key:
        raise InputError("Give min_key or max_key, not both.")
    return Goal(min_key, 1) if min_key else Goal(max_key, -1) if max_key else None


@dataclass(frozen=True)
class Ranking:
    """Which checkpoints are kept: `keep` winners for each score, and every n-th epoch's.

    `model_version` counts the accepted changes of the model. Only the latest version competes.
    """

    min_keys: list[str] = field(default_factory=list)
    max_keys: list[str] = field(default_factory=list)
    keep: int = 1
    every: int | None = None
    model_version: int = 0

    @property
    def goals(self) -> list[Goal]:
        """The scores to optimize. The first is the main one."""
        return [Goal(key, 1) for key in self.min_keys] + [Goal(key, -1) for key in self.max_keys]

    def goals_in(self, scores: Iterable[Mapping[str, Any]]) -> list[Goal]:
        """The goals that have scores, or else the loss, so that a misspelt key loses no best."""
        reported = {key for entry in scores for key in entry}
        return [goal for goal in self.goals if goal.key in reported] or [LOSS]

    def goals_among(self, checkpoints: Iterable["Checkpoint"]) -> list[Goal]:
        return self.goals_in(checkpoint.meta for checkpoint in checkpoints)

    def __or__(self, other: "Ranking") -> "Ranking":
        return Ranking(
            list(dict.fromkeys(self.min_keys + other.min_keys)),
            list(dict.fromkeys(self.max_keys + other.max_keys)),
            max(self.keep, other.keep),
            self.every or other.every,
            max(self.model_version, other.model_version),
        )


@dataclass(frozen=True)
class Checkpoint:
    """A manifest. `meta` has the epoch, the step and, at an epoch's end, the validation scores."""

    path: Path
    run_id: str
    restart: int
    number: int
    token: str  # Tells apart two saves that got one name on disks that weren't in the same job.
    meta: dict[str, Any]
    ranking: Ranking
    files: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def order(self) -> tuple[int, int]:
        return self.restart, self.number

    @property
    def is_from_fit(self) -> bool:
        """Whether `fit` saved it, so that training can resume from it."""
        return "end_of_epoch" in self.meta and "optimizer_step" in self.meta

    def on_disk(self, folder: Path, name: str | None = None) -> "Checkpoint":
        """The same checkpoint under this node's path to the folder."""
        return replace(self, path=folder / (name or self.path.name))

    def manifest_text(self) -> str:
        layout = LAYOUTS[any(map(is_part, self.files))]
        fields = {"format": FORMAT, "layout": layout, **asdict(self)}
        del fields["path"]
        return json.dumps({**fields, "sha256": _checksum(fields)}, indent=2) + "\n"

    def verify(self, names: Iterable[str] | None = None) -> None:
        """Check all its files, or these."""
        for name in self.files if names is None else names:
            if problem := difference(name, self.files[name], entry_for(self.path / name)):
                raise DamagedError(problem)


def entry_for(path: Path) -> dict[str, Any] | None:
    """What a manifest would say of this file, if it can be read."""
    with suppress(OSError):
        return {"bytes": path.stat().st_size, "sha256": sha256_of(path)}
    return None


def difference(name: str, stated: Mapping[str, Any], found: Mapping[str, Any] | None) -> str:
    """How a file differs from its entry in a manifest, or ""."""
    if found is None:
        hint = " (each rank writes its part to its own node's disk)" * is_part(name)
        return f"{name} is missing or unreadable{hint}"
    if found["bytes"] != stated["bytes"]:
        return f"{name} has {found['bytes']} bytes of {stated['bytes']}"
    return f"{name} fails its checksum" * (found["sha256"] != stated["sha256"])


def part_files(number: int) -> tuple[str, str]:
    """The names of the state and the tensors that one rank of a sharded job writes."""
    return f"part-{number:05d}.json", f"part-{number:05d}.safetensors"


def parts_in(folder: Path) -> dict[str, str]:
    """The `part_files` whose state is in the folder."""
    numbers = (path.stem.removeprefix("part-") for path in folder.glob("part-*.json"))
    return dict(map(part_files, sorted(map(int, filter(str.isdecimal, numbers)))))


def is_part(name: str) -> bool:
    return name.startswith("part-")


def name_for(restart: int, number: int) -> str:
    return f"ckpt-{restart:04d}-{number:06d}"


def order_of(name: str) -> tuple[int, int]:
    match = _NAME.search(name)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def committed_in(folder: Path) -> list[Path]:
    """The folders of finished saves, oldest first."""
    paths = [path for path in folder.glob("ckpt-*") if _NAME.fullmatch(path.name)]
    return sorted(paths, key=lambda path: order_of(path.name))


def unfinished_in(folder: Path) -> list[Path]:
    """Checkpoint folders that are half written or half deleted, oldest first."""
    return sorted(folder.glob(".tmp-*ckpt-*"), key=lambda path: order_of(path.name))


def read_checkpoint(path: Path) -> Checkpoint:
    manifest = b""
    with suppress(OSError):
        manifest = (path / MANIFEST).read_bytes()
    return parse_checkpoint(manifest, path)


def parse_checkpoint(manifest: bytes, path: Path) -> Checkpoint:
    try:
        fields = json.loads(manifest)
        is_newer = fields["format"] > FORMAT
        stored_checksum = fields.pop("sha256", None)
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f"{MANIFEST} is missing or unreadable") from None
    if is_newer or (stored_checksum == _checksum(fields) and fields["layout"] not in LAYOUTS):
        raise InputError(
            f"{path} was written by a newer Motet (format {fields['format']}, layout "
            f"{fields.get('layout')}); this one reads format {FORMAT}. Upgrade Motet."
        )
    if stored_checksum != _checksum(fields):
        raise DamagedError(f"{MANIFEST} fails its checksum")
    del fields["format"], fields["layout"]
    if "every" not in fields["ranking"]:
        fields["ranking"]["every"] = _keep_every_in_recipe(path)
    return Checkpoint(path=path, **{**fields, "ranking": Ranking(**fields["ranking"])})


def readable_in(folder: Path) -> list[Checkpoint]:
    """The checkpoints whose manifest is undamaged, oldest first."""
    checkpoints = []
    for path in committed_in(folder):
        try:
            checkpoints.append(read_checkpoint(path))
        except DamagedError:
            continue
    return checkpoints


def is_score(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def best_first(checkpoints: Iterable[Checkpoint], goal: Goal) -> list[Checkpoint]:
    """Rank the latest model version's checkpoints by a score. Of equal scores the later wins."""
    latest = _by_model_version(checkpoints)[-1:]
    scored = [c for version in latest for c in version if is_score(c.meta.get(goal.key))]
    scored.sort(key=lambda c: c.order)
    # A stale disk may bring back an epoch that was since done again.
    distinct = {(c.meta.get("epoch"), c.meta.get("optimizer_step", c.order)): c for c in scored}
    return sorted(distinct.values(), key=lambda c: (goal.cost(c.meta), -c.restart, -c.number))


def preferred_first(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """The best by the run's own main key, then the rest from the newest."""
    ranking = checkpoints[-1].ranking if checkpoints else Ranking()
    best = best_first(checkpoints, ranking.goals_among(checkpoints)[0]) if ranking.goals else []
    return best + [c for c in reversed(checkpoints) if c not in best]


def worth_keeping(checkpoints: list[Checkpoint], ranking: Ranking) -> list[Checkpoint]:
    kept = checkpoints[-NEWEST_KEPT:] + [c for c in checkpoints if c.is_from_fit][-NEWEST_KEPT:]
    for version in _by_model_version(checkpoints):
        for goal in ranking.goals_among(version):
            kept += best_first(version, goal)[: ranking.keep]

    def is_milestone(checkpoint: Checkpoint) -> bool:
        """Whether `keep_every` keeps it, as it is now or as it was at the save."""
        meta, intervals = checkpoint.meta, filter(None, [ranking.every, checkpoint.ranking.every])
        is_due = any(meta.get("epoch", 1) % every == 0 for every in intervals)
        return bool(meta.get("end_of_epoch")) and is_due

    return [c for c in checkpoints if c in kept or c.meta.get("name") or is_milestone(c)]


def has_users_files(path: Path) -> bool:
    """Whether a checkpoint's folder is a link, or holds more than Motet put there."""
    with suppress(DamagedError):
        own = {MANIFEST, *read_checkpoint(path).files}
        return path.is_symlink() or any(file.name not in own for file in path.glob("[!.]*"))
    return False


def _by_model_version(checkpoints: Iterable[Checkpoint]) -> list[list[Checkpoint]]:
    versions: dict[int, list[Checkpoint]] = {}
    for checkpoint in checkpoints:
        versions.setdefault(checkpoint.ranking.model_version, []).append(checkpoint)
    return [versions[number] for number in sorted(versions)]


def _keep_every_in_recipe(checkpoint: Path) -> int | None:
    """Release 0.1.0 recorded `keep_every` only among the recipe's settings."""
    with suppress(OSError, ValueError, KeyError):
        settings = json.loads((checkpoint / "state.json").read_bytes())["setup"]["settings"]
        values = (value for key, value in settings.items() if key.endswith("keep_every"))
        return next((value for value in values if isinstance(value, int)), None)
    return None


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
