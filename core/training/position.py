"""Where a run stands."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from motet.core.checkpoint.catalog import Goal, is_score
from motet.core.runs.records import Record
from motet.utils.errors import InputError


class Stage(Enum):
    TRAIN = "train"
    VALID = "valid"
    TEST = "test"


class EpochCounter:
    """Counts epochs from 1 to `limit`. During `fit`, `current` is the one under way."""

    def __init__(self, limit: int) -> None:
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 0:
            raise InputError(f"The number of epochs must be a whole number, not {limit!r}.")
        self.limit = limit
        self.current = 0

    def __iter__(self) -> Iterator[int]:
        while self.current < self.limit:
            self.current += 1
            yield self.current

    def state_dict(self) -> dict[str, int]:
        return {"current": self.current}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.current = state["current"]


@dataclass
class Progress:
    """It is the same on every rank, and is all that a checkpoint needs to know of the data."""

    epochs_done: int = 0
    stage: str = Stage.TRAIN.value
    begun: bool = False  # Whether `on_stage_start` has run.
    batch: int = 0  # How much of the stage's plan is done.
    cut_at: int = 0  # Where training goes on in an epoch that a stop ended early.
    optimizer_step: int = 0
    nonfinite_in_a_row: int = 0
    stop_requested_under: int | None = None  # The limit of epochs. Another limit lifts the stop.
    history: list[Record] = field(default_factory=list)

    @property
    def is_between_epochs(self) -> bool:
        return self.stage == Stage.TRAIN.value and not self.begun

    @property
    def last_epoch(self) -> int:
        """The last with a finished stage, or 0."""
        return int(self.history[-1]["epoch"]) if self.history else 0

    @property
    def validations(self) -> list[Record]:
        return [record for record in self.history if record["stage"] == Stage.VALID.value]

    def best(self, goal: Goal) -> list[Record]:
        """The validations that share the best score, oldest first."""
        scored = [record for record in self.validations if is_score(record.get(goal.key))]
        lowest = min(map(goal.cost, scored), default=None)
        return [record for record in scored if goal.cost(record) == lowest]

    def begin_fit(self, epochs_done: int) -> None:
        """A second `fit` goes on counting steps and scores."""
        fresh = Progress(epochs_done, optimizer_step=self.optimizer_step, history=self.history)
        self.load_state_dict(vars(fresh))

    def move_to(self, stage: Stage, batch: int = 0) -> None:
        self.stage, self.begun, self.batch = stage.value, False, batch

    def state_dict(self) -> dict[str, Any]:
        return copy.deepcopy(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
