"""Saves a Brain's state when it is due, and brings it back."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from motet.core.checkpoint import catalog, states
from motet.core.checkpoint.catalog import Checkpoint
from motet.core.checkpoint.checkpointer import Checkpointer, SaveRequest
from motet.core.checkpoint.contents import Contents, Stored
from motet.core.checkpoint.pretrainer import MODULES
from motet.core.run_folder import set_aside
from motet.core.training.changes import Changes, Setup, with_edits
from motet.core.training.progress import EpochCounter, Stage
from motet.utils.distributed.disks import find_disks
from motet.utils.errors import InputError, JobError
from motet.utils.logs import ON_ALL_RANKS

if TYPE_CHECKING:
    from motet.core.training.engine import Engine

logger = logging.getLogger(__name__)
SETUP = "setup"


class Keeper:
    def __init__(self, engine: "Engine", checkpointer: Checkpointer) -> None:
        self.engine, self.job, self.checkpointer = engine, engine.job, checkpointer
        self.setup = Setup()
        self.seconds_saving = 0.0
        self._noted: dict[str, Any] = {}
        self._at_first_step: set[str] | None = None
        self._resumed: tuple[Stored, Changes] | None = None
        self._restored: dict[str, Any] = {}
        self._must_set_aside = engine.options.restart
        checkpointer._objects = self.objects
        if engine.options.debug and checkpointer.checkpoints_dir.parent.name != "debug":
            checkpointer.checkpoints_dir /= "debug"

    def objects(self) -> dict[str, Any]:
        """All that a checkpoint holds, by name."""
        return {**self.engine.own_state, **self._users_objects()}

    @contextmanager
    def training(self) -> Iterator[None]:
        if self._must_set_aside:
            folder = self.checkpointer.checkpoints_dir
            find_disks(folder).on_each(
                "setting old checkpoints aside",
                lambda: set_aside(folder, catalog.committed_in(folder)),
            )
            self._must_set_aside = False
        shelf, requests = self.checkpointer._open(afresh=True), self.engine.requests
        requests.is_writing = lambda: shelf.is_writing
        self.checkpointer._defer = lambda request: requests.saves.append(request)
        self._at_first_step, self._resumed = None, None
        try:
            yield
            self.commit()
        finally:
            shelf.wait_for_sweep()
            self.checkpointer._defer = None

    def find_place(self) -> Checkpoint | None:
        """Choose the checkpoint to resume from, and load its counters."""
        shelf = self.checkpointer._open()
        if newest := shelf.newest():
            for goal in self.checkpointer.ranking.goals_or_loss:
                best = shelf.whole(catalog.best_first(shelf.checkpoints, *goal))
                for _ in range(self.checkpointer.ranking.keep):
                    next(best, None)
            stored = Stored(newest.path)
            if SETUP not in stored:
                message = (
                    f"{newest.path} was saved outside fit, and holds no place in training. "
                    "Start from its weights with --init_from and another folder, or --restart."
                )
                self.job.raise_together(InputError(message))
            before = Setup(**states.state_for_rank(self.job, stored, SETUP, None))
            self._resumed, self._restored = (stored, Changes(before, self.setup)), {}
            for name in ("progress", "state"):
                states.restore(self.job, stored, name, self.engine.own_state[name])
        shelf.clear_leftovers()
        return newest

    def resume(self, has_training_left: bool) -> None:
        """Check what has changed, and load all that exists so far."""
        self._note_new_objects()
        if not self._resumed:
            return
        stored, changes = self._resumed
        progress = self.engine.progress
        changes.compare_text()
        place_is_lost = changes.compare_data(mid_epoch=progress.batch > 0 or progress.cut_at > 0)
        self._compare_objects(gone=[name for name in stored.names if name.startswith(MODULES)])
        if changes.optimizer_edits and not has_training_left:
            changes.obstacles.append(
                f"{changes.optimizer_edits[0]}, but no training is left for it"
            )
        self._stop_at_obstacles()
        changes.log_settings()
        for edit in changes.optimizer_edits:
            logger.info("From here on, %s.", edit)
        if place_is_lost:
            progress.move_to(Stage.TRAIN)
            progress.cut_at = 0
        self._restore(self.objects())

    def after_stage_start(self, is_replay: bool) -> None:
        """That hook makes metrics and perhaps more. In a replay, what it changed is undone too."""
        self._note_new_objects()
        if self._resumed:
            self._compare_objects()
            self._stop_at_obstacles()
            late = self._unrestored()
            self._restore(self.objects() if is_replay else late)

    def before_first_step(self) -> None:
        if self._at_first_step is not None:
            return
        objects = self._users_objects()
        if self._resumed:
            _, changes = self._resumed
            self._compare_objects(gone=list(changes.before.when_new))
            self._stop_at_obstacles()
            self._resumed = None
        self._at_first_step = set(objects)
        self.check_state()
        logger.info("Checkpoints hold %s and self.state.", ", ".join(objects))

    def check_state(self) -> None:
        """Raises if there is state that can't be stored, or that a resumed run wouldn't have."""
        objects = self.objects()
        Contents({name: states.state_of(value) for name, value in objects.items()})
        self._refuse_latecomers(objects)

    def save(self, meta: dict[str, Any], requests: tuple[SaveRequest, ...] = ()) -> None:
        """Returns once the state is copied. A later `commit` makes the checkpoint count."""
        self.commit()
        started, engine = time.perf_counter(), self.engine
        for request in requests:
            meta = {**meta, **request.meta}
            self.checkpointer.ranking |= request.ranking
        objects = self.objects()
        self._refuse_latecomers(objects)
        engine.replicas.check_equal()
        metrics = [name for name, value in objects.items() if states.is_metric(value)]
        partial_metrics = metrics if engine.progress.begun else ()
        contents = states.capture(self.job, {**objects, SETUP: self.setup}, partial_metrics)
        self.checkpointer._start_save(contents, meta)
        engine.requests.last_save = time.monotonic()
        self.seconds_saving += time.perf_counter() - started

    def commit(self) -> None:
        if self.checkpointer._open().has_pending:
            started = time.perf_counter()
            self.checkpointer._commit()
            self.seconds_saving += time.perf_counter() - started

    def load_for_evaluation(
        self, min_key: str | None, max_key: str | None, count: int, has_trained: bool
    ) -> Checkpoint | None:
        self.checkpointer._open(afresh=not has_trained)
        if not (min_key or max_key) and (goals := self.checkpointer.ranking.goals):
            min_key, max_key = (goals[0][0], None) if goals[0][1] > 0 else (None, goals[0][0])
        chosen = self.checkpointer._choose(min_key, max_key, count)
        if not chosen:
            return None
        stored = [Stored(checkpoint.path) for checkpoint in chosen]
        if SETUP in stored[0]:
            now = Setup(fingerprints=self.engine.holdings().fingerprints)
            changes = Changes(Setup(**stored[0].read(SETUP)), now)
            changes.compare_text()
            changes.obstacles += self._unmatched_modules(stored[0])
            self._stop_at(changes.obstacles, stored[0])
        for name, target in self._users_objects().items():
            is_for_training = isinstance(target, Optimizer | LRScheduler | EpochCounter)
            if name not in stored[0] or is_for_training or states.is_metric(target):
                continue
            if isinstance(target, nn.Module) and len(stored) > 1:
                states.load_into(target, states.average(each.read(name) for each in stored), name)
            else:
                states.restore(self.job, stored[0], name, target)
        if not has_trained and "state" in stored[0]:
            states.restore(self.job, stored[0], "state", self.engine.own_state["state"])
        self._report_choice(chosen, count)
        return chosen[0]

    def _report_choice(self, chosen: list[Checkpoint], count: int) -> None:
        epochs = ", ".join(str(checkpoint.meta.get("epoch")) for checkpoint in chosen)
        if len(chosen) > 1:
            logger.info("Evaluating the average of the weights of epochs %s.", epochs)
        else:
            logger.info("Evaluating %s, of epoch %s.", chosen[0].path.name, epochs)
        if count > self.checkpointer.ranking.keep:
            logger.warning(
                "The best %d checkpoints were asked for, but only the best %d were kept. "
                "Give the Checkpointer keep_best: %d.",
                count,
                self.checkpointer.ranking.keep,
                count,
                extra=ON_ALL_RANKS,
            )

    def _users_objects(self) -> dict[str, Any]:
        holdings, exclude = self.engine.holdings(), self.checkpointer.exclude
        return {
            name: value
            for name, value in {**holdings.stateful, **holdings.metrics}.items()
            if not any(
                entry in (name, name.partition(".")[2])
                if isinstance(entry, str)
                else entry is value
                for entry in exclude
            )
        }

    def _lasting_objects(self) -> dict[str, Any]:
        """Metrics come and go with the stages."""
        return {name: v for name, v in self._users_objects().items() if not states.is_metric(v)}

    def _unrestored(self) -> dict[str, Any]:
        return {
            name: v for name, v in self._lasting_objects().items() if name not in self._restored
        }

    def _note_new_objects(self) -> None:
        for name, value in self._lasting_objects().items():
            if self._noted.get(name) is not value:
                self._noted[name] = value
                self.setup.note_new(name, value)

    def _compare_objects(self, gone: list[str] | None = None) -> None:
        assert self._resumed
        stored, changes = self._resumed
        objects, fresh = self._lasting_objects(), self._unrestored()
        for name, target in fresh.items():
            if name in stored:
                changes.compare_object(
                    name, target, states.state_for_rank(self.job, stored, name, target)
                )
            elif self.engine.progress.optimizer_step:
                changes.obstacles.append(f"{name} is new")
        changes.obstacles += [f"{name} is gone" for name in gone or () if name not in objects]
        optimizer_names = {id(value): name for name, value in objects.items()}
        for name, target in fresh.items():
            if isinstance(target, LRScheduler) and name in stored and name not in changes.replaced:
                steps = stored.read(name).get("last_epoch", 0)
                changes.replay_schedule(
                    name, optimizer_names.get(id(target.optimizer), ""), target, steps
                )

    def _unmatched_modules(self, stored: Stored) -> list[str]:
        here = {name for name in self._users_objects() if name.startswith(MODULES)}
        there = {name for name in stored.names if name.startswith(MODULES)}
        return [f"{name} is {'new' if name in here else 'gone'}" for name in sorted(here ^ there)]

    def _restore(self, objects: dict[str, Any]) -> None:
        assert self._resumed
        stored, changes = self._resumed
        for name, target in objects.items():
            if name in stored and name != "progress" and name not in changes.replaced:
                edit = partial(with_edits, target, edits=changes.edits.get(name, {}))
                states.restore(self.job, stored, name, target, edit)
            self._restored[name] = target

    def _stop_at_obstacles(self) -> None:
        assert self._resumed
        stored, changes = self._resumed
        self._stop_at(changes.obstacles, stored)
        changes.obstacles = []

    def _stop_at(self, obstacles: list[str], stored: Stored) -> None:
        if obstacles and not self.engine.options.accept_changes:
            lines = "".join(f"\n  {obstacle}" for obstacle in obstacles[:8])
            message = (
                f"The run has changed since {stored.folder} was saved:{lines}\n"
                "Undo the change; or go on with --accept_changes; or begin again with --restart "
                "or another --output_folder, where --init_from can take over the weights."
            )
            self.job.raise_together(JobError(message))
        for obstacle in obstacles:
            logger.warning("Going on although %s.", obstacle, extra=ON_ALL_RANKS)

    def _refuse_latecomers(self, objects: dict[str, Any]) -> None:
        if self._at_first_step is None:
            return
        for name in objects.keys() - self._at_first_step - self.engine.own_state.keys():
            if not states.is_metric(objects[name]):
                raise InputError(
                    f"{name} has state, but turned up after the first step, so a resumed run "
                    "wouldn't have it to load into. Make it in __init__ or on_fit_start, or name "
                    "it in the Checkpointer's `exclude`."
                )
