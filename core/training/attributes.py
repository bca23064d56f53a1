"""State that has no `state_dict` of its own, presented as objects that have one."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from motet.core.checkpoint.contents import Contents
from motet.core.training.setup import are_same
from motet.utils.errors import InputError

# Larger attributes are intermediate results, not state.
MOST_ATTRIBUTE_ELEMENTS = 100_000


class UserState:
    """A Brain's `state` dict."""

    def __init__(self, brain: Any) -> None:
        self.brain = brain

    def state_dict(self) -> dict[str, Any]:
        return dict(self.brain.state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.brain.state.clear()
        self.brain.state.update(state)


class HookAttributes:
    """A Brain's plain attributes that don't exist until a hook sets them.

    Recipes keep `self.train_loss` at the end of training and read it at the end of validation.
    A run that resumed in between would lack it.
    """

    def __init__(self, brain: Any) -> None:
        self.brain, self.others = brain, set(dir(brain))

    def state_dict(self) -> dict[str, Any]:
        added = {name: value for name, value in vars(self.brain).items() if name not in self.others}
        return {name: value for name, value in added.items() if _is_plain(value)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self.brain).update({name: state[name] for name in state.keys() - self.others})


class Dials:
    """What hooks turn as a run goes on: `requires_grad`, modules' floats, and numbers in hparams.

    A hook that thaws the encoder in epoch 3 doesn't run again when the run resumes in epoch 5.
    """

    def __init__(self, brain: Any) -> None:
        self._places = dict(_dials_of(brain))
        self._initial = self._read()

    def state_dict(self) -> dict[str, Any]:
        """Each turned dial's first and present value."""
        pairs = {name: [self._initial[name], value] for name, value in self._read().items()}
        return {
            name: pair for name, pair in pairs.items() if _is_plain(pair) and not are_same(*pair)
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A dial that has another first value now was set by the user, who has the last word."""
        present = self._read()
        for name, initial in self._initial.items():
            first, turned = state.get(name, (initial, initial))
            value = turned if are_same(first, initial) else initial
            if value is not present[name]:
                setattr(*self._places[name], value)

    def _read(self) -> dict[str, Any]:
        return {name: getattr(owner, key, None) for name, (owner, key) in self._places.items()}


def _dials_of(brain: Any) -> Iterator[tuple[str, tuple[Any, str]]]:
    modules = dict(brain.modules.named_modules(prefix="modules"))
    seen = set(modules.values())
    for key, value in vars(brain.hparams).items():
        if isinstance(value, int | float):
            yield f"hparams.{key}", (brain.hparams, key)
        elif isinstance(value, nn.Module):
            modules.update(value.named_modules(seen, f"hparams.{key}"))
    for path, module in modules.items():
        for key, parameter in module.named_parameters(recurse=False):
            yield f"{path}.{key}.requires_grad", (parameter, "requires_grad")
        # Whole numbers and private attributes often describe a cache, which a new process lacks.
        for key, value in vars(module).items():
            if isinstance(value, float) and not key.startswith("_"):
                yield f"{path}.{key}", (module, key)


def _is_plain(value: Any) -> bool:
    try:
        tensors = Contents({"": value}).tensors.values()
    except InputError:
        return False
    return sum(tensor.numel() for tensor in tensors) <= MOST_ATTRIBUTE_ELEMENTS
