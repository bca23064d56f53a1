"""Which parameters train, as a function of the step alone, so that a resumed run agrees."""

import math
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from torch import nn

from motet.utils.errors import InputError, did_you_mean


class Freezing:
    """Keeps the modules in `freeze` frozen, and those in `freeze_until` for so many updates.

    Names are dotted, and may hold a shell's wildcards. What is frozen already stays so.

    >>> model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1), nn.Linear(1, 1))
    >>> freezing = Freezing(model, freeze=["0"], freeze_until={"[01]": 100})
    >>> for step in (99, 100):
    ...     freezing.apply(step)
    ...     print([layer.weight.requires_grad for layer in model])
    [False, False, True]
    [False, True, True]
    """

    def __init__(
        self,
        modules: nn.Module,
        freeze: str | Iterable[str] | None = None,
        freeze_until: Mapping[str, int] | None = None,
    ) -> None:
        until = freeze_until or {}
        if not isinstance(until, Mapping) or any(type(n) is not int for n in until.values()):
            raise InputError(
                f"freeze_until gives modules their numbers of updates, as in {{encoder: 500}}, "
                f"but it is {until!r}."
            )
        if not isinstance(freeze, Iterable | None) or isinstance(freeze, Mapping):
            raise InputError(f"freeze is a list of modules' names, not {freeze!r}.")
        forever = dict.fromkeys([freeze] if isinstance(freeze, str) else freeze or (), math.inf)
        self._first_steps: dict[nn.Parameter, float] = {}
        for pattern, step in [*until.items(), *forever.items()]:
            for parameter in _parameters_named(modules, str(pattern)):
                if parameter.requires_grad:
                    self._first_steps[parameter] = max(step, self._first_steps.get(parameter, 0))

    def thaws_at(self, optimizer_step: int) -> bool:
        return optimizer_step in self._first_steps.values()

    def apply(self, optimizer_step: int) -> None:
        for parameter, first_step in self._first_steps.items():
            parameter.requires_grad_(optimizer_step >= first_step)


def _parameters_named(modules: nn.Module, pattern: str) -> list[nn.Parameter]:
    found = [
        parameter
        for name, parameter in modules.named_parameters(remove_duplicate=False)
        if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
    ]
    if not found:
        names = [name for name, _ in modules.named_modules() if name]
        outer = ", ".join(name for name in names if name.count(".") <= 2)
        hint = did_you_mean(pattern, names) or f" The modules begin with: {outer:.400}"
        raise InputError(f"There are no parameters in '{pattern}' to freeze.{hint}")
    return found
