"""When things happen. These are pure functions of the position, and so the same on every rank."""

from collections.abc import Callable
from typing import NamedTuple

from motet.core.checkpoint.catalog import Goal, Ranking
from motet.core.options import RunOptions
from motet.core.training.position import Progress, Stage
from motet.core.training.step.requests import Agreed


class Due(NamedTuple):
    """What must be done before the next step."""

    save: bool
    validate: bool  # The training stage ends here, and validation follows if there is a set.


class Triggers(NamedTuple):
    """Decides when to log, validate, save and stop: by epoch, by update and by the clock."""

    options: RunOptions
    epochs: int
    ranking: Callable[[], Ranking]  # The checkpointer's, to which a hook may add keys.

    @property
    def step_limit(self) -> int | None:
        return self.options.optimizer_step_limit

    def due(self, progress: Progress, batches: int, agreed: Agreed, updated: bool) -> Due:
        """`batches` is the epoch's length, and `updated` whether an update was just made."""
        options, step = self.options, progress.optimizer_step

        # Not by `updated`: a run may resume between this update and its validation.
        validate = self.is_at_validation_interval(progress) and step > progress.last_stage_step
        save = updated and _is_at(step, options.ckpt_interval_steps)
        return Due(
            save=bool(save or agreed.save_by_clock or agreed.saves or agreed.exit),
            validate=validate or progress.train_batch >= batches or self._must_stop(progress),
        )

    def is_at_log_interval(self, progress: Progress) -> bool:
        """Whether the last update goes into `steps.jsonl`."""
        return _is_at(progress.optimizer_step, self.options.log_interval_steps)

    def is_at_validation_interval(self, progress: Progress) -> bool:
        return _is_at(progress.optimizer_step, self.options.valid_interval_steps)

    def goal(self, progress: Progress) -> Goal:
        """The score that decides which validation is the best."""
        return self.ranking().goals_in(progress.validations)[0]

    def reason_to_end(self, progress: Progress) -> str | None:
        if progress.epochs_done >= self.epochs:
            return f"all {self.epochs} epochs are done"
        if progress.stage is not Stage.TRAIN or progress.begun:
            return None  # A stage that has begun is seen to its end, and so is its validation.
        return self._reason_to_stop_early(progress) or self._reason_to_stop(progress)

    def _reason_to_stop_early(self, progress: Progress) -> str | None:
        patience, goal = self.options.early_stopping_patience, self.goal(progress)
        if not (patience and (best := progress.best(goal))):
            return None
        unit = "optimizer_step" if self.options.valid_interval_steps else "epoch"
        since = best[0][unit]
        if (
            len({record[unit] for record in progress.validations if record[unit] > since})
            < patience
        ):
            return None
        return f"{goal.key} has not improved since {unit.replace('_', ' ')} {since}"

    def _must_stop(self, progress: Progress) -> bool:
        return self._reason_to_stop(progress) is not None

    def _reason_to_stop(self, progress: Progress) -> str | None:
        limit = self.step_limit
        if progress.stop_requested_under == self.epochs:
            return "request_stop() was called"
        if limit and progress.optimizer_step >= limit:
            return f"optimizer_step_limit ({limit}) is reached"
        return None


def _is_at(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0
