"""The user's handle on a run's checkpoints."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from motet.core.checkpoint import catalog, states
from motet.core.checkpoint.catalog import Checkpoint, Ranking
from motet.core.checkpoint.contents import Contents, Stored
from motet.core.checkpoint.shelf import Shelf
from motet.core.records import as_json
from motet.utils.distributed.guard import calling_line
from motet.utils.distributed.job import Job, current_job
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike

logger = logging.getLogger(__name__)
Keys = str | Iterable[str] | None


@dataclass(frozen=True)
class SaveRequest:
    call: str
    meta: dict[str, Any]
    ranking: Ranking


class Checkpointer:
    """Keeps the two newest checkpoints, the `keep_best` best for each key, and every n-th epoch's.

    Brain finds its own state and saves it by itself. `recoverables` adds objects that neither it
    nor the YAML holds; `exclude` leaves some out, by name or as objects. Every rank must make the
    same calls.
    """

    def __init__(
        self,
        checkpoints_dir: PathLike,
        recoverables: Mapping[str, Any] | None = None,
        *,
        min_keys: Keys = None,
        max_keys: Keys = None,
        keep_best: int = 1,
        keep_every: int | None = None,
        exclude: Iterable[Any] = (),
    ) -> None:
        for name, count in ("keep_best", keep_best), ("keep_every", keep_every or 1):
            if not isinstance(count, int) or count < 1:
                raise InputError(
                    f"Checkpointer's {name} must be a whole number above 0: {count!r}."
                )
        self.checkpoints_dir = Path(checkpoints_dir)
        self.ranking = Ranking(_as_list(min_keys), _as_list(max_keys), keep_best)
        self.keep_every = keep_every
        self.exclude = _as_list(exclude)
        self.recoverables: dict[str, Any] = {}
        self.add_recoverables(recoverables or {})
        # A Brain puts its own in their place.
        self._objects: Callable[[], Mapping[str, Any]] = lambda: self.recoverables
        self._defer: Callable[[SaveRequest], None] | None = None
        self._shelf: Shelf | None = None

    def add_recoverable(self, name: str, obj: Any) -> None:
        if not states.is_stateful(obj):
            raise InputError(
                f"'{name}' is a {type(obj).__name__}, which can't be checkpointed. "
                "Give it state_dict and load_state_dict methods."
            )
        self.recoverables[name] = obj

    def add_recoverables(self, recoverables: Mapping[str, Any]) -> None:
        for name, obj in recoverables.items():
            self.add_recoverable(name, obj)

    def save_checkpoint(
        self, meta: Mapping[str, Any] | None = None, *, name: str | None = None
    ) -> Checkpoint | None:
        """One with a `name` is never pruned.

        In a Brain's hook, this returns None and saves when the hook has returned, so that a
        resumed run neither repeats nor misses any of it.
        """
        return self._request("save_checkpoint", meta, name, Ranking())

    def save_and_keep_only(
        self,
        meta: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        num_to_keep: int = 1,
        min_keys: Keys = None,
        max_keys: Keys = None,
    ) -> Checkpoint | None:
        """Like `save_checkpoint`, and from now on keep the best by these keys too."""
        ranking = Ranking(_as_list(min_keys), _as_list(max_keys), num_to_keep)
        return self._request("save_and_keep_only", meta, name, ranking)

    def list_checkpoints(self) -> list[Checkpoint]:
        """The committed ones on this rank's disk, oldest first. Any rank may call this alone."""
        return catalog.readable_in(self.checkpoints_dir)

    def recover_if_possible(
        self, *, min_key: str | None = None, max_key: str | None = None
    ) -> Checkpoint | None:
        """Load the best checkpoint by a key, or else the newest, if there is any."""
        job = self._job("recover_if_possible")
        job.agree("recover_if_possible")
        for checkpoint in self._choose(min_key, max_key, count=1):
            stored = Stored(checkpoint.path)
            for name, target in self._objects().items():
                if name in stored:
                    states.restore(job, stored, name, target)
                elif name in self.recoverables:
                    raise InputError(f"{checkpoint.path} holds no '{name}'.")
            return checkpoint
        return None

    def _request(
        self, call: str, meta: Mapping[str, Any] | None, name: str | None, ranking: Ranking
    ) -> Checkpoint | None:
        job = self._job(call)
        stored_meta = as_json({**(meta or {}), **({"name": name} if name else {})}, "meta")
        if self._defer:
            self._defer(SaveRequest(f"{call} at {calling_line()}", stored_meta, ranking))
            return None
        job.agree(call)
        self.ranking |= ranking
        self._start_save(states.capture(job, self._objects()), job.broadcast(call, stored_meta))
        self._commit()
        self._open().wait_for_sweep()
        return self._open().checkpoints[-1]

    def _job(self, call: str) -> Job:
        job = current_job()
        if job.inside:
            raise InputError(
                f"{call} can't be called inside {job.inside}, which only some ranks run. "
                "Call it on every rank: the checkpointer chooses its own writers."
            )
        return job

    def _open(self, afresh: bool = False) -> Shelf:
        if self._shelf is None or afresh:
            self._job("A checkpointer")
            self._shelf = Shelf(self.checkpoints_dir)
            if self._shelf.checkpoints:
                # Keys that a hook named must hold before that hook runs again.
                self.ranking |= self._shelf.checkpoints[-1].ranking
        return self._shelf

    def _start_save(self, contents: Contents, meta: dict[str, Any]) -> None:
        self._open().start_save(contents, meta, self.ranking)

    def _commit(self) -> None:
        self._open().commit(self.keep_every)

    def _choose(self, min_key: str | None, max_key: str | None, count: int) -> list[Checkpoint]:
        """The best that are whole, or else the newest, now on every disk."""
        if min_key and max_key:
            raise InputError("Give min_key or max_key, not both.")
        shelf = self._open()
        if key := min_key or max_key:
            ranked = catalog.best_first(shelf.checkpoints, key, 1 if min_key else -1)
            if best := list(islice(shelf.whole(ranked), count)):
                return best
            self._check_key(key, shelf)
        newest = shelf.newest()
        return list(islice(shelf.whole(reversed(shelf.checkpoints)), count)) if newest else []

    def _check_key(self, key: str, shelf: Shelf) -> None:
        known = {name for checkpoint in shelf.checkpoints for name in checkpoint.meta}
        if key not in known and "loss" in known:
            message = (
                f"No checkpoint has a score '{key}'.{did_you_mean(key, known)} "
                "Scores are what on_stage_end returns for the validation stage."
            )
            shelf.job.raise_together(InputError(message))
        if known:
            logger.info("No whole checkpoint has a score '%s', so the newest stands in.", key)


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) else list(values or ())
