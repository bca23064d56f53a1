"""The means of what `self.log` is given in an evaluation."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from motet.core.metrics import Mean, Metric


class NamedMeans(Metric):
    """A `Mean` for each name that comes up. Ranks need not see the same names."""

    def __init__(self) -> None:
        self.means: dict[str, Mean] = defaultdict(Mean)

    def summary(self) -> dict[str, float]:
        return {name: self.means[name].summarize() for name in sorted(self.means)}

    def state_dict(self) -> dict[str, Any]:
        return {name: mean.state_dict() for name, mean in self.means.items()}

    def merge(self, state: Mapping[str, Any]) -> None:
        for name, part in state.items():
            self.means[name].merge(part)

    def clear(self) -> None:
        self.means.clear()
