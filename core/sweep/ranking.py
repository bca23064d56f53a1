"""Comparing trials by their validation scores. Test scores have no say."""

import math
from collections.abc import Sequence
from statistics import median

from motet.core.checkpoint.catalog import Goal
from motet.core.report.wording import score_text
from motet.core.runs.reading import scores_in
from motet.core.sweep.trial import Trial
from motet.utils.errors import InputError, did_you_mean

# The median of fewer trials would say little.
LEAST_PEERS = 2


def find_goal(trials: Sequence[Trial], chosen: Goal | None) -> Goal | None:
    """The user's choice, or else the score that ranks the trials' checkpoints, once it is known."""
    if chosen is None:
        return next(filter(None, (trial.goal for trial in trials)), None)
    names = {name for trial in trials for record in trial.validations for name in scores_in(record)}
    if names and chosen.key not in names:
        hint = did_you_mean(chosen.key, names) or f" They have: {', '.join(sorted(names))}."
        raise InputError(f"The trials have no validation score '{chosen.key}'.{hint}")
    return chosen if names else None


def reason_to_prune(trial: Trial, trials: Sequence[Trial], goal: Goal, start: int) -> str | None:
    """The median rule: its best score must keep up with the others' after as many validations."""
    costs = trial.costs(goal)
    count = len(costs)
    others = [(other.state, other.costs(goal)) for other in trials if other is not trial]
    peers = [theirs[count - 1] for _, theirs in others if 0 < count <= len(theirs)]
    # Stopping at the last validation would save nothing but the test.
    is_last = any(state == "finished" and len(theirs) == count for state, theirs in others)
    if count < start or len(peers) < LEAST_PEERS or is_last or costs[-1] <= median(peers):
        return None
    return (
        f"After {count} validations its best {goal.key} was {cost_text(costs[-1], goal)}, "
        f"and the median of {len(peers)} other trials was {cost_text(median(peers), goal)}."
    )


def best_first(trials: Sequence[Trial], goal: Goal) -> list[Trial]:
    """Finished trials come first, since only they have a tested model."""
    return sorted(trials, key=lambda trial: (trial.state != "finished", trial.cost(goal)))


def cost_text(cost: float, goal: Goal) -> str:
    return score_text(goal.sign * cost if math.isfinite(cost) else None)
