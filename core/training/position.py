"""Where a run stands: its stage, its epoch and its batch."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from motet.core.checkpoint.catalog import Goal, is_score
from motet.core.porting.origin import is_speechbrains
from motet.core.runs.records import Record
from motet.utils.errors import InputError

ENDLESS = sys.maxsize - 1  # The limit of epochs of a run that is given in updates alone.


class Stage(Enum):
    """Which data a pass goes over."""

    TRAIN = "train"
    VALID = "valid"
    TEST = "test"

    def __eq__(self, other: object) -> bool:
        """SpeechBrain's stages equal ours, so that a ported script takes the same branches."""
        if isinstance(other, Stage) or not isinstance(other, Enum):
            return True if self is other else NotImplemented
        return other.name == self.name and is_speechbrains(other)

    __hash__ = Enum.__hash__


class EpochCounter:
    """Counts epochs from 1 to `limit`. During `fit`, `current` is the one under way.

    A limit of None or infinity leaves the end to `--optimizer_step_limit`.
    """

    def __init__(self, limit: Any) -> None:
        limit = ENDLESS if limit in (None, math.inf, "inf") else limit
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
    """The position in a run, with the scores so far. It is the same on every rank."""

    epochs_done: int = 0
    stage: Stage = Stage.TRAIN
    begun: bool = False  # Whether the stage's `on_stage_start` has run.
    train_batch: int = 0  # Batches done of this epoch. It is 0 again once all are.
    ends_epoch: bool = False  # Whether the last training stage took the epoch's last batch.
    left_out: tuple[int, int] = (0, 0)  # Of the epoch's earlier stages: without a loss, and all.
    valid_set: int = 0  # Which of several is under way.
    valid_batch: int = 0
    optimizer_step: int = 0
    nonfinite_in_a_row: int = 0
    stop_requested_under: int | None = None  # The limit of epochs. Another limit lifts the stop.
    history: list[Record] = field(default_factory=list)
    outdated_records: int = 0  # How many of the first are from before a change of the model.
    micro_batch_seconds: float | None = None  # What `auto` has chosen. 0 stands for no limit.

    def __str__(self) -> str:
        step, epochs = f"at optimizer step {self.optimizer_step}", self.epochs_done
        if self.stage is Stage.TRAIN and not self.batch:
            return f"{step}, after {epochs} epoch{'s' * (epochs != 1)}"
        stage = "training" if self.stage is Stage.TRAIN else "validation"
        return f"{step}, after {stage} batch {self.batch} of epoch {epochs + 1}"

    @property
    def batch(self) -> int:
        """The present stage's cursor."""
        return self.train_batch if self.stage is Stage.TRAIN else self.valid_batch

    @property
    def last_epoch(self) -> int:
        """The last with a finished stage, or 0."""
        return int(self.history[-1]["epoch"]) if self.history else 0

    @property
    def last_stage_step(self) -> int:
        """The update after which the last stage ended."""
        return int(self.history[-1]["optimizer_step"]) if self.history else 0

    @property
    def validations(self) -> list[Record]:
        """Those on the first validation set, which alone ranks. It follows a training stage."""
        found, first = [], None
        for index, record in enumerate(self.history):
            first = None if record["stage"] == Stage.TRAIN.value else first or record
            if (
                first
                and first.get("split") == record.get("split")
                and index >= self.outdated_records
            ):
                found.append(record)
        return found

    def best(self, goal: Goal) -> list[Record]:
        """The validations that share the best score, oldest first."""
        scored = [record for record in self.validations if is_score(record.get(goal.key))]
        lowest = min(map(goal.cost, scored), default=None)
        return [record for record in scored if goal.cost(record) == lowest]

    def begin_fit(self, epochs_done: int) -> None:
        """A second `fit` goes on counting steps and scores."""
        fresh = Progress(epochs_done, optimizer_step=self.optimizer_step, history=self.history)
        vars(self).update(vars(fresh), outdated_records=self.outdated_records)

    def move_to(self, stage: Stage, valid_set: int = 0) -> None:
        self.stage, self.begun, self.valid_set, self.valid_batch = stage, False, valid_set, 0

    def state_dict(self) -> dict[str, Any]:
        """Checkpoints name the cursors `batch`, the present stage's, and `cut_at`, training's."""
        state = vars(self) | {"stage": self.stage.value, "batch": self.batch}
        state["cut_at"] = state.pop("train_batch")
        del state["valid_batch"]
        return state | {"history": list(self.history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = state | {"stage": Stage(state["stage"])}
        batch, cut_at = state.pop("batch"), state.pop("cut_at")
        cursors = (batch, 0) if state["stage"] is Stage.TRAIN else (cut_at, batch)
        state.setdefault("ends_epoch", not cut_at)
        vars(self).update(state, train_batch=cursors[0], valid_batch=cursors[1])
