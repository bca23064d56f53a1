"""One call of `fit`: its epochs, its steps, and what falls due between them."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NoReturn

from motet.core.agreement import comparable_settings
from motet.core.checkpoint.catalog import Goal, Ranking
from motet.core.checkpoint.pretrainer import transfer_weights
from motet.core.data.loader import Loader
from motet.core.optim.optimizers import Schedules
from motet.core.runs.folder import RunFolder
from motet.core.runs.journal import Meter
from motet.core.runs.records import Record, scores_of
from motet.core.training import narration
from motet.core.training.attributes import Dials, HookAttributes
from motet.core.training.engine import Engine
from motet.core.training.holdings import short_name
from motet.core.training.position import EpochCounter, Stage
from motet.core.training.profiling import profiling
from motet.core.training.replicas import Replicas
from motet.core.training.resuming import Resuming
from motet.core.training.setup import Setup
from motet.core.training.steps import Steps
from motet.utils.ending import EXIT_CODES, JobVerdict, ending
from motet.utils.errors import InputError, did_you_mean
from motet.utils.logs import ON_ALL_RANKS
from motet.utils.signals import signals

logger = logging.getLogger(__name__)
Epochs = EpochCounter | int | Iterable[int]


class Fitting(ExitStack):
    def __init__(self, engine: Engine, epochs: Epochs) -> None:
        super().__init__()
        self.engine, self.brain, self.job = engine, engine.brain, engine.job
        self.options, self.progress, self.keeper = engine.options, engine.progress, engine.keeper
        if isinstance(epochs, int | EpochCounter):
            self.counter = EpochCounter(epochs) if isinstance(epochs, int) else epochs
            self.epochs = list(range(1, self.counter.limit + 1))
        else:
            self.counter, self.epochs = EpochCounter(0), list(epochs)
        if self.options.debug:
            del self.epochs[self.options.debug_epochs :]
        self.first_epoch = self.epochs[0] if self.epochs else 1
        self.progress.begin_fit(epochs_done=self.counter.current)
        self.valid_loader: Loader | None = None
        self._resuming: Resuming | None = None
        self._step_at_last_save = 0
        self._has_stepped = False
        self._after_step = lambda: None

    def load(self, stage: Stage, dataset: Any, settings: Mapping[str, Any] | None) -> None:
        loader = self.enter_context(closing(self.engine.loader(dataset, settings, stage)))
        if stage is Stage.TRAIN:
            self.train_loader, self.updates_an_epoch = loader, loader.count(self.first_epoch)
        else:
            self.valid_loader = loader

    def begin(self) -> None:
        """Call `on_fit_start`, and then take up the run where its newest checkpoint left it."""
        engine, keeper = self.engine, self.keeper
        if self.options.early_stopping_patience and not self.valid_loader:
            raise InputError("early_stopping_patience needs a validation set.")
        self.enter_context(signals.deferred())
        self.callback(engine.updater.manage, {})
        if keeper:
            self.enter_context(keeper.training())
            if checkpoint := keeper.manager.find_resume_point():
                self._resuming = Resuming(keeper, checkpoint)
        if self.options.init_from and not self._resuming:
            transfer_weights(self.brain.modules, self.options.init_from)
        self._call_on_fit_start()
        narration.introduce(engine, self.train_loader, self.updates_an_epoch)
        if keeper:
            keeper.note_new_objects()
            self._describe_run(keeper.setup)
        if self._resuming:
            self._resume(self._resuming)
        if RunFolder.active:
            RunFolder.active.accept_settings()
        self._step_at_last_save = self.progress.optimizer_step
        self.enter_context(engine.journal.open(self.progress.history))
        if self.options.profile and self.job.rank == 0:
            folder = engine.journal.folder or Path()
            self._after_step = self.enter_context(profiling(folder, engine.device))
        engine.has_trained = True

    def remaining_epochs(self) -> Iterator[int]:
        while not (reason := self._reason_to_end()):
            epoch = self.counter.current = self.epochs[self.progress.epochs_done]
            self._report_status(epoch)
            yield epoch
        self._report_status(self.progress.last_epoch)
        logger.info("Training is over: %s.", reason)

    def train(self, epoch: int) -> None:
        engine, progress = self.engine, self.progress
        if self._resuming and progress.stage != Stage.TRAIN.value:
            # The validation's hooks may read metrics that this one makes.
            self._resuming.replay_stage_start(Stage.TRAIN, epoch)
            return
        total, steps = self.train_loader.count(epoch), Steps(engine, self.train_loader, epoch)
        if not total:
            raise InputError("The training set is smaller than one batch, and drop_last drops it.")
        self._start(Stage.TRAIN, epoch)
        with engine.metering(Stage.TRAIN, epoch, progress.batch, total) as meter:
            for _ in () if self._must_stop() else steps.run(meter):
                if self.keeper and not self._has_stepped:
                    self.keeper.check_state()  # Optimizers have made their state only now.
                self._has_stepped = True
                self._after_step()
                self._attend(epoch, before_save=steps.flush_losses)
                if self._must_stop():
                    break
            steps.flush_losses()
            engine.replicas.check_equal()
            progress.cut_at = progress.batch if progress.batch < total else 0
            self._end(Stage.TRAIN, epoch, meter)
        if self.valid_loader:
            engine.requests.meet("the end of training")
            self._attend(epoch)

    def validate(self, epoch: int) -> None:
        engine, progress, loader = self.engine, self.progress, self.valid_loader
        if loader is None:
            return
        self._start(Stage.VALID, epoch)
        with engine.metering(Stage.VALID, epoch, progress.batch, loader.count(0)) as meter:
            for done in engine.evaluation_steps(loader, Stage.VALID, progress.batch, meter):
                progress.batch = done
                self._attend(epoch)
            self._end(Stage.VALID, epoch, meter)

    def end_epoch(self, epoch: int) -> None:
        """An epoch that a stop has cut short stays open, so that a higher limit goes on with it."""
        progress, scores = self.progress, scores_of(self.progress.history[-1])
        if not progress.cut_at:
            self.schedules.after_epoch(scores, self._goal)
            progress.epochs_done += 1
        progress.move_to(Stage.TRAIN, progress.cut_at)
        agreed = self.engine.requests.meet("the end of an epoch")
        if epoch == self.first_epoch and self.valid_loader:
            self._check_goals({*scores, *(key for save in agreed.saves for key in save.meta)})
        self._attend(epoch, scores)

    def _call_on_fit_start(self) -> None:
        engine, brain = self.engine, self.brain
        brain.optimizers_dict, brain.schedulers = {}, {}
        engine.call_hook(brain.on_fit_start)
        if not engine.holdings().optimizers:  # An on_fit_start that didn't call super's.
            brain.init_optimizers()
        self._make_schedules()
        engine.own_state.setdefault("attributes", HookAttributes(brain))
        engine.own_state["dials"] = Dials(brain)
        engine.replicas = Replicas(self.job, engine.holdings().modules)
        engine.replicas.make_equal()

    def _make_schedules(self) -> None:
        brain, optimizers = self.brain, self.engine.holdings().optimizers
        steps = self.updates_an_epoch * len(self.epochs)
        self.schedules = Schedules(
            {short_name(name): value for name, value in optimizers.items()},
            brain.scheduler_class,
            brain.scheduler_interval,
            int(min(steps, self.options.optimizer_step_limit or math.inf)),
            len(self.epochs),
        )
        brain.schedulers.update(self.schedules.schedulers)
        self.engine.updater.after_update = self.schedules.after_update

    def _describe_run(self, setup: Setup) -> None:
        recipe = getattr(self.brain.hparams, "recipe", None)
        loaders = {"training": self.train_loader, "validation": self.valid_loader}
        setup.settings = comparable_settings(getattr(recipe, "settings", {}), None)
        setup.data = {split: loader.identity for split, loader in loaders.items() if loader}
        setup.batching = {split: loader.batching for split, loader in loaders.items() if loader}
        setup.schedule_steps_an_epoch = 1 if self.schedules.by_epoch else self.updates_an_epoch
        setup.fingerprints = self.engine.holdings().fingerprints

    def _resume(self, resuming: Resuming) -> None:
        resuming.make_missing_objects(self.first_epoch)
        resuming.check_changes(has_training_left=not self._reason_to_end())
        resuming.load()
        place = narration.place_text(self.progress)
        logger.info("Resuming from %s, %s.", resuming.stored.folder.name, place)
        if self.options.init_from:
            logger.info("--init_from counts only at the start of a run, and this one is under way.")

    def _start(self, stage: Stage, epoch: int) -> None:
        engine = self.engine
        if self._resuming and self.progress.begun:
            self._resuming.replay_stage_start(stage, epoch)
        else:
            engine.start_stage(stage, epoch)
        if self.keeper:
            self.keeper.after_stage_start()
        holdings = engine.holdings()
        holdings.check_optimizers()
        engine.updater.manage(holdings.optimizers)
        engine.replicas = Replicas(self.job, holdings.modules)
        self.progress.begun = True
        engine.requests.meet("the start of a stage")
        self._attend(epoch)

    def _end(self, stage: Stage, epoch: int, meter: Meter) -> None:
        place = {"epoch": epoch, "optimizer_step": self.progress.optimizer_step}
        self.progress.history.append(self.engine.end_stage(stage, epoch, meter, place))
        self.progress.move_to(Stage.VALID)
        if self.keeper:
            self.keeper.check_state()

    def _attend(
        self,
        epoch: int,
        scores: Record | None = None,
        before_save: Callable[[], None] = lambda: None,
    ) -> None:
        """Do what the ranks have just agreed on. `scores` come with the end of an epoch."""
        agreed, progress, keeper = self.engine.requests.agreed, self.progress, self.keeper
        if agreed.stop:
            progress.stop_requested_under = len(self.epochs)
        interval, step = self.options.ckpt_interval_steps, progress.optimizer_step
        by_steps = interval and step % interval == 0 and step != self._step_at_last_save
        if keeper and (scores or by_steps or agreed.save_is_due or agreed.saves or agreed.leave):
            before_save()
            ended = scores is not None and not progress.cut_at
            meta = {"epoch": epoch, "optimizer_step": step, "end_of_epoch": ended, **(scores or {})}
            keeper.save(meta, agreed.saves)
            self._step_at_last_save = step
        elif keeper and not agreed.is_writing:
            keeper.commit()
        if agreed.leave:
            self._leave(epoch, agreed.leave)

    def _leave(self, epoch: int, reason: str) -> NoReturn:
        if self.keeper:
            self.keeper.commit()
        self._report_status(epoch, stage=self.progress.stage, step=self.progress.batch)
        ending.expected = JobVerdict("preempted", narration.farewell(self.engine, reason))
        raise SystemExit(EXIT_CODES["preempted"])

    def _must_stop(self) -> str | None:
        limit = self.options.optimizer_step_limit
        if self.progress.stop_requested_under == len(self.epochs):
            return "request_stop() was called"
        if limit and self.progress.optimizer_step >= limit:
            return f"optimizer_step_limit ({limit}) is reached"
        return None

    def _reason_to_end(self) -> str | None:
        progress, patience = self.progress, self.options.early_stopping_patience
        if progress.epochs_done >= len(self.epochs):
            return f"all {len(self.epochs)} epochs are done"
        if not progress.is_between_epochs:
            return None  # A stage that has begun is seen to its end, and so is its epoch.
        if patience and (best := progress.best(self._goal)):
            since = best[0]["epoch"]
            if progress.last_epoch - since >= patience:
                return f"{self._goal.key} has not improved since epoch {since}"
        return self._must_stop()

    @property
    def _ranking(self) -> Ranking:
        return self.keeper.manager.ranking if self.keeper else Ranking()

    @property
    def _goal(self) -> Goal:
        """What early stopping and ReduceLROnPlateau watch."""
        return self._ranking.goals_in(self.progress.validations)[0]

    def _check_goals(self, known: set[str]) -> None:
        for key, _ in self._ranking.goals:
            if key not in known:
                logger.warning(
                    "Checkpoints are ranked by '%s', but on_stage_end returned no such score.%s",
                    key,
                    did_you_mean(key, known),
                    extra=ON_ALL_RANKS,
                )

    def _report_status(self, epoch: int, **status: Any) -> None:
        key = self._goal.key
        if best := self.progress.best(self._goal):
            # The last of equals, as among checkpoints.
            status["best"] = {"key": key, "value": best[-1][key], "epoch": best[-1]["epoch"]}
        self.engine.journal.update_status(
            epoch=epoch,
            epochs=len(self.epochs),
            optimizer_step=self.progress.optimizer_step,
            **status,
        )
