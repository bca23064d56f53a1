"""Finds the objects with state in a Brain's modules, YAML and attributes, in lists and dicts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from motet.core.checkpoint.states import is_metric, is_stateful, parameters_of
from motet.core.checkpoint.vocabulary import Vocabulary, vocabulary_of
from motet.core.porting.state import MergedStats, saves_by_hooks
from motet.utils.errors import InputError

_ATOMS = (str, int, float, bytes, type(None), type, torch.Tensor)


@dataclass
class Discovered:
    """Objects by kind. Each is there once, under the first name by which it was found."""

    stateful: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # Of tokenizers and the like.
    vocabularies: dict[str, Vocabulary] = field(default_factory=dict)
    unreachable: dict[str, Any] = field(default_factory=dict)  # Its state is not in `state_dict`.

    @classmethod
    def find(cls, roots: Iterable[tuple[str, Any]]) -> "Discovered":
        found, seen, tensors = cls(), set[int](), set[int]()
        for root_name, root in roots:
            for name, value in _walk(root_name, root, seen):
                if is_metric(value):
                    found.metrics[name] = value
                elif hasattr(type(value), "summarize") and (merged := MergedStats.of(value)):
                    found.metrics[name] = merged
                elif hasattr(type(value), "summarize"):
                    raise InputError(
                        f"{name} is a {type(value).__name__}, which has `summarize` but can't be "
                        "merged across ranks. Use a motet.core.metrics.Metric, or subclass it."
                    )
                elif saves_by_hooks(value):
                    found.unreachable[name] = value
                elif isinstance(value, nn.Module):
                    # A list of modules that were found already brings nothing new.
                    own = {id(entry) for entry in value.state_dict(keep_vars=True).values()}
                    if own - tensors or (own and name.startswith("modules.")):
                        found.stateful[name] = value
                    tensors |= own
                elif is_stateful(value):
                    found.stateful[name] = value
                elif hasattr(value, "fingerprint") and not hasattr(value, "__getitem__"):
                    found.fingerprints[name] = str(value.fingerprint)
                    if vocabulary := vocabulary_of(value):
                        found.vocabularies[name] = vocabulary
        return found

    @property
    def modules(self) -> dict[str, nn.Module]:
        return {name: v for name, v in self.stateful.items() if isinstance(v, nn.Module)}

    @property
    def optimizers(self) -> dict[str, Optimizer]:
        return {name: v for name, v in self.stateful.items() if isinstance(v, Optimizer)}

    def check_optimizers(self) -> None:
        held = {id(p) for module in self.modules.values() for p in module.parameters()}
        for name, optimizer in self.optimizers.items():
            if any(id(parameter) not in held for parameter in parameters_of([optimizer])):
                raise InputError(
                    f"{name} trains a tensor that is in none of the Brain's modules, so it would "
                    "never be saved. Put it in a module, and make the optimizer after the model."
                )


def _walk(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _ATOMS) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict | list | tuple) and not is_stateful(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, _ATOMS):
                yield from _walk(f"{name}.{key}" if name else str(key), item, seen)
    else:
        yield name, value
