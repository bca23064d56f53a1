"""Loader settings that change with the epoch, and checks of what users' functions return."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from motet.core.data.plan import Plan
from motet.utils.errors import InputError

# One number for all epochs, a mapping from an epoch to the number from then on, or a function.
ByEpoch: TypeAlias = float | Mapping[int, float | None] | Callable[..., float | None] | None


def number_at(name: str, setting: ByEpoch, epoch: int) -> float | None:
    """A setting's value in an epoch: a number that is not negative, or None.

    >>> [number_at("max_seconds", {1: 4, 3: None}, epoch) for epoch in (1, 2, 3)]
    [4.0, 4.0, None]
    """
    if isinstance(setting, Mapping):
        values = {int(key): value for key, value in setting.items() if str(key).isdecimal()}
        if len(values) < len(setting) or min(values, default=2) > 1:
            raise InputError(
                f"{name} must map epochs to values and begin at epoch 1, as in {{1: 4, 3: 8}}, "
                f"not {dict(setting)!r:.80}."
            )
        value = values[max((key for key in values if key <= epoch), default=min(values))]
    else:
        value = call(name, setting, epoch=epoch) if callable(setting) else setting
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number, 0 or more, but is {value!r} in epoch {epoch}.")
    return float(value)


def call(name: str, function: Any, **offered: Any) -> Any:
    """Call a user's function with those of the offered arguments that it names."""
    wanted = f"{name} must be a function that takes any of: {', '.join(offered)}."
    if isinstance(function, type):
        raise InputError(f"{wanted} {function.__name__} is a class: write !new: for !name:.")
    if not callable(function):
        raise InputError(f"{wanted} It is {function!r:.60}.")
    signature = inspect.signature(function)
    unbound = signature.parameters.keys() - getattr(function, "keywords", {}).keys()
    arguments = {key: value for key, value in offered.items() if key in unbound}
    try:
        signature.bind(**arguments)
    except TypeError:
        raise InputError(f"{wanted} It takes: {', '.join(signature.parameters)}.") from None
    return function(**arguments)


def as_weights(given: Any, rows: int, epoch: int) -> np.ndarray:
    """What a `weights` function returned, as one float for each row."""
    try:
        # Machines may differ in the last digit of a sum or a power, and must not in the plan.
        weights = np.asarray(given, np.float32).astype(np.float64)
    except (TypeError, ValueError):
        weights = np.zeros(0)
    if weights.shape != (rows,):
        raise InputError(
            f"weights must give one number for each of the {rows} rows, but in epoch {epoch} it "
            f"gave {given!r:.60}."
        )
    if not (weights.min() >= 0 and weights.max() < math.inf):
        raise InputError(f"weights gave a negative, infinite or NaN weight in epoch {epoch}.")
    return weights


def as_plan(given: Any, rows: int, epoch: int) -> Plan:
    """What a `plan` function returned, as a Plan."""
    batches = [np.asarray(batch) for batch in given] if isinstance(given, Iterable) else []
    if not batches:
        raise InputError(f"The plan has no batches for epoch {epoch}. Return a list of them.")
    for number, batch in enumerate(batches, 1):
        if batch.ndim != 1 or not len(batch) or batch.dtype.kind not in "iu":
            raise InputError(
                f"Batch {number} of the plan for epoch {epoch} is {batch.tolist()!r:.60}. "
                "A batch is a list of one or more row numbers."
            )
    sizes = np.array([len(batch) for batch in batches])
    plan = Plan(np.concatenate(batches, dtype=np.int64), sizes.cumsum() - sizes, sizes.cumsum())
    for place in np.flatnonzero((plan.rows < 0) | (plan.rows >= rows))[:1]:
        raise InputError(
            f"Batch {np.searchsorted(plan.stops, place, 'right') + 1} of the plan for epoch "
            f"{epoch} has row {plan.rows[place]}, but the training set has rows 0 to {rows - 1}."
        )
    return plan
