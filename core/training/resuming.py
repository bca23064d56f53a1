"""Brings a Brain to where a checkpoint left it."""

import logging
from functools import partial
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from motet.core.checkpoint import states
from motet.core.checkpoint.catalog import Checkpoint
from motet.core.checkpoint.contents import Stored
from motet.core.training.changes import Changes
from motet.core.training.keeper import Keeper
from motet.core.training.position import Stage
from motet.core.training.setup import SETUP, Setup
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)


class Resuming:
    """Making one loads the counters and `self.state`, which `on_fit_start` may want to read."""

    def __init__(self, keeper: Keeper, checkpoint: Checkpoint) -> None:
        self.keeper, self.engine, self.job = keeper, keeper.engine, keeper.job
        self.progress = self.engine.progress
        self.stored = Stored(checkpoint.path)
        self.before = Setup(**self._read(SETUP))
        self.changes = Changes(self.before, keeper.setup)
        for name in ("progress", "state"):
            states.restore(self.job, self.stored, name, self.engine.own_state[name])

    def make_missing_objects(self, first_epoch: int) -> None:
        """Whatever has state existed by the first step, so the run's first hook has made it."""
        if self.before.when_new.keys() - self.keeper.lasting_objects().keys():
            self._start_again(Stage.TRAIN, first_epoch)
            self.keeper.note_new_objects()

    def check_changes(self, has_training_left: bool) -> None:
        changes, progress = self.changes, self.progress
        changes.log_settings()
        changes.compare_text()
        is_mid_training = bool(progress.cut_at or (self._is_in(Stage.TRAIN) and progress.batch))
        training_differs = changes.compare_data("training", must_keep_batches=is_mid_training)
        validation_differs = changes.compare_data("validation", must_keep_batches=False)
        self._compare_objects()
        changes.settle(self.job, self.engine.options, self.stored.folder, has_training_left)

        if is_mid_training and training_differs:
            progress.cut_at = 0
            self._begin_stage_again(Stage.TRAIN)
        if validation_differs or self._has_late_metrics():
            self._begin_stage_again(Stage.VALID)

    def load(self) -> None:
        for name, target in self.keeper.objects().items():
            if name in self.stored and name != "progress" and name not in self.changes.replaced:
                edit = partial(self.changes.applied_to, name, target)
                states.restore(self.job, self.stored, name, target, edit)

    def replay_stage_start(self, stage: Stage, epoch: int) -> None:
        """Have the hook make its metrics again, refill them, and undo whatever else it did."""
        self._start_again(stage, epoch)
        self.load()
        self.engine.brain.step = self.progress.batch

    def _start_again(self, stage: Stage, epoch: int) -> None:
        self.engine.start_stage(stage, epoch)
        self.engine.requests.saves, self.engine.requests.stop = [], False

    def _compare_objects(self) -> None:
        changes, holdings = self.changes, self.engine.holdings()
        objects = self.keeper.lasting_objects()
        self.keeper.setup.note_parameters(holdings.optimizers, holdings.modules)
        changes.compare_names(self.before.when_new, objects)
        for name, target in objects.items():
            if name in self.before.when_new:
                changes.compare_object(name, target, self._read(name))
        name_of = {id(value): name for name, value in objects.items()}
        for name, target in objects.items():
            if isinstance(target, LRScheduler):
                steps = self._read(name).get("last_epoch", 0) if name in self.stored else 0
                changes.replay_schedule(name, name_of.get(id(target.optimizer), ""), target, steps)

    def _has_late_metrics(self) -> bool:
        """A replay of `on_stage_start` doesn't make these, so there is nothing to refill."""
        late = self.job.gather("resuming", self.before.late_metrics)
        names = sorted({name for of_rank in late for name in of_rank})
        if names and self._is_in(Stage.TRAIN):
            logger.warning(
                "%s will miss this epoch's earlier batches. Make metrics in on_stage_start.",
                ", ".join(names),
                extra=ON_ALL_RANKS,
            )
        return bool(names)

    def _begin_stage_again(self, stage: Stage) -> None:
        if self._is_in(stage) and self.progress.batch:
            logger.info("This epoch's %s stage begins again.", stage.value)
            self.progress.move_to(stage)

    def _is_in(self, stage: Stage) -> bool:
        return self.progress.stage == stage.value

    def _read(self, name: str) -> Any:
        return states.read_own(self.job, self.stored, name)
