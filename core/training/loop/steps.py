"""The steps of a stage: each takes this rank's share of a batch through the user's hooks."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from motet.core.data.loader import Loader, Share
from motet.core.runs.progress_bar import ProgressBar
from motet.core.runtime import Runtime
from motet.core.training.hooks import Hooks
from motet.core.training.position import Stage
from motet.core.training.state.run_state import RunState
from motet.core.training.step.catch_up import catch_up
from motet.core.training.step.parallelism import Parallelism
from motet.core.training.step.requests import Requests
from motet.core.training.step.updater import Choice, Step, Updater
from motet.utils.errors import InputError, JobError
from motet.utils.logs import ON_ALL_RANKS
from motet.utils.readback import deferring
from motet.utils.seeds import seed_device
from motet.utils.tuning import tuned_kernels
from motet.utils.watchdog.stall import stall_watch

logger = logging.getLogger(__name__)
# Losses wait on the device, since fetching each would stall it.
MOST_WAITING_LOSSES = 256
_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass
class Steps:
    """Runs training and evaluation steps. The ranks agree on their requests at the end of each."""

    runtime: Runtime
    hooks: Hooks
    state: RunState
    parallelism: Parallelism
    updater: Updater
    requests: Requests
    has_step_hooks: Callable[[], bool]  # Whether a step may do more than update.
    batch: Any = None  # The micro-batch that the hooks are working on.
    batch_size: int = 0
    should_step: bool = True
    _losses: list[tuple[Any, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.job, self.options, self.device, self.seed = self.runtime

    def prepare(self) -> None:
        """Take up the modules and optimizers as `on_stage_start` has left them."""
        found = self.state.found
        found.check_optimizers()
        self.updater.use(found.optimizers)
        self.parallelism.prepare(found.modules)

    def train(self, loader: Loader, epoch: int, bar: ProgressBar) -> Iterator[Step]:
        progress, self._losses = self.state.progress, []
        for share in self._load(loader.shares(epoch, progress.train_batch), "training", bar):
            with stall_watch.limit("A training step", self.options.stall_timeout):
                step = self._train_on(loader, share, epoch)
            progress.train_batch += 1
            status = {"optimizer_step": progress.optimizer_step}
            bar.advance(progress.train_batch, share.seconds, step.loss, **status)
            yield step

    def update(self, loss: torch.Tensor, optimizer: Choice, retain_graph: bool) -> None:
        if self.updater.step is None:
            raise InputError("self.update can only be called from fit_batch, during fit.")
        weight = float(self.hooks.loss_weight(self.batch))
        self.updater.update(loss, weight, optimizer, retain_graph)

    def end_training(self) -> None:
        self.flush_losses()
        self.parallelism.check_equal()

    def evaluate(self, loader: Loader, stage: Stage, start: int, bar: ProgressBar) -> Iterator[int]:
        """Each rank takes one whole batch a step. Yields how many are done."""
        done, self._losses = start, []
        evaluate_batch = torch.no_grad()(lambda _, batch: self.hooks.evaluate_batch(batch, stage))
        for share in self._load(loader.shares(0, start), "evaluation", bar):
            with stall_watch.limit("An evaluation step", self.options.stall_timeout):
                losses = self._run(loader, share, evaluate_batch)
                self._losses += [(loss, weight) for loss, weight in losses if loss is not None]
                self.flush_losses()
                self.requests.agree("an evaluation step", bool(share.batches), in_step=True)
            done = min(done + self.job.size, bar.total)
            bar.advance(done, share.seconds, None)
            yield done

    def flush_losses(self) -> None:
        """Bring the losses that wait on the device into the stage's mean."""
        for loss, weight in self._losses:
            self.state.stage_loss.append(loss, weight)
        self._losses = []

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

        def fit_batch(number: int, batch: Any) -> Any:
            step.micro_batch, self.should_step = number, number == step.micro_batches - 1
            loss = self.hooks.fit_batch(batch)
            return loss.detach() if isinstance(loss, torch.Tensor) else loss

        self.parallelism.before_step()
        losses = self._run(loader, share, fit_batch, epoch, self.job.rank)
        self.updater.end_step()
        if step.leader is not None and self.has_step_hooks():
            catch_up(self.job, self.state.changeable_by_hooks(), step.leader, bool(share.batches))
        self.parallelism.after_step(skipped=bool(step.nonfinite))
        if step.nonfinite:
            self._report_skipped(step, share, epoch)
            return step
        if step.updated:
            self.state.progress.nonfinite_in_a_row = 0
        self._losses += [(step.loss if loss is None else loss, weight) for loss, weight in losses]
        if len(self._losses) > MOST_WAITING_LOSSES:
            self.flush_losses()
        return step

    def _run(
        self, loader: Loader, share: Share, work: Callable[[int, Any], Any], *seed_keys: object
    ) -> list[tuple[Any, float]]:
        """Do `work` on each micro-batch, and return the losses with their weights."""
        dtype = _DTYPES[self.options.precision if loader.training else self.options.eval_precision]
        losses, checks, self.hooks.step = [], [], share.index + 1
        for number, (batch, ids) in enumerate(zip(share.batches, share.ids, strict=True)):
            seed_device(self.device, self.seed, "model", share.index, number, *seed_keys)
            with _naming_utterances(ids), tuned_kernels(self.device, loader.training):
                self.batch, self.batch_size = loader.to_device(batch), len(ids)
                autocast = torch.autocast(self.device.type, dtype, enabled=dtype is not None)
                with autocast, deferring() as deferred:
                    loss = work(number, self.batch)
                losses.append((loss, float(self.hooks.loss_weight(self.batch))))
            checks += [(ids, check) for check in deferred]
        for ids, check in checks:
            with _naming_utterances(ids):
                check()
        self.batch = None
        self.state.expire()
        return losses

    def _report_skipped(self, step: Step, share: Share, epoch: int) -> None:
        is_suspect = step.nonfinite == "gradient" or not step.own_loss_is_finite
        own = [id for ids in share.ids for id in ids] if is_suspect else []
        ids = [id for ids in self.job.gather("skipping a step", own) for id in ids]
        what = f"The {step.nonfinite} is not finite in epoch {epoch}, batch {share.index + 1}"
        logger.warning(
            "%s; skipping it. Utterances: %s.", what, _some(ids, 100), extra=ON_ALL_RANKS
        )
        self.state.progress.nonfinite_in_a_row += 1
        if (count := self.state.progress.nonfinite_in_a_row) >= self.options.nonfinite_patience:
            message = (
                f"{what}, which makes {count} in a row (--nonfinite_patience). Check the "
                f"utterances ({_some(ids, 5)}), or lower the learning rate."
            )
            self.job.raise_together(JobError(message))


def _some(ids: list[str], most: int = 20) -> str:
    return ", ".join(ids[:most]) + f" and {len(ids) - most} more" * (len(ids) > most)


@contextmanager
def _naming_utterances(ids: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if rows := getattr(error, "rows", None):
            named = _some([ids[row] for row in rows if row < len(ids)])
            raise InputError(f"Utterance {named}: {error}") from None
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or re.search("out of memory|allocate memory", str(error)):
            raise JobError(
                f"Out of memory on a batch of {len(ids)} utterances ({_some(ids, 5)}). Pass "
                "--micro_batch_seconds or --micro_batch_size: the batch is then computed in "
                "pieces, and the training stays the same."
            ) from error
        logger.warning("The batch that failed held %s.", _some(ids))
        raise
