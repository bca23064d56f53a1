"""Where a run stands."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from motet.core.checkpoint.catalog import is_score
from motet.core.records import Record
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

    def move_to(self, stage: Stage, batch: int = 0) -> None:
        self.stage, self.begun, self.batch = stage.value, False, batch

    def scores(self, key: str) -> list[Record]:
        """The validation records that have this score."""
        records = (record for record in self.history if record["stage"] == Stage.VALID.value)
        return [record for record in records if is_score(record.get(key))]

    def state_dict(self) -> dict[str, Any]:
        return copy.deepcopy(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
