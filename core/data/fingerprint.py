"""Fingerprint a function with all that it refers to: code, settings and weights.

The user's own code is followed wherever it leads. Of an installed library, only the functions and
classes that it names are looked at.
"""

import dis
import hashlib
import importlib
import importlib.util
import logging
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch

from motet.utils.internals import forward_hooks

PLAIN = str | bytes | int | float | Path | np.generic | torch.dtype | None
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
PACKAGES = re.compile(r"\b(site|dist)-packages\b")
# What says where a step runs or reports, and nothing about its result.
IGNORED = logging.Logger | torch.device
# What `Module` keeps for itself. Children, weights and forward hooks are described by their names.
MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) - {"training"}


def fingerprint(value: Any) -> str:
    return Fingerprinter().digest(value)


class Fingerprinter:
    """Makes digests that are equal in every process, and change when a value does.

    The module named `home` counts as the user's code, wherever it is installed.
    """

    def __init__(self, home: str | None = None) -> None:
        self.home = home
        # Objects are described in turn and referred to by number, so depth and cycles are safe.
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.open_containers: set[int] = set()
        # The names that a function uses and that had no value yet.
        self.undefined: list[tuple[FunctionType, str]] = []

    def digest(self, value: Any) -> str:
        done = len(self.objects)
        digest = hashlib.sha256(repr(self._describe(value)).encode())
        while done < len(self.objects):
            digest.update(repr(self._describe_object(self.objects[done])).encode())
            done += 1
        return digest.hexdigest()

    def digest_of_late_names(self) -> str:
        """For what has been defined since `digest`, such as a helper further down in a script."""
        return self.digest([_variables(func).get(name) for func, name in self.undefined])

    def _describe(self, value: Any) -> Any:
        if isinstance(value, PLAIN):
            return value
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return self._describe(value.tolist())
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, torch.Tensor):
            raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return value.dtype, tuple(value.shape), self._describe(raw)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self._describe(value.co_consts)
        if isinstance(value, IGNORED) or id(value) in self.open_containers:
            return type(value).__name__
        if isinstance(value, ModuleType | BuiltinFunctionType):
            return value.__name__
        if isinstance(own := getattr(value, "fingerprint", None), str):
            return own
        if isinstance(value, Mapping | set | frozenset | list | tuple):
            self.open_containers.add(id(value))
            items = self._describe_items(value)
            self.open_containers.remove(id(value))
            return [items, self._number(value)] if self._is_own(type(value).__module__) else items
        return self._number(value)

    def _number(self, value: Any) -> str:
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        return f"#{self.numbers[id(value)]}"

    def _describe_items(self, value: Any) -> list[Any]:
        if isinstance(value, Mapping):
            return [(self._describe(key), self._describe(item)) for key, item in value.items()]
        if isinstance(value, set | frozenset):
            # A set's order differs between processes, so its objects can't be numbered in it.
            return sorted(map(self._describe_alone, value))
        return [self._describe(item) for item in value]

    def _describe_alone(self, value: Any) -> str:
        if isinstance(value, PLAIN):
            return repr(value)
        alone = Fingerprinter(self.home)
        alone.open_containers = self.open_containers
        return alone.digest(value)

    def _describe_object(self, value: Any) -> Any:
        parts: Any
        if isinstance(value, FunctionType):
            parts = value.__code__, value.__defaults__, value.__kwdefaults__, self._used_by(value)
        elif isinstance(value, type):
            parts = value.__qualname__, value.__bases__, self._members(value)
        elif isinstance(value, MethodType):
            parts = value.__func__, value.__self__
        elif isinstance(value, partial):
            parts = value.func, value.args, value.keywords
        elif isinstance(value, property):
            parts = value.fget
        elif isinstance(value, cached_property):
            parts = value.func
        elif isinstance(value, torch.nn.Module):
            parts = type(value), self._settings(value), _contents(value)
        else:
            parts = type(value), self._settings(value), getattr(value, "__wrapped__", None)
        return self._describe(parts)

    def _members(self, kind: type) -> dict[str, Any]:
        """A class's methods, and the constants of one that the user wrote."""
        # torch patches its own classes when a model is compiled.
        if kind.__module__.startswith("torch."):
            return {"forward": vars(kind).get("forward")}
        is_own = self._is_own(kind.__module__)
        return {
            name: member
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType) or (is_own and not name.startswith("__"))
        }

    def _settings(self, value: Any) -> Any:
        attributes = dict(getattr(value, "__dict__", {}))
        for kind in type(value).__mro__:
            for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
                if isinstance(member, MemberDescriptorType):
                    attributes[name] = getattr(value, name, None)
        if not attributes:
            # Such as a compiled pattern, a range or a date.
            return None if " at 0x" in (text := repr(value)) else text
        is_own, is_module = self._is_own(type(value).__module__), isinstance(value, torch.nn.Module)
        # A library's private attributes are mostly caches, handles and locks.
        return {
            name: item
            for name, item in attributes.items()
            if not name.startswith("_") or is_own or (is_module and isinstance(item, PLAIN))
            if not (is_module and name in MODULE_INTERNALS)
        }

    def _used_by(self, func: FunctionType) -> dict[str, Any]:
        """The values of the variables that a function reads from outside itself."""
        variables = _variables(func)
        if not self._is_own(func.__globals__.get("__name__")):
            # A decorator holds the function that it wraps in its closure.
            held = {name: variables.get(name) for name in func.__code__.co_freevars}
            return {name: v for name, v in held.items() if callable(v) or isinstance(v, PLAIN)}
        codes = list(_codes_in(func.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used: dict[str, Any] = self._imports(func, steps)
        for name in dict.fromkeys([*names, *func.__code__.co_freevars]):
            if name not in variables:
                self.undefined.append((func, name))
            elif isinstance(value := variables[name], Mapping):
                used[name] = _entries_read(value, name, steps)
            else:
                used[name] = value
        # Of a module of helpers, only what the function names matters.
        attributes = dict.fromkeys(name for code in codes for name in code.co_names)
        modules = [value for value in used.values() if isinstance(value, ModuleType)]
        for module in modules:
            for name in attributes if self._is_own(module.__name__) else ():
                if name in vars(module):
                    used[f"{module.__name__}.{name}"] = member = vars(module)[name]
                    if isinstance(member, ModuleType) and member not in modules:
                        modules.append(member)
        return used

    def _imports(self, func: FunctionType, steps: list[dis.Instruction]) -> dict[str, Any]:
        """The user's modules that a function imports as it runs."""
        modules = {}
        steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            with suppress(ImportError, ValueError):
                package = func.__globals__.get("__package__")
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                if self._is_own(name):
                    importlib.__import__(name, fromlist=names.argval or ())
                    modules[f"import {name}"] = sys.modules[name]
        return modules

    def _is_own(self, module: str | None) -> bool:
        return module is None or module == self.home or not _is_installed(module)


@cache
def _is_installed(module: str) -> bool:
    """Whether a module is part of Python, Motet or an installed library."""
    package = module.partition(".")[0]
    if package in ("motet", *sys.builtin_module_names):
        return True
    spec = None
    if not package.startswith("__"):
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(package)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(
        place == "frozen" or place.startswith(STANDARD_LIBRARY) or bool(PACKAGES.search(place))
        for place in places
    )


def _contents(module: torch.nn.Module) -> list[Any]:
    """A module's children, weights, hooks and TorchScript."""
    return [
        dict(module.named_children()),
        dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False)),
        forward_hooks(module),
        getattr(module, "code", None) if isinstance(module, torch.jit.ScriptModule) else None,
    ]


def _variables(func: FunctionType) -> dict[str, Any]:
    variables = dict(func.__globals__)
    for name, cell in zip(func.__code__.co_freevars, func.__closure__ or (), strict=True):
        variables.pop(name, None)
        with suppress(ValueError):
            variables[name] = cell.cell_contents
    return variables


def _entries_read(mapping: Mapping[Any, Any], name: str, steps: list[dis.Instruction]) -> Any:
    """Of all the hyperparameters, a step that only reads `hparams["a"]` depends on that one."""
    keys = []
    for place, step in enumerate(steps):
        if step.argval == name and step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            first, second = [*steps[place + 1 : place + 3], step, step][:2]
            is_subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
            if first.opname == "LOAD_CONST" and is_subscript:
                keys.append(first.argval)
            elif (first.argval, second.opname) == ("get", "LOAD_CONST") and _ends_key(steps, place):
                keys.append(second.argval)
            else:
                return mapping
    return {key: mapping[key] for key in keys if key in mapping} or mapping


def _ends_key(steps: list[dis.Instruction], place: int) -> bool:
    """Whether the constant in `name.get(constant ...` is the whole key: a default may follow."""
    following = (step.opname for step in steps[place + 3 : place + 5])
    return any(name.startswith(("CALL", "PRECALL")) for name in following)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)
