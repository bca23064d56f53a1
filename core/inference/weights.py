"""Weights as safetensors. Tied tensors are stored once."""

import json
from collections.abc import Hashable, Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from motet.core.checkpoint.tensor_file import DTYPES, memory_of, safetensors_pieces
from motet.utils.errors import InputError


def save_weights(state: Mapping[str, Tensor], path: Path) -> None:
    tensors, ties = {}, {}
    owners: dict[Hashable, str] = {}
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor):
            raise InputError(f"'{name}' is a {type(tensor).__name__}; only tensors are exported.")
        if tensor.dtype not in DTYPES:
            raise InputError(f"'{name}' is of type {tensor.dtype}, which safetensors can't hold.")
        if (owner := owners.setdefault(memory_of(tensor), name)) != name:
            ties[name] = owner
        else:
            tensors[name] = tensor
    with path.open("wb") as file:
        file.writelines(safetensors_pieces(tensors, {"ties": json.dumps(ties)}))


def load_weights(modules: nn.Module, path: Path) -> None:
    try:
        with safe_open(path, "pt") as file:
            state = {name: file.get_tensor(name) for name in file.offset_keys()}
            ties = json.loads((file.metadata() or {}).get("ties", "{}"))
        state |= {name: state[owner] for name, owner in ties.items()}
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again.") from None
    if difference := first_difference(modules.state_dict(), state):
        raise InputError(f"{path} doesn't fit the model's modules: {difference}.")
    modules.load_state_dict(state)


def first_difference(built: Mapping[str, Tensor], trained: Mapping[str, Tensor]) -> str | None:
    for name in (*built, *trained):
        if name not in built or name not in trained:
            return f"'{name}' is only in the {'modules' if name in built else 'weights'}"
        if not nn.parameter.is_lazy(built[name]) and built[name].shape != trained[name].shape:
            shapes = list(built[name].shape), list(trained[name].shape)
            return f"'{name}' is built as {shapes[0]} and was trained as {shapes[1]}"
    return None
