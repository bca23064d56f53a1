"""Proposes the next trial's settings, from the trials so far and nothing else."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple, Protocol

from motet.core.sweep.space import Range, Settings, Space, holds
from motet.utils.errors import InputError

# Optuna may propose what was tried before. So many random draws then look for something new.
REDRAWS = 200


class Result(NamedTuple):
    """A trial's settings, and its cost: lower is better, and None means that it has not ended."""

    settings: Settings
    cost: float | None


class Search(Protocol):
    size: int

    def propose(self, results: Sequence[Result]) -> Settings | None:
        """None if there is nothing more to try."""


class GridSearch:
    """Every combination of the listed values. The last key changes fastest."""

    def __init__(self, space: Space) -> None:
        self.lists: dict[str, tuple[str, ...]] = {}
        for key, values in space.items():
            if isinstance(values, Range):
                raise InputError(
                    f"--vary {key} is a range, which has no grid. Add --trials N to search it "
                    f"with Optuna, or list its values: {key}={values.low},{values.high}."
                )
            self.lists[key] = values
        self.size = math.prod(map(len, self.lists.values()))

    def propose(self, results: Sequence[Result]) -> Settings | None:
        tried = {tuple(result.settings[key] for key in self.lists) for result in results}
        untried = (values for values in product(*self.lists.values()) if values not in tried)
        return next((dict(zip(self.lists, values, strict=True)) for values in untried), None)


class OptunaSearch:
    """Optuna's TPE sampler. Each proposal has a new study, so a resume has no state to restore."""

    def __init__(self, space: Space, size: int, seed: int) -> None:
        try:
            import optuna
        except ImportError:
            raise InputError("--trials needs Optuna: pip install 'motet[optuna]'.") from None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.optuna, self.space, self.size, self.seed = optuna, space, size, seed
        self.distributions = {key: self._distribution(values) for key, values in space.items()}

    def propose(self, results: Sequence[Result]) -> Settings | None:
        if len(results) >= self.size:
            return None
        samplers, seed = self.optuna.samplers, hash((self.seed, len(results))) % 2**32
        # The "constant liar" keeps trials that run side by side away from each other.
        study = self.optuna.create_study(sampler=samplers.TPESampler(seed=seed, constant_liar=True))
        study.add_trials(self._trial(each) for each in results if holds(self.space, each.settings))
        at_random = samplers.RandomSampler(seed)
        for _ in range(1 + REDRAWS):
            drawn = study.ask(self.distributions).params
            settings = {
                key: values.text_of(drawn[key]) if isinstance(values, Range) else drawn[key]
                for key, values in self.space.items()
            }
            if all(settings != result.settings for result in results):
                return settings
            study.sampler = at_random
        return None

    def _distribution(self, values: tuple[str, ...] | Range) -> Any:
        kinds = self.optuna.distributions
        if not isinstance(values, Range):
            return kinds.CategoricalDistribution(values)
        kind = kinds.IntDistribution if values.is_whole else kinds.FloatDistribution
        return kind(values.low, values.high, log=values.log)

    def _trial(self, result: Result) -> Any:
        states = self.optuna.trial.TrialState
        return self.optuna.trial.create_trial(
            state=states.RUNNING if result.cost is None else states.COMPLETE,
            value=result.cost,
            distributions=self.distributions,
            params={
                key: float(text) if isinstance(self.space[key], Range) else text
                for key, text in result.settings.items()
            },
        )
