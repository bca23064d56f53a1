"""One trial. Its state and its scores are read from its folder, like any run's."""

import math
from itertools import accumulate
from pathlib import Path

from motet.core.checkpoint import catalog
from motet.core.checkpoint.catalog import LOSS, Goal, is_score
from motet.core.runs.contents import STATUS
from motet.core.runs.reading import Run
from motet.core.runs.records import Record
from motet.core.sweep.space import Settings
from motet.utils.files import write_json

CONSOLE = "console.txt"


class Trial:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.name, self.folder, self.settings = folder.name, folder, settings
        self.refresh()

    def refresh(self) -> None:
        """Forget what was read from the folder."""
        self.run = Run(self.name, self.folder)

    @property
    def state(self) -> str:
        return self.run.status["state"]

    @property
    def cause(self) -> str:
        return self.run.status.get("cause") or ""

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "pruned", "failed")

    @property
    def validations(self) -> list[Record]:
        """Those of the first validation set, which is the one that ranks."""
        records = [record for record in self.run.metrics if record.get("stage") == "valid"]
        return [record for record in records if record.get("split") == records[0].get("split")]

    @property
    def goal(self) -> Goal | None:
        """The score by which the run ranks its checkpoints, once it has told."""
        key = (self.run.status.get("best") or {}).get("key")
        if key is None:
            return None
        saved = (*self.folder.glob("*/ckpt-*"), *self.folder.glob("*/*/ckpt-*"))
        folders = {path.parent for path in saved}
        rankings = (each.ranking for folder in folders for each in catalog.readable_in(folder))
        goals = [*(goal for ranking in rankings for goal in ranking.goals), LOSS]
        return next((goal for goal in goals if goal.key == key), None)

    def costs(self, goal: Goal) -> list[float]:
        """After each validation, the best score so far, signed so that lower is better."""
        each = (goal.cost(v) if is_score(v.get(goal.key)) else math.inf for v in self.validations)
        return list(accumulate(each, min))

    def cost(self, goal: Goal) -> float:
        return min(self.costs(goal), default=math.inf)

    def mark(self, state: str, cause: str | None = None) -> None:
        """Record what the run itself couldn't know or tell. Its process must have ended."""
        write_json(self.folder / STATUS, self.run.status | {"state": state, "cause": cause})
        self.refresh()
