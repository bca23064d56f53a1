"""`--compile`: a model's repeated blocks train through `torch.compile`, once for all layers."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MethodType
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import nn

from motet.core.runs.contents import COMPILED
from motet.utils.files import atomic_path
from motet.utils.internals import compiler_errors, compiler_settings

logger = logging.getLogger(__name__)


class Compiler:
    """Lends the blocks a compiled `forward` for each training step.

    Evaluation and exports thus compute eagerly, and a block's hooks stay outside its graph.
    """

    def __init__(self, folder: Path | None, is_writer: bool) -> None:
        """The run's `folder` keeps the compiled code, since a resume may land on a new node."""
        can_store = hasattr(torch.compiler, "save_cache_artifacts")  # From torch 2.7 on.
        self._file, self._is_writer = folder / COMPILED if folder and can_store else None, is_writer
        self._blocks: list[nn.Module] = []
        self._forwards: dict[type[nn.Module], Callable[..., Any]] = {}
        self._stored: list[bytes] = []

    def prepare(self, modules: Mapping[str, nn.Module]) -> None:
        self._blocks = list(dict.fromkeys(b for each in modules.values() for b in blocks_of(each)))
        if not self._forwards and self._file:
            with suppress(OSError, BadZipFile), ZipFile(self._file) as archive:
                for name in archive.namelist():
                    torch.compiler.load_cache_artifacts(archive.read(name))
        kinds = dict.fromkeys(map(type, self._blocks))
        if new := [kind for kind in kinds if kind not in self._forwards]:
            logger.info("Compiling %s in the first steps.", ", ".join(k.__name__ for k in new))
            self._forwards |= {kind: _compiled_forward(kind) for kind in new}

    @contextmanager
    def applied(self) -> Iterator[None]:
        blocks = [each for each in self._blocks if "forward" not in vars(each)]
        for block in blocks:
            vars(block)["forward"] = MethodType(self._forwards[type(block)], block)
        try:
            with compiler_settings():
                yield
        finally:
            for block in blocks:
                del vars(block)["forward"]

    def store(self) -> None:
        if not (self._file and self._is_writer):
            return
        code, _ = torch.compiler.save_cache_artifacts() or (b"", None)
        if code and code not in self._stored:
            self._stored.append(code)  # torch loads only what was new in each.
            # On a full disk the checkpoint says so, and this can be made again.
            with suppress(OSError), atomic_path(self._file) as path, ZipFile(path, "w") as archive:
                for number, each in enumerate(self._stored):
                    archive.writestr(str(number), each)


def blocks_of(module: nn.Module) -> list[nn.Module]:
    """The layers of a module's stacks, or else the outermost of the user's modules in it."""
    return _outermost_layers(module) or _outermost_of_users(module)


def _outermost_layers(module: nn.Module) -> list[nn.Module]:
    parts = list(module.children())
    is_stack = type(module) in (nn.ModuleList, nn.Sequential) and len(set(map(type, parts))) == 1
    if is_stack and all(_has_weights(part) and list(part.children()) for part in parts):
        return parts
    return [layer for part in parts for layer in _outermost_layers(part)]


def _outermost_of_users(module: nn.Module) -> list[nn.Module]:
    if type(module).__module__.startswith(("motet.core.", "torch.")):
        return [found for part in module.children() for found in _outermost_of_users(part)]
    return [module] * _has_weights(module)


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _compiled_forward(kind: type[nn.Module]) -> Callable[..., Any]:
    """As one graph, which fails before any of it has run, so that eager code can take over."""
    run: Callable[..., Any] = torch.compile(kind.forward, dynamic=True, fullgraph=True)

    def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal run
        try:
            return (run if module.training else kind.forward)(module, *args, **kwargs)
        except compiler_errors() as error:
            if run is kind.forward:
                raise
            run, reason = kind.forward, " ".join(str(error).strip().split("\n")[:2])
        result = run(module, *args, **kwargs)  # A fault of its own is raised here, plainly.
        logger.warning("%s can't be compiled, and runs eagerly: %.300s", kind.__name__, reason)
        return result

    return forward
