"""The steps of a stage: each takes this rank's share of a batch through the user's hooks."""

import logging
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from motet.core.data.loader import Loader, Share
from motet.core.nn.left_out import ADVICE
from motet.core.runs.progress_bar import ProgressBar
from motet.core.runtime import Runtime
from motet.core.training.hooks import STEP_HOOKS, Hooks, need_no_sync
from motet.core.training.loop.micro_batches import MicroBatch, MicroBatches, some_ids
from motet.core.training.loop.triggers import Triggers
from motet.core.training.loop.update_log import UpdateLog
from motet.core.training.position import Stage
from motet.core.training.state.run_state import RunState
from motet.core.training.step.ahead import reason_to_wait
from motet.core.training.step.catch_up import catch_up
from motet.core.training.step.compiling import Compiler
from motet.core.training.step.parallelism import Parallelism
from motet.core.training.step.requests import Requests
from motet.core.training.step.updater import Choice, Step, Updater
from motet.utils.errors import InputError, JobError
from motet.utils.logs import ON_ALL_RANKS
from motet.utils.seeds import seed_device
from motet.utils.watchdog.stall import stall_watch

logger = logging.getLogger(__name__)
# A larger share of utterances without a loss ends the run. It is judged on a fair sample, since
# batches hold like lengths, and once early, since an epoch may take a day.
MOST_LEFT_OUT, FAIR_SAMPLE, EARLY_CHECK_BATCH = 0.3, 2000, 300


class Taken(NamedTuple):
    """A training step that the device has been given, and may still be working on."""

    step: Step
    share: Share
    micro_batches: list[MicroBatch]
    epoch: int


@dataclass
class Steps:
    """Runs training and evaluation steps. The ranks agree on their requests at the end of each."""

    runtime: Runtime
    hooks: Hooks
    state: RunState
    parallelism: Parallelism
    updater: Updater
    requests: Requests
    update_log: UpdateLog
    micro_batches: MicroBatches
    compiler: Compiler | None

    def __post_init__(self) -> None:
        self.job, self.options, self.device, self.seed = self.runtime
        # Their losses wait on the device, since fetching each would stall it.
        self._unread: list[MicroBatch] = []
        self._unfinished: Taken | None = None
        self._reason_to_wait: str | None = None
        self.updater.before_update = self.finish_step

    def prepare(self) -> None:
        """Take up the modules and optimizers as `on_stage_start` has left them."""
        found = self.state.found
        found.check_optimizers()
        self.updater.use(found.optimizers)
        self._unfinished = None
        if self.options.run_ahead:
            reason = reason_to_wait(self.options, found.optimizers.values(), self.hooks)
            if reason and reason != self._reason_to_wait:
                logger.warning("Despite --run_ahead, steps wait for the device: %s.", reason)
            self.updater.runs_ahead, self._reason_to_wait = not reason, reason
        self.parallelism.prepare(found.modules)
        if self.compiler:
            self.compiler.prepare(found.modules)

    def go_on_from(self, batches_done: int) -> None:
        self.hooks.step = batches_done

    def train(
        self, loader: Loader, epoch: int, bar: ProgressBar, triggers: Triggers
    ) -> Iterator[Step]:
        """With `--run_ahead`, a step is finished only within the next, or by `finish_step`."""
        progress, self._unread, self._triggers = self.state.progress, [], triggers
        self._last_loss: float | None = None
        self.update_log.clear()
        shares = loader.shares(epoch, progress.train_batch, progress.micro_batch_seconds)
        for share in self._load(shares, "training", bar):
            with stall_watch.limit("A training step", self.options.stall_timeout):
                step = self._train_on(loader, share, epoch)
            if step.nonfinite_on_device is None or not need_no_sync(self.hooks, "on_update_end"):
                self.finish_step()
            progress.train_batch += 1
            if progress.train_batch == EARLY_CHECK_BATCH:
                self._check_left_out(loader)
            status = {"optimizer_step": progress.optimizer_step}
            bar.advance(progress.train_batch, share.seconds, self._last_loss, **status)
            yield step

    def rehearse(self, loader: Loader, share: Share) -> None:
        """A step's forward and backward passes, without its update or any collective."""
        step = self.updater.begin_step(share.utterances, len(share.batches) + 1)
        try:
            with stall_watch.limit("A trial step", self.options.stall_timeout):
                self._fit_batches(step, loader, share, epoch=0)
        finally:
            self.updater.drop_step()
            self.requests.withdraw()

    def update(self, loss: torch.Tensor, optimizer: Choice, retain_graph: bool) -> None:
        micro = self.micro_batches.current
        if self.updater.step is None or micro is None:
            raise InputError("self.update can only be called from fit_batch, during fit.")
        weight = float(self.hooks.loss_weight(micro.batch))
        self.updater.update(loss, weight, micro.left_out.fraction, optimizer, retain_graph)

    def finish_step(self) -> None:
        """Wait for the last training step's results, and act on them. A collective."""
        taken, self._unfinished = self._unfinished, None
        if not taken:
            return
        step, share, micro_batches, epoch = taken
        with stall_watch.limit("A training step", self.options.stall_timeout):
            self.updater.count_last_update()
            self.micro_batches.finish(micro_batches)
            self._last_loss = step.loss
            for micro in micro_batches:
                micro.loss = step.loss if micro.loss is None else micro.loss
            if step.nonfinite:
                self._report_skipped(step, share, epoch)
            else:
                self._unread += micro_batches
                if step.updated:
                    self.state.progress.nonfinite_in_a_row = 0
            if step.updated:
                self._after_update(taken)

    def log_update(self, step: Step, micro_batches: list[MicroBatch], epoch: int) -> None:
        place = {"optimizer_step": self.state.progress.optimizer_step, "epoch": epoch}
        rates = {"lr": next(iter(step.rates.values()))}
        rates |= {f"lr/{name}": rate for name, rate in step.rates.items() if len(step.rates) > 1}
        terms = [("loss", micro.loss, micro.loss_weight) for micro in micro_batches]
        terms += [(*pair, micro.weight) for micro in micro_batches for pair in micro.logged]
        self.update_log.add({**place, "loss": None, **rates, "grad_norm": step.grad_norm}, terms)

    def evaluate(self, loader: Loader, stage: Stage, start: int, bar: ProgressBar) -> Iterator[int]:
        """Each rank takes one whole batch a step. Yields how many are done."""
        done, state = start, self.state
        average = state.average if stage is Stage.VALID else None  # A test has loaded it.
        evaluate_batch = torch.no_grad()(lambda _, batch: self.hooks.evaluate_batch(batch, stage))
        shares = loader.shares(0, start, state.progress.micro_batch_seconds)
        for share in self._load(shares, "evaluation", bar):
            with stall_watch.limit("An evaluation step", self.options.stall_timeout):
                with average.applied() if average else nullcontext():
                    self._unread = self.micro_batches.run(loader, share, evaluate_batch)
                    self.micro_batches.finish(self._unread)
                    if average:  # Slower ranks may yet fetch sharded weights from this one.
                        self.job.agree("an evaluation step's averaged weights")
                state.forget_found()
                for micro in self._unread:
                    for name, value in micro.logged:
                        state.logged.means[name].append(value, micro.weight)
                self.flush()
                self.requests.agree("an evaluation step", bool(share.batches), in_step=True)
            done = min(done + self.job.size, bar.total)
            bar.advance(done, share.seconds, None)
            yield done

    def flush(self) -> None:
        """Read what waits on the device, for the stage's means and the log. A collective."""
        self.finish_step()
        for micro in self._unread:
            if micro.loss is not None:
                self.state.stage_loss.append(micro.loss, micro.loss_weight)
        left_out = sum(len(micro.left_out_ids) for micro in self._unread)
        seen = sum(len(micro.ids) for micro in self._unread)
        self.state.left_out.append([1, 0], [left_out, seen - left_out])
        self._unread = []
        self.update_log.flush()

    def end_training(self, loader: Loader) -> None:
        self.state.progress.left_out = self._check_left_out(loader)
        self.parallelism.check_equal()

    def _load(self, shares: Iterator[Share], name: str, bar: ProgressBar) -> Iterator[Share]:
        while True:
            started = time.perf_counter()
            with stall_watch.limit(f"Loading data for {name}", self.options.stall_timeout):
                share = next(shares, None)
            bar.data_seconds += time.perf_counter() - started
            if share is None:
                return
            if share.skipped:
                self.state.skipped_audio.append(1, len(share.skipped))
            yield share

    def _train_on(self, loader: Loader, share: Share, epoch: int) -> Step:
        step = self.updater.begin_step(share.utterances, len(share.batches))
        self.parallelism.before_step()
        micro_batches = self._fit_batches(step, loader, share, epoch)
        self.state.forget_found()
        self.updater.end_step()
        self.finish_step()  # The one before, if this one has made no update.
        self._unfinished = Taken(step, share, micro_batches, epoch)
        if step.leader is not None and not need_no_sync(self.hooks, *STEP_HOOKS):
            self.parallelism.check_changes_by_hooks()
            catch_up(self.job, self.state.changeable_by_hooks(), step.leader, bool(share.batches))
        on_device = step.nonfinite_on_device
        self.parallelism.after_step(bool(step.nonfinite) if on_device is None else on_device)
        return step

    def _fit_batches(
        self, step: Step, loader: Loader, share: Share, epoch: int
    ) -> list[MicroBatch]:
        def fit_batch(number: int, batch: Any) -> Any:
            step.micro_batch = number
            return self.hooks.fit_batch(batch)

        compiled = self.compiler.applied() if self.compiler else nullcontext()
        with self.parallelism.computing(), compiled:
            return self.micro_batches.run(loader, share, fit_batch, epoch, self.job.rank)

    def _after_update(self, taken: Taken) -> None:
        progress, (step, share, micro_batches, epoch) = self.state.progress, taken
        self.update_log.count(share.seconds)
        if not need_no_sync(self.hooks, "on_update_end"):
            seed_device(self.device, self.seed, "on_update_end", progress.optimizer_step)
            with self.micro_batches.working_on(MicroBatch([])) as in_hook:
                self.hooks.on_update_end()
            micro_batches = [*micro_batches, in_hook]
            self.state.forget_found()
            self.requests.agree_on_more("on_update_end")
        if self.state.average:
            self.state.average.update(step.trained)
        if self._triggers.is_at_log_interval(progress):
            self.log_update(step, micro_batches, epoch)

    def _check_left_out(self, loader: Loader) -> tuple[int, int]:
        """Returns how many of the epoch's utterances had no loss so far, and of how many."""
        self.flush()
        by_rank = self.job.gather("counting utterances", self.state.count_left_out())
        count, seen = map(sum, zip(self.state.progress.left_out, *by_rank, strict=True))
        is_fair_sample = seen >= min(len(loader.dataset) / 2, FAIR_SAMPLE)
        if is_fair_sample and count > MOST_LEFT_OUT * seen and (count > 2 or count == seen):
            message = f"{count} of {seen} training utterances have no loss; the log names them."
            self.job.raise_together(JobError(f"{message} {ADVICE}"))
        return count, seen

    def _report_skipped(self, step: Step, share: Share, epoch: int) -> None:
        is_suspect = step.nonfinite == "gradient" or not step.own_loss_is_finite
        own = [id for ids in share.ids for id in ids] if is_suspect else []
        ids = [id for ids in self.job.gather("skipping a step", own) for id in ids]
        what = f"The {step.nonfinite} is not finite in epoch {epoch}, batch {share.index + 1}"
        logger.warning(
            "%s; skipping it. Utterances: %s.", what, some_ids(ids, 100), extra=ON_ALL_RANKS
        )
        self.state.progress.nonfinite_in_a_row += 1
        if (count := self.state.progress.nonfinite_in_a_row) >= self.options.nonfinite_patience:
            message = (
                f"{what}, which makes {count} in a row (--nonfinite_patience). Check the "
                f"utterances ({some_ids(ids, 5)}), or lower the learning rate."
            )
            self.job.raise_together(JobError(message))
