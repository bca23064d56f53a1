"""The training loop: train, validate and save, until the triggers say that it is over."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from motet.core.data.loader import Loader
from motet.core.optim.schedules import Schedules
from motet.core.runs.journal import Journal
from motet.core.runs.progress_bar import ProgressBar
from motet.core.runs.records import Record, scores_of
from motet.core.training.loop.memory_fit import find_fit
from motet.core.training.loop.stages import Stages
from motet.core.training.loop.steps import Steps
from motet.core.training.loop.triggers import Due, Triggers
from motet.core.training.position import ENDLESS, EpochCounter, Progress, Stage
from motet.core.training.state.resuming import Resuming
from motet.core.training.state.saver import CheckpointSaver
from motet.core.training.step.requests import Requests
from motet.core.training.step.updater import Step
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
    train_loader: Loader
    valid_loaders: dict[str | None, Loader]  # By the set's name, if it has one.
    triggers: Triggers
    schedules: Schedules
    resuming: Resuming | None
    after_step: Callable[[], None]

    def run(self, epochs: Sequence[int], counter: EpochCounter) -> None:
        self._has_stepped, is_resuming = False, self.resuming is not None
        self._epochs = epochs
        while not (reason := self.triggers.reason_to_end(self.progress)):
            self.epoch = counter.current = epochs[self.progress.epochs_done]
            if is_resuming:
                self._replay_earlier_stages()
                is_resuming = False
            self._report_status(self.epoch)
            plan = self.train_loader.begin(self.epoch)
            if self.saver:
                self.saver.record_plan(plan)
            self._train()
            self._validate()
            self._after_validation()
        self._report_status(self.progress.last_epoch)
        logger.info("Training is over: %s.", reason)

    def _train(self) -> None:
        progress, loader, epoch = self.progress, self.train_loader, self.epoch
        if progress.stage is Stage.VALID:
            return
        if not (total := loader.count(epoch)):
            raise InputError("The training set is smaller than one batch, and drop_last drops it.")
        due = self._start(Stage.TRAIN)
        if progress.micro_batch_seconds is None and not self._has_stepped:
            progress.micro_batch_seconds = find_fit(self.steps, loader, self._epochs)
        with self.stages.bar(Stage.TRAIN, epoch, progress.train_batch, total) as bar:
            for step in () if due.validate else self.steps.train(loader, epoch, bar, self.triggers):
                if self.saver and not self._has_stepped:
                    self.saver.check_state()  # Optimizers have made their state only now.
                self._has_stepped = True
                self.after_step()
                if self._do_what_is_due(step).validate:
                    break
            self.steps.end_training(loader)
            progress.ends_epoch = progress.train_batch >= total
            if progress.ends_epoch:
                progress.train_batch, progress.left_out = 0, (0, 0)
            self._end(Stage.TRAIN, bar)
        if self.valid_loaders:
            self.requests.agree("the end of training")
            self._do_what_is_due()

    def _validate(self) -> None:
        progress = self.progress
        for split, loader in list(self.valid_loaders.items())[progress.valid_set :]:
            self._start(Stage.VALID, split)
            with self.stages.bar(Stage.VALID, self.epoch, progress.batch, loader.count(0)) as bar:
                for done in self.steps.evaluate(loader, Stage.VALID, progress.batch, bar):
                    progress.valid_batch = done
                    self._do_what_is_due()
                self._end(Stage.VALID, bar)

    def _after_validation(self) -> None:
        """An epoch whose batches aren't all done stays open, and training goes on within it."""
        progress, ends_epoch = self.progress, self.progress.ends_epoch
        scores = scores_of((progress.validations if self.valid_loaders else progress.history)[-1])
        if ends_epoch or self.triggers.is_at_validation_interval(progress):
            self.schedules.after_validation(scores, ends_epoch)
        progress.epochs_done += ends_epoch
        progress.move_to(Stage.TRAIN)
        self.requests.agree("the end of an epoch")
        for key, _ in self.triggers.ranking().goals if len(progress.validations) == 1 else ():
            if key not in scores:
                text = "Checkpoints are ranked by '%s', but on_stage_end returned no such score.%s"
                logger.warning(text, key, did_you_mean(key, scores), extra=ON_ALL_RANKS)
        self._do_what_is_due(scores=scores)

    def _start(self, stage: Stage, split: str | None = None) -> Due:
        if self.progress.begun:
            self._replay_starts((stage, split))
        else:
            self.stages.start(stage, self.epoch, split, self.progress.batch)
        if self.saver:
            self.saver.after_stage_start()
        self.steps.prepare()
        self.progress.begun = True
        self.requests.agree("the start of a stage")
        return self._do_what_is_due()

    def _replay_earlier_stages(self) -> None:
        """The hooks of a resumed epoch may use the metrics that its earlier stages made."""
        progress = self.progress
        if progress.stage is Stage.VALID or (progress.train_batch and not progress.begun):
            done = list(self.valid_loaders)[: progress.valid_set]
            self._replay_starts((Stage.TRAIN, None), *((Stage.VALID, split) for split in done))

    def _replay_starts(self, *stages: tuple[Stage, str | None]) -> None:
        """Have the hook make its metrics again, refill them, and undo whatever else it did."""
        assert self.resuming
        for stage, split in stages:
            self.stages.start(stage, self.epoch, split)
        self.requests.withdraw()
        self.resuming.load()
        self.steps.go_on_from(self.progress.batch)

    def _end(self, stage: Stage, bar: ProgressBar) -> None:
        place = {"epoch": self.epoch, "optimizer_step": self.progress.optimizer_step}
        self.progress.history.append(self.stages.end(stage, self.epoch, bar, place))
        if self.progress.valid_set:
            self.requests.drop_scores()  # They would compete with those of the first set.
        self.progress.move_to(Stage.VALID, self.progress.valid_set + (stage is Stage.VALID))
        if self.saver:
            self.saver.check_state()

    def _do_what_is_due(self, step: Step | None = None, scores: Record | None = None) -> Due:
        """Log, save and exit as the triggers say. A validation's `scores` are always saved."""
        agreed, progress, saver = self.requests.agreed, self.progress, self.saver
        if agreed.stop:
            progress.stop_requested_under = self.triggers.epochs
        batches = self.train_loader.count(self.epoch)
        if step and step.nonfinite_on_device is not None:
            if_updated = replace(progress, optimizer_step=step.number)
            if any(self.triggers.due(if_updated, batches, agreed, updated=True)):
                self.steps.finish_step()
        due = self.triggers.due(progress, batches, agreed, updated=bool(step and step.updated))
        if due.save or agreed.flush_by_clock:
            self.steps.flush()
        if saver and (due.save or scores):
            self.journal.sync()
            if self.steps.compiler:
                self.steps.compiler.store()
            ended = scores is not None and progress.ends_epoch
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
            self.saver.finish()
            cause = f"{reason}, and saved {self.progress}.{self.saver.advice_on_resuming}"
        self._report_status(self.epoch, stage=self.progress.stage.value, step=self.progress.batch)
        ending.expected = JobVerdict("preempted", cause)
        raise SystemExit(EXIT_CODES["preempted"])

    def _report_status(self, epoch: int, **status: Any) -> None:
        goal = self.triggers.goal(self.progress)
        if best := self.progress.best(goal):
            last = best[-1]  # Of equals, as among checkpoints.
            place = {key: last[key] for key in ("epoch", "optimizer_step")}
            status["best"] = {"key": goal.key, "value": last[goal.key], **place}
        self.journal.update_status(
            epoch=epoch,
            epochs=None if self.triggers.epochs == ENDLESS else self.triggers.epochs,
            optimizer_step=self.progress.optimizer_step,
            optimizer_steps=self.triggers.step_limit,
            **status,
        )
