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
    """Decides when to validate, save and stop: by epoch, by update and by the clock."""

    options: RunOptions
    epochs: int
    ranking: Callable[[], Ranking]  # The checkpointer's, to which a hook may add keys.

    def due(self, progress: Progress, batches: int, agreed: Agreed, updated: bool) -> Due:
        """`batches` is the epoch's length, and `updated` whether an update was just made."""
        interval = self.options.ckpt_interval_steps
        by_updates = updated and interval and progress.optimizer_step % interval == 0
        return Due(
            save=bool(by_updates or agreed.save_by_clock or agreed.saves or agreed.exit),
            validate=progress.train_batch >= batches or bool(self._reason_to_stop(progress)),
        )

    def goal(self, progress: Progress) -> Goal:
        """The score that decides which validation is the best."""
        return self.ranking().goals_in(progress.validations)[0]

    def reason_to_end(self, progress: Progress) -> str | None:
        goal = self.goal(progress)
        if progress.epochs_done >= self.epochs:
            return f"all {self.epochs} epochs are done"
        if progress.stage is not Stage.TRAIN or progress.begun:
            return None  # A stage that has begun is seen to its end, and so is its validation.
        if (patience := self.options.early_stopping_patience) and (best := progress.best(goal)):
            since = best[0]["epoch"]
            if progress.last_epoch - since >= patience:
                return f"{goal.key} has not improved since epoch {since}"
        return self._reason_to_stop(progress)

    def _reason_to_stop(self, progress: Progress) -> str | None:
        limit = self.options.optimizer_step_limit
        if progress.stop_requested_under == self.epochs:
            return "request_stop() was called"
        if limit and progress.optimizer_step >= limit:
            return f"optimizer_step_limit ({limit}) is reached"
        return None
