"""One call of `fit`: its epochs, its steps, and what falls due between them."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NoReturn

from motet.core.agreement import comparable_settings
from motet.core.checkpoint.catalog import Ranking
from motet.core.checkpoint.pretrainer import load_weights
from motet.core.records import Record, scores_of
from motet.core.training.engine import Engine
from motet.core.training.holdings import HookAttributes
from motet.core.training.loader import Loader
from motet.core.training.optimizers import Schedules
from motet.core.training.profiling import profiling
from motet.core.training.progress import EpochCounter, Progress, Stage
from motet.core.training.replicas import Replicas
from motet.core.training.steps import Steps
from motet.utils.ending import EXIT_CODES, Verdict, ending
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
            self.epochs, done = list(range(1, self.counter.limit + 1)), self.counter.current
        else:
            self.counter, self.epochs, done = EpochCounter(0), list(epochs), 0
        if self.options.debug:
            del self.epochs[self.options.debug_epochs :]
        carried = {"optimizer_step": self.progress.optimizer_step, "history": self.progress.history}
        self.progress.load_state_dict(vars(Progress(epochs_done=done, **carried)))  # type: ignore[arg-type]
        self.valid_loader: Loader | None = None
        self._step_at_last_save = 0
        self._is_first_stage = True
        self._after_step = lambda: None

    def load(self, stage: Stage, dataset: Any, settings: Mapping[str, Any] | None) -> None:
        loader = self.enter_context(closing(self.engine.loader(dataset, settings, stage)))
        if stage is Stage.TRAIN:
            self.train_loader = loader
        else:
            self.valid_loader = loader

    def begin(self) -> None:
        """Call `on_fit_start`, and then take up the run where its newest checkpoint left it."""
        engine, brain, keeper = self.engine, self.brain, self.keeper
        if self.options.early_stopping_patience and not self.valid_loader:
            raise InputError("early_stopping_patience needs a validation set.")
        self.enter_context(signals.deferred())
        self.callback(engine.updater.manage, {})
        checkpoint = None
        if keeper:
            self.enter_context(keeper.training())
            checkpoint = keeper.find_place()
        if self.options.init_from and not checkpoint:
            load_weights(brain.modules, self.options.init_from)
        brain.optimizers_dict, brain.schedulers = {}, {}
        engine.call_hook(brain.on_fit_start)
        self._prepare_optimizers()
        engine.own_state.setdefault("attributes", HookAttributes(brain))
        engine.replicas = Replicas(self.job, engine.holdings().modules)
        engine.replicas.make_equal()
        if keeper:
            self._describe_setup()
            keeper.resume(has_training_left=not self._reason_to_end())
        self._step_at_last_save = self.progress.optimizer_step
        self._introduce()
        if checkpoint:
            logger.info("Resuming from %s, %s.", checkpoint.path.name, self._place_text())
        self.enter_context(engine.journal.open(self.progress.history))
        if self.options.profile and self.job.rank == 0:
            self._after_step = self.enter_context(
                profiling(engine.journal.folder or Path(), engine.device)
            )
        engine.has_trained = True

    def remaining_epochs(self) -> Iterator[int]:
        while not (reason := self._reason_to_end()):
            epoch = self.counter.current = self.epochs[self.progress.epochs_done]
            self._report_status(epoch)
            yield epoch
        logger.info("Training is over: %s.", reason)

    def train(self, epoch: int) -> None:
        engine, progress = self.engine, self.progress
        if progress.stage != Stage.TRAIN.value:
            # The validation's hooks may read metrics that this one makes.
            self._replay_start(Stage.TRAIN, epoch)
            return
        total, steps = self.train_loader.count(epoch), Steps(engine, self.train_loader, epoch)
        if not total:
            raise InputError("The training set is smaller than one batch, and drop_last drops it.")
        self._start(Stage.TRAIN, epoch)
        with engine.metering(Stage.TRAIN, epoch, progress.batch, total) as meter:
            for _ in () if self._must_stop() else steps.run(meter):
                if self.keeper and self._is_first_stage:
                    self.keeper.check_state()  # Optimizers have made their state only now.
                self._is_first_stage = False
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
        self.engine.requests.meet("the end of an epoch")
        self._attend(epoch, scores)
        self._report_status(epoch)
        if len(progress.history) <= 2 and self._goal[0] not in scores and self.valid_loader:
            logger.warning(
                "Checkpoints are ranked by '%s', but on_stage_end returned no such score.%s",
                self._goal[0],
                did_you_mean(self._goal[0], scores),
                extra=ON_ALL_RANKS,
            )

    def _start(self, stage: Stage, epoch: int) -> None:
        engine, was_begun = self.engine, self.progress.begun
        if was_begun:
            self._replay_start(stage, epoch)
        else:
            engine.start_stage(stage, epoch)
            if self.keeper:
                self.keeper.after_stage_start(is_replay=False)
        if self.keeper:
            self.keeper.before_first_step()
        holdings = engine.holdings()
        holdings.check_optimizers()
        engine.updater.manage(holdings.optimizers)
        engine.replicas = Replicas(self.job, holdings.modules)
        self.progress.begun = True
        engine.requests.meet("the start of a stage")
        self._attend(epoch)

    def _replay_start(self, stage: Stage, epoch: int) -> None:
        assert self.keeper
        self.engine.start_stage(stage, epoch)
        self.engine.requests.saves, self.engine.requests.stop = [], False
        self.keeper.after_stage_start(is_replay=True)

    def _end(self, stage: Stage, epoch: int, meter: Any) -> None:
        place = {"epoch": epoch, "optimizer_step": self.progress.optimizer_step}
        self.progress.history.append(self.engine.end_stage(stage, epoch, meter, place))
        self.progress.move_to(Stage.VALID)
        if self.keeper:
            self.keeper.check_state()

    def _attend(self, epoch: int, scores: Record | None = None, before_save: Any = None) -> None:
        """Do what the ranks have just agreed on. `scores` come with the end of an epoch."""
        agreed, progress, keeper = self.engine.requests.agreed, self.progress, self.keeper
        if agreed.stop:
            progress.stop_requested_under = len(self.epochs)
        interval, step = self.options.ckpt_interval_steps, progress.optimizer_step
        by_steps = interval and step % interval == 0 and step != self._step_at_last_save
        if keeper and (scores or by_steps or agreed.save_is_due or agreed.saves or agreed.leave):
            if before_save:
                before_save()
            ended = scores is not None and not progress.cut_at
            meta = {"epoch": epoch, "optimizer_step": step, "end_of_epoch": ended, **(scores or {})}
            keeper.save(meta, agreed.saves)
            self._step_at_last_save = step
        elif keeper and not agreed.is_writing:
            keeper.commit()
        if agreed.leave:
            self._leave(agreed.leave)

    def _leave(self, reason: str) -> NoReturn:
        cause = f"{reason}. There is no checkpointer, so nothing was saved."
        if self.keeper:
            self.keeper.commit()
            cause = f"{reason}, and saved {self._place_text()}. Run the same command to go on."
        self.engine.journal.update_status(
            step=self.progress.batch, optimizer_step=self.progress.optimizer_step
        )
        ending.expected = Verdict("preempted", cause)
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
        if progress.begun or progress.stage != Stage.TRAIN.value:
            return None  # A stage that has begun is seen to its end, and so is its epoch.
        best = self._best()
        if patience and best and progress.history[-1]["epoch"] - best["epoch"] >= patience:
            return f"{self._goal[0]} has not improved since epoch {best['epoch']}"
        return self._must_stop()

    @property
    def _goal(self) -> tuple[str, int]:
        return (self.keeper.checkpointer.ranking if self.keeper else Ranking()).goals_or_loss[0]

    def _best(self) -> Record | None:
        key, sign = self._goal
        return min(self.progress.scores(key), key=lambda record: sign * record[key], default=None)

    def _prepare_optimizers(self) -> None:
        brain = self.brain
        if not self.engine.holdings().optimizers:  # An on_fit_start that didn't call super's.
            brain.init_optimizers()
        optimizers = self.engine.holdings().optimizers
        steps = self.train_loader.count(self.epochs[0]) * len(self.epochs) if self.epochs else 0
        self.schedules = Schedules(
            {name.partition(".")[2] or name: value for name, value in optimizers.items()},
            brain.scheduler_class,
            brain.scheduler_interval,
            int(min(steps, self.options.optimizer_step_limit or math.inf)),
            len(self.epochs),
        )
        brain.schedulers.update(self.schedules.schedulers)
        self.engine.updater.after_update = self.schedules.after_update

    def _describe_setup(self) -> None:
        assert self.keeper
        setup, recipe = self.keeper.setup, getattr(self.brain.hparams, "recipe", None)
        setup.settings = comparable_settings(getattr(recipe, "settings", {}), None)
        setup.data = {"training": self.train_loader.identity}
        setup.batching = self.train_loader.batching
        if self.valid_loader:
            setup.data["validation"] = self.valid_loader.identity
            setup.batching |= {
                f"validation's {k}": v for k, v in self.valid_loader.batching.items()
            }
        setup.fingerprints = self.engine.holdings().fingerprints

    def _introduce(self) -> None:
        loader, job, parameters = self.train_loader, self.job, list(self.brain.modules.parameters())
        logger.info(
            "%s: %s parameters, %s of them trainable, on %s in %s; %s.",
            type(self.brain).__name__,
            f"{sum(p.numel() for p in parameters):,}",
            f"{sum(p.numel() for p in parameters if p.requires_grad):,}",
            self.engine.device,
            self.options.precision,
            f"{job.size} ranks on {len({p.node for p in job.places})} node(s)"
            if job.size > 1
            else "1 rank",
        )
        limits = [
            (loader.batching["batch_size"], "utterances"),
            (loader.batching["batch_seconds"], "s"),
        ]

        def batch_text(ranks: int) -> str:
            return " or ".join(f"{limit / ranks:.4g} {unit}" for limit, unit in limits if limit)

        logger.info(
            "The job's batch is %s, so each rank's share is %s; %d updates an epoch.",
            batch_text(1),
            batch_text(job.size),
            loader.count(self.epochs[0] if self.epochs else 1),
        )

    def _place_text(self) -> str:
        progress = self.progress
        step = f"at optimizer step {progress.optimizer_step}"
        if not progress.begun and progress.stage == Stage.TRAIN.value and not progress.batch:
            return f"{step}, after {progress.epochs_done} epochs"
        epoch = progress.epochs_done + 1
        return f"{step}, after {progress.batch} {progress.stage} batches of epoch {epoch}"

    def _report_status(self, epoch: int) -> None:
        key, best = self._goal[0], self._best()
        self.engine.journal.update_status(
            epoch=epoch,
            epochs=len(self.epochs),
            optimizer_step=self.progress.optimizer_step,
            **({"best": {"key": key, "value": best[key], "epoch": best["epoch"]}} if best else {}),
        )
