"""`Checkpointer`: the public interface for saving and loading checkpoints."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from motet.core.checkpoint import catalog, states
from motet.core.checkpoint.catalog import Checkpoint, Ranking
from motet.core.checkpoint.contents import Stored
from motet.core.checkpoint.manager import CheckpointManager, SaveRequest
from motet.core.checkpoint.mirror import Mirror
from motet.core.runs.records import as_json
from motet.utils.distributed.guard import calling_line
from motet.utils.distributed.job import Job, current_job
from motet.utils.errors import InputError
from motet.utils.files import PathLike
from motet.utils.stores.requests import url_of

Keys = str | Iterable[str] | None


class Checkpointer:
    """Keeps the two newest checkpoints, the `keep_best` best for each key, and every n-th epoch's.

    Brain finds its own state and saves it by itself. `recoverables` adds objects that neither it
    nor the YAML holds; `exclude` leaves some out, by name or as objects. `mirror` is a URL
    in an object store that gets a copy of each checkpoint. Every rank must make the same calls.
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
        mirror: str | None = None,
    ) -> None:
        if url_of(checkpoints_dir):
            raise InputError(
                f"Checkpoints are written to a disk, not to {checkpoints_dir}. To keep a copy "
                "there, pass --checkpoint_mirror."
            )
        self.exclude = _as_list(exclude)
        self.recoverables: dict[str, Any] = {}
        self.add_recoverables(recoverables or {})
        best = _count("keep_best", keep_best)
        every = _count("keep_every", keep_every) if keep_every else None
        ranking = Ranking(_as_list(min_keys), _as_list(max_keys), best, every)
        self._manager = CheckpointManager(Path(checkpoints_dir), ranking)
        self._manager.mirror = Mirror(mirror) if mirror else None
        # Scripts write files of their own there. A disk that refuses is reported at the first save.
        with suppress(OSError):
            self.checkpoints_dir.mkdir(parents=True, exist_ok=True)

    @property
    def checkpoints_dir(self) -> Path:
        return self._manager.folder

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
        count = _count("num_to_keep", num_to_keep)
        ranking = Ranking(_as_list(min_keys), _as_list(max_keys), count)
        return self._request("save_and_keep_only", meta, name, ranking)

    def list_checkpoints(self) -> list[Checkpoint]:
        """The committed ones on this rank's disk, oldest first. Any rank may call this alone."""
        return catalog.readable_in(self.checkpoints_dir)

    def recover_if_possible(
        self, *, min_key: str | None = None, max_key: str | None = None
    ) -> Checkpoint | None:
        """Load the best checkpoint by a key, or else the newest, if there is any.

        `fit` resumes by itself. In its hooks, a call without a key does nothing, and one with a
        key goes back to that checkpoint's state while the run's counters go on.
        """
        job, goal = _whole_job("recover_if_possible"), catalog.goal_of(min_key, max_key)
        saver = self._manager.saver
        if saver and saver.is_training and not goal:
            return None
        job.agree("recover_if_possible")
        for checkpoint in self._manager.choose(goal):
            stored = Stored(checkpoint.path)
            for name, target in self._objects().items():
                if name not in stored and name in self.recoverables:
                    raise InputError(f"{checkpoint.path} holds no '{name}'.")
                if name in stored:
                    states.restore(job, stored, name, target)
            return checkpoint
        return None

    def _objects(self) -> Mapping[str, Any]:
        saver = self._manager.saver
        return saver.learned_objects() if saver else self.recoverables

    def _request(
        self, call: str, meta: Mapping[str, Any] | None, name: str | None, ranking: Ranking
    ) -> Checkpoint | None:
        job, manager = _whole_job(call), self._manager
        stored_meta = as_json({**(meta or {}), **({"name": name} if name else {})}, "meta")
        if manager.saver and manager.saver.is_training:
            request = SaveRequest(f"{call} at {calling_line()}", stored_meta, ranking)
            manager.saver.save_after_hook(request)
            return None
        job.agree(call)
        manager.ranking |= ranking
        manager.start_save(states.capture(job, self._objects()), job.broadcast(call, stored_meta))
        manager.commit()
        manager.store.wait_for_threads()
        manager.store.wait_for_mirror()
        return manager.store.checkpoints[-1]


def manager_of(checkpointer: Checkpointer) -> CheckpointManager:
    """The Checkpointer's manager, which the saver uses too."""
    return checkpointer._manager


def _whole_job(call: str) -> Job:
    job = current_job()
    if job.inside:
        raise InputError(
            f"{call} can't be called inside {job.inside}, which only some ranks run. "
            "Call it on every rank: the checkpointer chooses its own writers."
        )
    return job


def _count(name: str, value: Any) -> int:
    if not isinstance(value, int) or value < 1:
        raise InputError(f"Checkpointer's {name} must be a whole number above 0: {value!r}.")
    return value


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) else list(values or ())
