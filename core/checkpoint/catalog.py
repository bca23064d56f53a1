"""What a folder of checkpoints holds, and which of them matter. Needs no torch."""

import hashlib
import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from motet.utils.errors import InputError
from motet.utils.files import sha256_of

FORMAT = 1
MANIFEST = "checkpoint.json"
NEWEST_KEPT = 2
_NAME = re.compile(r"ckpt-(\d+)-(\d+)")


class DamagedError(InputError):
    """A checkpoint is not as it was written."""


@dataclass(frozen=True)
class Ranking:
    """The scores by which checkpoints compete, and how many winners are kept for each."""

    min_keys: list[str] = field(default_factory=list)
    max_keys: list[str] = field(default_factory=list)
    keep: int = 1

    @property
    def goals(self) -> list[tuple[str, int]]:
        """Each key with the sign that makes lower better. The first is the main one."""
        return [(key, 1) for key in self.min_keys] + [(key, -1) for key in self.max_keys]

    @property
    def goals_or_loss(self) -> list[tuple[str, int]]:
        return self.goals or [("loss", 1)]

    def __or__(self, other: "Ranking") -> "Ranking":
        return Ranking(
            list(dict.fromkeys(self.min_keys + other.min_keys)),
            list(dict.fromkeys(self.max_keys + other.max_keys)),
            max(self.keep, other.keep),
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

    def on_disk(self, folder: Path) -> "Checkpoint":
        """Nodes may know the folder under different paths."""
        return replace(self, path=folder / self.path.name)

    def manifest_text(self) -> str:
        fields = {"format": FORMAT, "layout": "replicated", **asdict(self)}
        del fields["path"]
        return json.dumps({**fields, "sha256": _checksum(fields)}, indent=2) + "\n"

    def verify(self) -> None:
        for name, expected in self.files.items():
            try:
                size = (self.path / name).stat().st_size
                if size != expected["bytes"]:
                    raise DamagedError(f"{name} has {size} bytes of {expected['bytes']}")
                if sha256_of(self.path / name) != expected["sha256"]:
                    raise DamagedError(f"{name} fails its checksum")
            except OSError as error:
                raise DamagedError(f"{name}: {error.strerror}") from None


def name_for(restart: int, number: int) -> str:
    return f"ckpt-{restart:04d}-{number:06d}"


def order_of(name: str) -> tuple[int, int]:
    match = _NAME.search(name)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def committed_in(folder: Path) -> list[Path]:
    """Oldest first."""
    paths = [path for path in folder.glob("ckpt-*") if _NAME.fullmatch(path.name)]
    return sorted(paths, key=lambda path: order_of(path.name))


def read_manifest(path: Path) -> Checkpoint:
    try:
        fields = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
        is_newer = fields["format"] > FORMAT
        stored_checksum = fields.pop("sha256", None)
    except (OSError, ValueError, KeyError, TypeError):
        raise DamagedError(f"{MANIFEST} is missing or unreadable") from None
    if is_newer or (stored_checksum == _checksum(fields) and fields["layout"] != "replicated"):
        raise InputError(
            f"{path} was written by a newer Motet (format {fields['format']}, layout "
            f"{fields.get('layout')}); this one reads format {FORMAT}. Upgrade Motet."
        )
    if stored_checksum != _checksum(fields):
        raise DamagedError(f"{MANIFEST} fails its checksum")
    del fields["format"], fields["layout"]
    return Checkpoint(path=path, **{**fields, "ranking": Ranking(**fields["ranking"])})


def readable_in(folder: Path) -> list[Checkpoint]:
    """Those whose manifest is whole, oldest first."""
    checkpoints = []
    for path in committed_in(folder):
        try:
            checkpoints.append(read_manifest(path))
        except DamagedError:
            continue
    return checkpoints


def is_score(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def best_first(checkpoints: Iterable[Checkpoint], key: str, sign: int) -> list[Checkpoint]:
    """Those that have the score. Of equal scores the later wins, since it has trained longer."""
    scored = [c for c in sorted(checkpoints, key=lambda c: c.order) if is_score(c.meta.get(key))]
    # A stale disk may bring back an epoch that was since done again.
    distinct = {(c.meta.get("epoch"), c.meta.get("optimizer_step", c.order)): c for c in scored}
    return sorted(distinct.values(), key=lambda c: (sign * c.meta[key], -c.restart, -c.number))


def preferred_first(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """The best by the run's own main key, then the rest from the newest."""
    goals = checkpoints[-1].ranking.goals if checkpoints else []
    best = best_first(checkpoints, *goals[0]) if goals else []
    return best + [c for c in reversed(checkpoints) if c not in best]


def worth_keeping(
    checkpoints: list[Checkpoint], ranking: Ranking, every: int | None
) -> list[Checkpoint]:
    kept = checkpoints[-NEWEST_KEPT:]
    for goal in ranking.goals_or_loss:
        kept += best_first(checkpoints, *goal)[: ranking.keep]

    def is_milestone(meta: dict[str, Any]) -> bool:
        return bool(every and meta.get("end_of_epoch") and meta.get("epoch", 1) % every == 0)

    return [c for c in checkpoints if c in kept or c.meta.get("name") or is_milestone(c.meta)]


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
