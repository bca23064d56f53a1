"""Keep a costly step's results on disk."""

import json
import logging
import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from motet.core.data.fingerprint import Fingerprinter, fingerprint
from motet.core.data.pipeline import DynamicItem
from motet.core.data.segment import Segment
from motet.core.data.sources import source_of
from motet.core.data.tables import AUDIO_FILE
from motet.utils import plain
from motet.utils.errors import InputError
from motet.utils.files import PathLike, atomic_path
from motet.utils.seeds import seed_host
from motet.utils.stores.requests import url_of

logger = logging.getLogger(__name__)


def cached(folder: PathLike, version: Any = None) -> Callable[[DynamicItem], DynamicItem]:
    """Store a step's results under `folder`. Put this above `takes` and `provides`.

    A result is reused while the step's arguments and the files that they name are unchanged, and
    so are the code, settings and weights that it refers to as it is decorated. Change `version`
    for anything else, such as a library's release.
    Ranks, workers and jobs may share the folder.
    """

    def decorate(step: DynamicItem) -> DynamicItem:
        if not isinstance(step, DynamicItem) or not step.provides:
            raise InputError("Put @cached(FOLDER) above a step's @takes and @provides.")
        store = _Store(step, Path(folder).absolute(), version)
        return replace(step, func=store, provides=tuple(step.keys))

    return decorate


class _Store:
    """Calls a step, unless its result is on disk."""

    def __init__(self, step: DynamicItem, root: Path, version: Any) -> None:
        self.step, self.root, self.__name__ = step, root, step.name
        self.has_warned = False
        home = getattr(step.func, "__globals__", {}).get("__name__")
        self.fingerprinter = Fingerprinter(home)
        self.fingerprint = self.fingerprinter.digest([step.func, step.keys, version])

    @cached_property
    def folder(self) -> Path:
        late = self.fingerprinter.digest_of_late_names()
        return self.root / fingerprint([self.fingerprint, late])[:16]

    def __getstate__(self) -> dict[str, Any]:
        """A worker uses the folder that this process would."""
        return vars(self) | {"folder": self.folder, "fingerprinter": None}

    def __call__(self, *args: Any) -> Any:
        arguments = fingerprint(args)
        key = fingerprint([arguments, _file_versions(args)])
        path = self.folder / key[:2] / f"{key[2:32]}.safetensors"
        try:
            values = _load(path)
        except (OSError, SafetensorError, ValueError, KeyError):
            # Later steps must draw the same random numbers whether or not this one had to run.
            with _own_randomness(arguments), torch.no_grad():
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


def _file_versions(value: Any) -> Any:
    """The versions of the files that an argument names."""
    if isinstance(value, Mapping):
        return _file_versions(list(value.values()))
    if isinstance(value, list | tuple):
        return [_file_versions(item) for item in value]
    name = str(value) if isinstance(value, str | Path) else ""
    if url_of(name) and not AUDIO_FILE.search(name):  # Such as the page that a recording is from.
        return None
    return source_of(Segment(name)).version() if os.sep in name or "." in name[1:] else None
