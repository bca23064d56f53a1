"""Brings a run's state to where a checkpoint left it."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from motet.core.checkpoint import states
from motet.core.checkpoint.contents import AVERAGE, Stored
from motet.core.checkpoint.origin import SETUP, Origin
from motet.core.checkpoint.pretrainer import module_weights
from motet.core.checkpoint.vocabulary import carry_layers
from motet.core.runtime import Runtime
from motet.core.training.position import Stage
from motet.core.training.state.changes import Changes
from motet.core.training.state.run_state import RunState
from motet.core.training.state.setup import Setup
from motet.core.training.step.parallelism import Parallelism
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)


class Resuming:
    """One resume. Making it loads the position and `self.state`, which `on_fit_start` may read."""

    def __init__(
        self,
        runtime: Runtime,
        state: RunState,
        parallelism: Parallelism,
        now: Setup,
        stored: Stored,
    ) -> None:
        self.runtime, self.job = runtime, runtime.job
        self.stored, self.state, self.parallelism = stored, state, parallelism
        self.progress, self.before, self.now = state.progress, Setup(**self._read(SETUP)), now
        self.changes, self.name = Changes(self.before, now), stored.folder.name
        for name in ("progress", "state"):
            parallelism.restore(stored, name, state.own[name])

    def lacks_objects(self) -> bool:
        return bool(self.before.when_new.keys() - self.state.lasting_objects().keys())

    def check_changes(self, has_training_left: bool) -> None:
        changes, progress = self.changes, self.progress
        changes.log_settings()
        changes.compare_model()
        is_mid_epoch = progress.train_batch > 0
        training_differs = changes.compare_data("training", must_keep_batches=is_mid_epoch)
        must_begin_again = is_mid_epoch and (training_differs or changes.compare_plan())
        others = sorted({"validation", *self.before.data, *self.now.data} - {"training"})
        differing = [changes.compare_data(split, must_keep_batches=False) for split in others]
        self._compare_objects()
        changes.stop_unless_accepted(self.runtime, self.stored.folder, has_training_left)

        if changes.model_conflicts:
            self._begin_model_version()
        if must_begin_again:
            self._begin_stage_again(Stage.TRAIN)
            progress.train_batch = 0
        if any(differing) or self._has_late_metrics():
            self._begin_stage_again(Stage.VALID)

    def load(self) -> None:
        for name, target in self.state.checkpointed().items():
            if name in self.stored and name != "progress" and name not in self.changes.replaced:
                edit = partial(self.changes.applied_to, name, target)
                self.parallelism.restore(self.stored, name, target, edit)
        self.state.forget_found()

    def _compare_objects(self) -> None:
        changes, found, objects = self.changes, self.state.found, self.state.lasting_objects()
        self.now.record_parameters(found.optimizers, found.modules)
        changes.compare_names(self.before.when_new, objects)
        for name, target in objects.items():
            if name in self.before.when_new:
                changes.compare_object(name, target, self._read(name, target))
        name_of = {id(value): name for name, value in objects.items()}
        for name, target in objects.items():
            if isinstance(target, LRScheduler):
                steps = self._read(name).get("last_epoch", 0) if name in self.stored else 0
                changes.replay_schedule(name, name_of.get(id(target.optimizer), ""), target, steps)

    def _begin_model_version(self) -> None:
        """The earlier scores and checkpoints are of another model, and no longer compete."""
        assert self.state.manager
        ranking = self.state.manager.ranking
        self.state.manager.ranking = replace(ranking, model_version=ranking.model_version + 1)
        self.progress.outdated_records = len(self.progress.history)
        if self.progress.stage is Stage.VALID:
            self.progress.move_to(Stage.VALID)
        self.changes.replaced.add(AVERAGE)
        vocabularies = self.state.found.vocabularies
        for name in filter(vocabularies.__contains__, self.changes.changed_tokenizers()):
            # Where the old tokens are known to no node, all rows start anew.
            own = Origin.of_checkpoint(self.stored).vocabularies.get(name, [])
            old = max(self.job.gather("resuming", own), key=len)
            weights, modules = module_weights(self.stored, averaged=False), self.state.modules
            self.changes.carry_layers(carry_layers(weights, old, modules, vocabularies[name]))

    def _has_late_metrics(self) -> bool:
        """A replay of `on_stage_start` doesn't make these, so there is nothing to refill."""
        late = self.job.gather("resuming", self.before.late_metrics)
        names = sorted({name for of_rank in late for name in of_rank})
        if names and self.progress.stage is Stage.TRAIN:
            logger.warning(
                "%s will miss this epoch's earlier batches. Make metrics in on_stage_start.",
                ", ".join(names),
                extra=ON_ALL_RANKS,
            )
        return bool(names)

    def _begin_stage_again(self, stage: Stage) -> None:
        if self.progress.stage is stage and self.progress.batch:
            logger.info("This epoch's %s stage begins again.", stage.value)
            self.progress.move_to(stage, self.progress.valid_set)

    def _read(self, name: str, target: Any = None) -> Any:
        return states.read_own(self.job, self.stored, name, target)
