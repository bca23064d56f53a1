"""Builds the parts that train and evaluate a Brain, and starts its `fit` and `evaluate`."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from motet.core.agreement import require_same
from motet.core.checkpoint.catalog import Goal
from motet.core.data.loader import Loader
from motet.core.data.preflight import check_loadable
from motet.core.optim.schedules import Schedules
from motet.core.runs.journal import Journal
from motet.core.runs.records import Record
from motet.core.runtime import Runtime
from motet.core.training.hooks import Hooks
from motet.core.training.loop.fitting import FitLoop
from motet.core.training.loop.micro_batches import MicroBatches
from motet.core.training.loop.profiling import profiling
from motet.core.training.loop.stages import Stages
from motet.core.training.loop.steps import Steps
from motet.core.training.loop.triggers import Triggers
from motet.core.training.loop.update_log import UpdateLog
from motet.core.training.position import ENDLESS, EpochCounter, Progress, Stage
from motet.core.training.state.resuming import Resuming
from motet.core.training.state.run_state import RunState
from motet.core.training.state.saver import CheckpointSaver
from motet.core.training.state.weights import init_from, load_best
from motet.core.training.step.compiling import Compiler
from motet.core.training.step.parallelism import Parallelism
from motet.core.training.step.replicated import Replicated
from motet.core.training.step.requests import Requests
from motet.core.training.step.sharded import Sharded, is_sharding
from motet.core.training.step.updater import Updater
from motet.utils.distributed.sharded_weight import is_held_here
from motet.utils.ending import JobVerdict, ending
from motet.utils.errors import InputError
from motet.utils.signals import signals

logger = logging.getLogger(__name__)
Data = tuple[Any, Mapping[str, Any] | None]  # A dataset and its loader's settings.
Sets = Mapping[str | None, Data]  # By name. A lone set needs none.


def parallelism_for(runtime: Runtime) -> Parallelism:
    if is_sharding(runtime.job, runtime.options):
        return Sharded(runtime)
    return (Replicated if runtime.job.size > 1 else Parallelism)(runtime.job)


class Trainer:
    """Owns the parts. Each is given those that it uses, and none knows the Trainer."""

    def __init__(self, brain: Hooks, runtime: Runtime, parallelism: Parallelism) -> None:
        self.brain, self.runtime, self.parallelism = brain, runtime, parallelism
        self.job, self.options, self.device, _ = runtime
        if (decay := self.options.ema_decay) and decay >= 1:
            raise InputError(f"ema_decay must be under 1, such as 0.999, not {decay}.")
        self.has_trained = self.is_busy = False
        self.after_resume: Callable[[], None] = lambda: None  # Called once a checkpoint is loaded.
        self.progress, self.requests = Progress(), Requests(runtime)
        self.updater = Updater(runtime, self.parallelism, self.requests, self.progress)
        self.state = state = RunState(brain, self.progress, self.updater.loss_scale, decay)
        self.journal = Journal(runtime, vars(brain.hparams))
        self.saver: CheckpointSaver | None = None
        if state.manager:
            self.saver = CheckpointSaver(runtime, state, self.parallelism, self.requests)
        self.stages = Stages(runtime, brain, state, self.journal, self.requests, self.saver)
        self.micro_batches, log = MicroBatches(runtime, brain), UpdateLog(runtime, self.journal)
        is_writer = self.job.place.local_rank == 0
        compiler = Compiler(self.journal.folder, is_writer) if self.options.compile else None
        parts = self.parallelism, self.updater, self.requests, log, self.micro_batches
        self.steps = Steps(runtime, brain, state, *parts, compiler)

    def fit(
        self,
        epochs: Sequence[int],
        counter: EpochCounter,
        train: Data,
        valid: Sets,
        bar: bool | None,
    ) -> None:
        with self._running("fit", bar), ExitStack() as stack:
            self.progress.begin_fit(epochs_done=counter.current)
            loader = stack.enter_context(self._loader(Stage.TRAIN, train))
            valids = self._validation_loaders(valid, stack)
            stack.enter_context(signals.deferred())
            stack.callback(self.updater.use, {})
            resuming = stack.enter_context(self.saver.training()) if self.saver else None
            triggers = Triggers(self.options, len(epochs), self.state.ranking)
            schedules = self._start_or_resume(epochs, loader, valids, triggers, resuming)
            history, step = self.progress.history, self.progress.optimizer_step
            stack.enter_context(self.journal.open(history, step))
            after_step = stack.enter_context(profiling(self.journal.folder, self.runtime))
            self.has_trained = True
            parts = self.progress, self.stages, self.steps, self.requests, self.saver, self.journal
            loop = FitLoop(*parts, loader, valids, triggers, schedules, resuming, after_step)
            loop.run(epochs, counter)

    def evaluate(
        self, sets: Sets, goal: Goal | None, average: int, bar: bool | None
    ) -> dict[str | None, tuple[Record, float]]:
        """Returns each set's record and loss."""
        with self._running("evaluate", bar), ExitStack() as stack:
            parts = self.runtime, self.state, self.parallelism
            place = load_best(*parts, goal, average, self.has_trained)
            self._equalize_model()
            keys = [goal.key if goal and goal.sign == sign else None for sign in (-1, 1)]
            self.stages.call(self.brain.on_evaluate_start, *keys)
            loaders = {n: stack.enter_context(self._loader(Stage.TEST, sets[n])) for n in sets}
            stack.enter_context(self.journal.open(None))
            return {split: self._test(loader, split, place) for split, loader in loaders.items()}

    def _test(self, loader: Loader, split: str | None, place: Record) -> tuple[Record, float]:
        self.stages.start(Stage.TEST, None, split)
        with closing(loader), self.stages.bar(Stage.TEST, None, 0, loader.count(0)) as bar:
            for _ in self.steps.evaluate(loader, Stage.TEST, 0, bar):
                pass
            return self.stages.end(Stage.TEST, None, bar, place), self.state.stage_loss.summarize()

    def _validation_loaders(self, sets: Sets, stack: ExitStack) -> dict[str | None, Loader]:
        for option in ("early_stopping_patience", "valid_interval_steps"):
            if getattr(self.options, option) and not sets:
                raise InputError(f"{option} needs a validation set.")
        loaders = {
            name: stack.enter_context(self._loader(Stage.VALID, sets[name])) for name in sets
        }
        for name, loader in loaders.items():
            title = f"validation set {name or ''}".strip()
            check_loadable(loader.dataset, title, self.runtime, loads_here=not loader.num_workers)
        return loaders

    def _start_or_resume(
        self,
        epochs: Sequence[int],
        loader: Loader,
        valids: dict[str | None, Loader],
        triggers: Triggers,
        resuming: Resuming | None,
    ) -> Schedules:
        """Call `on_fit_start`, and then take up the run where its newest checkpoint left it."""
        progress, first_epoch = self.progress, epochs[0] if epochs else 1
        if self.options.init_from and not resuming:
            init_from(self.runtime, self.state)
        updates = loader.full_count(first_epoch)
        schedules = self._call_on_fit_start(len(epochs), loader.total_steps(epochs), updates)
        self._introduce(loader, updates)
        if self.saver:
            self.saver.record_run(loader, valids, 1 if schedules.by_epoch else updates)
            if progress.train_batch and progress.epochs_done < len(epochs):
                self.saver.record_plan(loader.begin(epochs[progress.epochs_done]))
        if resuming:
            self._resume(resuming, first_epoch, not triggers.reason_to_end(progress))
        return schedules

    def _call_on_fit_start(self, epochs: int, steps: int, updates_an_epoch: int) -> Schedules:
        brain, state = self.brain, self.state
        brain.optimizers_dict, brain.schedulers = {}, {}
        self.stages.call(brain.on_fit_start)
        if not state.found.optimizers:  # An on_fit_start that didn't call super's.
            self.stages.call(brain.init_optimizers)
        epochs = -(-steps // max(updates_an_epoch, 1)) if epochs == ENDLESS else epochs
        kinds, interval = brain.scheduler_class, brain.scheduler_interval
        schedules = Schedules(state.found.optimizers, kinds, interval, steps, epochs, state.ranking)
        if (
            (limit := self.options.optimizer_step_limit)
            and steps < limit
            and not self.options.debug
        ):
            text = "The epochs end after %d updates. For all %d, make their number inf."
            logger.info(text, steps, limit)
        brain.schedulers.update(schedules.schedulers)
        self.updater.after_update = schedules.after_update
        state.watch_attributes()
        self._equalize_model()
        return schedules

    def _resume(self, resuming: Resuming, first_epoch: int, has_training_left: bool) -> None:
        if self.saver and resuming.lacks_objects():
            # Whatever has state existed by the first step, so the run's first hook has made it.
            self.stages.start(Stage.TRAIN, first_epoch)
            self.requests.withdraw()
            self.saver.record_objects()
        resuming.check_changes(has_training_left)
        resuming.load()
        self.after_resume()
        logger.info("Resuming from %s, %s.", resuming.name, self.progress)
        if self.options.init_from:
            logger.info("--init_from counts only at the start of a run, and this one is under way.")

    def _equalize_model(self) -> None:
        self.parallelism.prepare(self.state.found.modules)
        self.parallelism.make_equal()

    def _introduce(self, loader: Loader, updates_an_epoch: int) -> None:
        job, weights = self.job, list(self.brain.modules.parameters())
        sizes = sum(p.numel() for p in weights), sum(p.numel() for p in weights if p.requires_grad)
        nodes = len({place.node for place in job.places})
        ranks = f"{job.size} ranks on {nodes} node{'s' * (nodes > 1)}" if job.size > 1 else "1 rank"
        model = f"{sizes[0]:,} parameters, {sizes[1]:,} of them trainable"
        if (held := sum(p.numel() for p in weights if is_held_here(p))) < sizes[0]:
            model += f", sharded so that rank 0 holds {held:,}"
        where = f"on {self.device} in {self.options.precision}; {ranks}"
        logger.info("%s: %s, %s.", type(self.brain).__name__, model, where)
        text = "The job's batch is %s, so each rank's share is %s; %d updates an epoch."
        logger.info(text, loader.batch_text(1), loader.batch_text(job.size), updates_an_epoch)
        if decay := self.options.ema_decay:
            logger.info("Validation and tests use the weights' moving average (decay %g).", decay)

    def _loader(self, stage: Stage, data: Data) -> closing[Loader]:
        loader = Loader(*data, stage is Stage.TRAIN, self.runtime)
        require_same(self.job, f"{stage.value} data", {**loader.identity, **loader.batching})
        return closing(loader)

    @contextmanager
    def _running(self, call: str, progressbar: bool | None) -> Iterator[None]:
        if self.is_busy:
            raise InputError(f"{call} can't be called from a hook. Call it after fit has returned.")
        self.job.agree(call)
        self.state.forget_found()
        require_same(self.job, "tokenizers or labels", self.state.found.fingerprints)
        self.stages.show_bar = not self.options.noprogressbar and progressbar is not False
        self.is_busy, ending.expected = True, JobVerdict("finished")
        try:
            yield
        except SystemExit as exit:
            if exit.code and ending.expected.state == "finished":
                cause = f"sys.exit({exit.code!r}) was called in {call}."
                ending.expected = JobVerdict("failed", cause)
            raise
        finally:
            self.is_busy = False
