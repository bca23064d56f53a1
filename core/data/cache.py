"""Keep a costly step's results on disk."""

import hashlib
import inspect
import json
import logging
import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from motet.core.data.pipeline import DynamicItem
from motet.utils import plain
from motet.utils.errors import InputError
from motet.utils.files import PathLike, atomic_path
from motet.utils.seeds import seed_host

logger = logging.getLogger(__name__)

# How far to follow what a step refers to.
DEPTH = 8


def cached(folder: PathLike, version: Any = None) -> Callable[[DynamicItem], DynamicItem]:
    """Store a step's results under `folder`. Put this above `takes` and `provides`.

    A result is reused while the step's arguments and the files that they name are unchanged, and
    so are its code and the settings and weights that it refers to as it is decorated. Change
    `version` for anything else. Ranks, workers and jobs may share the folder.
    """

    def decorate(step: DynamicItem) -> DynamicItem:
        if not isinstance(step, DynamicItem) or not step.provides:
            raise InputError("Put @cached(FOLDER) above a step's @takes and @provides.")
        recipe = _digest([_describe(part, DEPTH) for part in (step.func, step.keys, version)])
        store = _Store(step, Path(folder).absolute() / recipe[:16])
        return replace(step, func=store, provides=tuple(step.keys))

    return decorate


class _Store:
    def __init__(self, step: DynamicItem, folder: Path) -> None:
        self.step, self.folder, self.__name__ = step, folder, step.name
        self.has_warned = False

    def __call__(self, *args: Any) -> Any:
        key = _digest([[_describe(arg, DEPTH), _file_version(arg)] for arg in args])
        path = self.folder / key[:2] / f"{key[2:32]}.safetensors"
        try:
            values = _load(path)
        except (OSError, SafetensorError, ValueError, KeyError):
            # Later steps must draw the same random numbers whether or not this one had to run.
            with _own_randomness(_digest([_describe(arg, DEPTH) for arg in args])), torch.no_grad():
                results = [value for _, value in self.step.results(*args)]
            values = self._save(path, results)
        return values if len(values) > 1 else values[0]

    def _save(self, path: Path, values: list[Any]) -> list[Any]:
        """Returns the values as a later call will get them."""
        tensors: dict[str, torch.Tensor] = {}

        def set_aside(value: Any, where: str) -> Any:
            name = str(len(tensors))
            if isinstance(value, torch.Tensor):
                tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
                return {"$tensor": name}
            if isinstance(value, np.ndarray | np.number):
                tensors[name] = torch.from_numpy(np.array(value, order="C"))
                return {"$array": name}
            return plain.refuse(value, where)

        stored = plain.encode(values, f"The result of {self.__name__}", set_aside)
        try:
            with atomic_path(path) as temporary:
                temporary.write_bytes(save(tensors, {"values": json.dumps(stored)}))
        except OSError as error:
            if not self.has_warned:
                logger.warning("%s goes on without its cache: %s", self.__name__, error)
            self.has_warned = True
        return _decode(stored, tensors.__getitem__)


def _load(path: Path) -> list[Any]:
    with safe_open(path, "pt") as file:
        stored = json.loads(file.metadata()["values"])
        return _decode(stored, lambda name: file.get_tensor(name).clone())


def _decode(stored: Any, tensor: Callable[[str], torch.Tensor]) -> list[Any]:
    return plain.decode(
        stored, {"$tensor": tensor, "$array": lambda name: tensor(name).numpy()[()]}
    )


@contextmanager
def _own_randomness(key: str) -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed_host(key)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _file_version(value: Any) -> tuple[int, int] | None:
    name = value.get("file") if isinstance(value, Mapping) else value
    if isinstance(name, str | Path) and os.sep in str(name):
        with suppress(OSError, ValueError):
            status = Path(name).stat()
            return status.st_size, status.st_mtime_ns
    return None


def _describe(value: Any, depth: int) -> Any:
    """Plain values that are equal in every process, and change when `value` does."""
    if value is None or isinstance(
        value, str | bytes | int | float | Path | np.generic | torch.dtype
    ):
        return value
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, torch.Tensor):
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return value.dtype, tuple(value.shape), _describe(raw, depth)
    if inspect.ismodule(value) or inspect.isclass(value) or inspect.isbuiltin(value):
        return value.__name__
    if isinstance(fingerprint := getattr(value, "fingerprint", None), str):
        return fingerprint
    if not depth or isinstance(value, logging.Logger):
        return type(value).__name__
    return _describe_parts(value, partial(_describe, depth=depth - 1))


def _describe_parts(value: Any, describe: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return [(describe(key), describe(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(repr(describe(item)) for item in value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, torch.nn.Module):
        return [
            (name, type(module).__name__, describe(_settings(module)))
            for name, module in value.named_modules()
        ], describe(dict(value.named_parameters()) | dict(value.named_buffers()))
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        return describe([value.__func__, value.__self__])
    if isinstance(value, FunctionType):
        return _describe_function(value, describe)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, describe(value.co_consts)
    return type(value).__name__, describe(_settings(value))


def _describe_function(func: FunctionType, describe: Callable[[Any], Any]) -> Any:
    codes = list(_codes_in(func.__code__))
    used = {name: func.__globals__.get(name) for code in codes for name in code.co_names}
    for name, cell in zip(func.__code__.co_freevars, func.__closure__ or (), strict=True):
        with suppress(ValueError):
            used[name] = cell.cell_contents
    texts = [text for code in codes for text in code.co_consts if isinstance(text, str)]
    for name, value in used.items():
        if isinstance(value, FunctionType) and value.__module__ != func.__module__:
            used[name] = value.__qualname__
        elif isinstance(value, Mapping):
            # Of all the hyperparameters, only those that the step names matter to it.
            used[name] = {key: value[key] for key in texts if key in value} or value
    defaults = func.__defaults__, func.__kwdefaults__
    return describe(func.__code__), describe(defaults), describe(used)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _settings(value: Any) -> dict[str, Any]:
    attributes = getattr(value, "__dict__", {})
    return {name: item for name, item in attributes.items() if not name.startswith("_")}
