"""The training loop: train, validate and save, until the triggers say that it is over."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from motet.core.data.loader import Loader
from motet.core.optim.schedules import Schedules
from motet.core.runs.journal import Journal
from motet.core.runs.progress_bar import ProgressBar
from motet.core.runs.records import Record, scores_of
from motet.core.training.loop.stages import Stages
from motet.core.training.loop.steps import Steps
from motet.core.training.loop.triggers import Due, Triggers
from motet.core.training.position import EpochCounter, Progress, Stage
from motet.core.training.state.resuming import Resuming
from motet.core.training.state.saver import CheckpointSaver
from motet.core.training.step.requests import Requests
from motet.utils.ending import EXIT_CODES, JobVerdict, ending
from motet.utils.errors import InputError, did_you_mean
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)


@dataclass
class FitLoop:
    """One call of `fit`, from wherever `progress` stands."""

    progress: Progress
    stages: Stages
    steps: Steps
    requests: Requests
    saver: CheckpointSaver | None
    journal: Journal
    loaders: dict[Stage, Loader]
    triggers: Triggers
    schedules: Schedules
    resuming: Resuming | None
    after_step: Callable[[], None]

    def run(self, epochs: list[int], counter: EpochCounter) -> None:
        self._has_stepped = False
        while not (reason := self.triggers.reason_to_end(self.progress)):
            self.epoch = counter.current = epochs[self.progress.epochs_done]
            self._report_status(self.epoch)
            plan = self.loaders[Stage.TRAIN].begin(self.epoch)
            if self.saver:
                self.saver.setup.plan = plan
            self._train()
            self._validate()
            self._after_validation()
        self._report_status(self.progress.last_epoch)
        logger.info("Training is over: %s.", reason)

    def _train(self) -> None:
        progress, loader, epoch = self.progress, self.loaders[Stage.TRAIN], self.epoch
        if progress.stage is Stage.VALID:
            # A resumed validation's hooks may read metrics that this stage's hook makes.
            self._replay_start(Stage.TRAIN)
            return
        if not (total := loader.count(epoch)):
            raise InputError("The training set is smaller than one batch, and drop_last drops it.")
        due = self._start(Stage.TRAIN)
        with self.stages.bar(Stage.TRAIN, epoch, progress.train_batch, total) as bar:
            for step in () if due.validate else self.steps.train(loader, epoch, bar):
                if self.saver and not self._has_stepped:
                    self.saver.check_state()  # Optimizers have made their state only now.
                self._has_stepped = True
                self.after_step()
                if self._do_what_is_due(step.updated).validate:
                    break
            self.steps.end_training()
            progress.train_batch %= total
            self._end(Stage.TRAIN, bar)
        if Stage.VALID in self.loaders:
            self.requests.agree("the end of training")
            self._do_what_is_due()

    def _validate(self) -> None:
        if (loader := self.loaders.get(Stage.VALID)) is None:
            return
        self._start(Stage.VALID)
        start = self.progress.valid_batch
        with self.stages.bar(Stage.VALID, self.epoch, start, loader.count(0)) as bar:
            for done in self.steps.evaluate(loader, Stage.VALID, start, bar):
                self.progress.valid_batch = done
                self._do_what_is_due()
            self._end(Stage.VALID, bar)

    def _after_validation(self) -> None:
        """An epoch whose batches aren't all done stays open, and training goes on within it."""
        progress, scores = self.progress, scores_of(self.progress.history[-1])
        if not progress.train_batch:
            self.schedules.after_epoch(scores)
            progress.epochs_done += 1
        progress.move_to(Stage.TRAIN)
        agreed = self.requests.agree("the end of an epoch")
        known = {*scores, *(key for save in agreed.saves for key in save.meta)}
        for key, _ in self.triggers.ranking().goals if len(progress.validations) == 1 else ():
            if key not in known:
                text = "Checkpoints are ranked by '%s', but on_stage_end returned no such score.%s"
                logger.warning(text, key, did_you_mean(key, known), extra=ON_ALL_RANKS)
        self._do_what_is_due(scores=scores)

    def _start(self, stage: Stage) -> Due:
        if self.progress.begun:
            self._replay_start(stage)
        else:
            self.stages.start(stage, self.epoch)
        if self.saver:
            self.saver.after_stage_start()
        self.steps.prepare()
        self.progress.begun = True
        self.requests.agree("the start of a stage")
        return self._do_what_is_due()

    def _replay_start(self, stage: Stage) -> None:
        """Have the hook make its metrics again, refill them, and undo whatever else it did."""
        assert self.resuming
        self.stages.start(stage, self.epoch)
        self.requests.withdraw()
        self.resuming.load()

    def _end(self, stage: Stage, bar: ProgressBar) -> None:
        place = {"epoch": self.epoch, "optimizer_step": self.progress.optimizer_step}
        self.progress.history.append(self.stages.end(stage, self.epoch, bar, place))
        self.progress.move_to(Stage.VALID)
        if self.saver:
            self.saver.check_state()

    def _do_what_is_due(self, updated: bool = False, scores: Record | None = None) -> Due:
        """Save and exit as the triggers say. A validation's `scores` are always saved."""
        agreed, progress, saver = self.requests.agreed, self.progress, self.saver
        if agreed.stop:
            progress.stop_requested_under = self.triggers.epochs
        batches = self.loaders[Stage.TRAIN].count(self.epoch)
        due = self.triggers.due(progress, batches, agreed, updated)
        if saver and (due.save or scores):
            self.steps.flush_losses()
            ended = scores is not None and not progress.train_batch
            place = {"epoch": self.epoch, "optimizer_step": progress.optimizer_step}
            saver.save({**place, "end_of_epoch": ended, **(scores or {})}, agreed.saves)
        elif saver and not agreed.is_writing:
            saver.commit()
        if agreed.exit:
            self._exit(agreed.exit)
        return due

    def _exit(self, reason: str) -> NoReturn:
        cause = f"{reason}. There is no checkpointer, so nothing was saved."
        if self.saver:
            self.saver.commit()
            cause = f"{reason}, and saved {self.progress}.{self.saver.advice_on_resuming}"
        self._report_status(self.epoch, stage=self.progress.stage.value, step=self.progress.batch)
        ending.expected = JobVerdict("preempted", cause)
        raise SystemExit(EXIT_CODES["preempted"])

    def _report_status(self, epoch: int, **status: Any) -> None:
        goal = self.triggers.goal(self.progress)
        if best := self.progress.best(goal):
            last = best[-1]  # Of equals, as among checkpoints.
            status["best"] = {"key": goal.key, "value": last[goal.key], "epoch": last["epoch"]}
        step, epochs = self.progress.optimizer_step, self.triggers.epochs
        self.journal.update_status(epoch=epoch, epochs=epochs, optimizer_step=step, **status)
