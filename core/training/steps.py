"""The training steps of one epoch."""

import logging
from collections.abc import Iterator
from typing import Any

import torch

from motet.core.data.loader import Loader, Share
from motet.core.runs.journal import Meter
from motet.core.training.engine import Engine, some_ids
from motet.core.training.replicas import catch_up
from motet.core.training.updater import Step
from motet.utils.errors import JobError
from motet.utils.logs import ON_ALL_RANKS
from motet.utils.watchdog.stall import stall_watch

logger = logging.getLogger(__name__)
STEP_HOOKS = ("fit_batch", "on_fit_batch_start", "on_fit_batch_end")
# The step hooks of these modules leave nothing for a rank without data to catch up with.
STATELESS_HOOKS = ("motet.core.brain", "motet.core.tasks.base")
# Losses wait on the device, since fetching each would stall it.
MOST_WAITING_LOSSES = 256


class Steps:
    def __init__(self, engine: Engine, loader: Loader, epoch: int) -> None:
        self.engine, self.loader, self.epoch = engine, loader, epoch
        self.brain, self.job, self.progress = engine.brain, engine.job, engine.progress
        self._losses: list[tuple[Any, float]] = []
        hooks = (getattr(self.brain, name) for name in STEP_HOOKS)
        self._has_own_hooks = any(hook.__module__ not in STATELESS_HOOKS for hook in hooks)

    def run(self, meter: Meter) -> Iterator[None]:
        """Yields after each step, when the ranks have agreed on what is due."""
        engine, progress = self.engine, self.progress
        shares = engine.watched(self.loader.shares(self.epoch, progress.batch), "training")
        for share in meter.waiting_for(shares):
            with stall_watch.limit("A training step", engine.options.stall_timeout):
                step = self._take(share)
            progress.batch += 1
            status = {"optimizer_step": progress.optimizer_step}
            meter.advance(progress.batch, share.task.seconds, step.loss, **status)
            yield

    def flush_losses(self) -> None:
        for loss, weight in self._losses:
            self.engine.stage_loss.append(loss, weight)
        self._losses = []

    def _take(self, share: Share) -> Step:
        engine, brain, updater = self.engine, self.brain, self.engine.updater
        step = updater.step = Step(share.task.utterances, len(share.batches))
        brain.step = share.task.index + 1

        def fit_batch(number: int, batch: Any) -> Any:
            step.micro_batch = number
            loss = brain.fit_batch(batch)
            return loss.detach() if isinstance(loss, torch.Tensor) else loss

        engine.replicas.remember_buffers()
        losses = engine.run_share(self.loader, share, fit_batch, self.epoch, self.job.rank)
        updater.end_step()
        updater.step = None
        if (leader := updater.lockstep.leader) is not None and self._has_own_hooks:
            objects = {**engine.holdings().stateful, "state": engine.own_state["state"]}
            catch_up(self.job, objects, leader, has_data=bool(share.batches))
        if step.nonfinite:
            self._skip(step, share)
            return step
        engine.replicas.share_buffers()
        if step.updated:
            self.progress.nonfinite_in_a_row = 0
        self._losses += [(step.loss if loss is None else loss, weight) for loss, weight in losses]
        if len(self._losses) > MOST_WAITING_LOSSES:
            self.flush_losses()
        return step

    def _skip(self, step: Step, share: Share) -> None:
        self.engine.replicas.restore_buffers()
        is_suspect = step.nonfinite == "gradient" or not step.own_loss_is_finite
        own = [id for ids in share.ids for id in ids] if is_suspect else []
        ids = [id for ids in self.job.gather("skipping a step", own) for id in ids]
        what = f"The {step.nonfinite} is not finite in epoch {self.epoch}, batch {self.brain.step}"
        logger.warning(
            "%s; skipping it. Utterances: %s.", what, some_ids(ids, 100), extra=ON_ALL_RANKS
        )
        self.progress.nonfinite_in_a_row += 1
        if (count := self.progress.nonfinite_in_a_row) >= self.engine.options.nonfinite_patience:
            message = (
                f"{what}, which makes {count} in a row (--nonfinite_patience). Check the "
                f"utterances ({some_ids(ids, 5)}), or lower the learning rate."
            )
            self.job.raise_together(JobError(message))
