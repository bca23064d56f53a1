"""The checkpoint manager, which a Checkpointer and the trainer share."""

import logging
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from motet.core.checkpoint import catalog
from motet.core.checkpoint.catalog import Checkpoint, Goal, Ranking
from motet.core.checkpoint.contents import Contents
from motet.core.checkpoint.disk_store import DiskStore
from motet.core.checkpoint.mirror import Mirror
from motet.core.runs.contents import set_aside
from motet.utils.distributed.disks import find_disks
from motet.utils.distributed.job import current_job
from motet.utils.errors import InputError, did_you_mean

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SaveRequest:
    """A save that a hook asked for, to be made when the hook has returned."""

    call: str
    meta: dict[str, Any]
    ranking: Ranking


class Saver(Protocol):
    """What a Checkpointer asks of the trainer: the objects to save, and a safe time to save."""

    is_training: bool

    def learned_objects(self) -> dict[str, Any]: ...

    def save_after_hook(self, request: SaveRequest) -> None: ...


@dataclass
class CheckpointManager:
    """Saves, ranks and chooses the checkpoints of one folder. Its methods are collectives."""

    folder: Path
    ranking: Ranking
    saver: Saver | None = None
    begins_anew: bool = False  # Whether what the folder holds is yet to be set aside.
    mirror: Mirror | None = None
    _store: DiskStore | None = None

    @property
    def store(self) -> DiskStore:
        return self._store or self.open()

    def open(self, to_train: bool = False) -> DiskStore:
        """List the checkpoints again. Only the job that trains may touch unfinished saves."""
        if is_new_run := self.begins_anew:
            find_disks(self.folder).on_each("setting old checkpoints aside", self._set_aside)
            self.begins_anew = False
        if inside := current_job().inside:
            raise InputError(f"Checkpoints can't be used inside {inside}: only some ranks run it.")
        self._store = DiskStore(self.folder, to_train, self.mirror, is_new_run)
        if self._store.checkpoints:
            # Keys that a hook named must hold before that hook runs again.
            self.ranking |= self._store.checkpoints[-1].ranking
        return self._store

    def start_save(self, contents: Contents, meta: dict[str, Any]) -> None:
        self.store.start_save(contents, meta, self.ranking)

    def commit(self) -> None:
        self.store.commit()

    def choose(self, goal: Goal | None, count: int = 1) -> list[Checkpoint]:
        """The best undamaged checkpoints, or else the newest, copied to every disk."""
        store = self.store
        self.commit()
        if goal:
            ranked = catalog.best_first(store.checkpoints, goal)
            if best := list(islice(store.whole(ranked), count)):
                return best
            self._check_key(goal.key)
        newest = store.newest(store.checkpoints)
        return [newest] if newest else []

    def find_resume_point(self) -> Checkpoint | None:
        """The newest undamaged checkpoint of `fit`. It and the best are copied to every disk."""
        store = self.store
        resumable = [checkpoint for checkpoint in store.checkpoints if checkpoint.is_from_fit]
        if store.checkpoints and not resumable:
            message = (
                f"The checkpoints in {self.folder} were saved outside fit, and hold no place in "
                "training. Start from their weights with --init_from and another folder, or "
                "begin again with --restart."
            )
            store.job.raise_together(InputError(message))
        newest = store.newest(resumable)
        for goal in self.ranking.goals_among(store.checkpoints):
            best = store.whole(catalog.best_first(store.checkpoints, goal))
            list(islice(best, self.ranking.keep))
        store.clear_leftovers()
        return newest

    def _set_aside(self) -> None:
        folder = self.folder
        set_aside(folder, catalog.unfinished_in(folder) + catalog.committed_in(folder))

    def _check_key(self, key: str) -> None:
        known = {name for checkpoint in self.store.checkpoints for name in checkpoint.meta}
        if key not in known and "loss" in known:
            message = (
                f"No checkpoint has a score '{key}'.{did_you_mean(key, known)} "
                "Scores are what on_stage_end returns for the validation stage."
            )
            self.store.job.raise_together(InputError(message))
        if known:
            logger.info("No whole checkpoint has a score '%s', so the newest stands in.", key)
