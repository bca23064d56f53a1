"""A tree of state as two files: its tensors in safetensors, and the rest in JSON."""

import hashlib
import json
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from motet.core.checkpoint.catalog import part_files, parts_in
from motet.core.checkpoint.parts import merge
from motet.core.checkpoint.tensor_file import DTYPES, bytes_of, memory_of, safetensors_pieces
from motet.utils import plain
from motet.utils.errors import JobError

STATE, TENSORS = "state.json", "tensors.safetensors"
AVERAGE = "moving average"  # The object that holds the weights of --ema_decay.


@dataclass
class OnDevice:
    """A tensor that is to come back on the accelerator, since no module will move it there."""

    tensor: torch.Tensor

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it on the CPU, since the rank that gets it has another GPU."""
        return OnDevice, (self.tensor.detach().cpu(),)


@dataclass
class InSource:
    """A frozen weight that is not stored, since the pretrained model `source` holds it."""

    source: str
    digest: str


class Contents:
    """State split into JSON and tensors. It shares memory with the training until `copy_aside`."""

    def __init__(self, state: dict[str, Any], number: int | None = None) -> None:
        """`number` makes it that part of a sharded checkpoint."""
        self.number = number
        self.part: Contents | None = None  # What only this rank holds, if the model is sharded.
        self.tensors: dict[str, torch.Tensor] = {}
        self._key_of: dict[Hashable, str] = {}
        self._parameters: list[str] = []
        self.tree = {name: plain.encode(value, name, self._encode) for name, value in state.items()}

    def copy_aside(self) -> None:
        for key, tensor in self.tensors.items():
            self.tensors[key] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)

    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.tree).encode())
        for tensor in self.tensors.values():
            digest.update(bytes_of(tensor))
        return digest.hexdigest()

    def write(self, folder: Path) -> dict[str, dict[str, Any]]:
        """Returns each file's size and checksum."""
        self._refuse_nonfinite_weights()
        tree, tensors = (STATE, TENSORS) if self.number is None else part_files(self.number)
        return {
            tree: write_file(folder / tree, [json.dumps(self.tree).encode()]),
            tensors: write_file(folder / tensors, safetensors_pieces(self.tensors)),
        }

    def _encode(self, value: Any, where: str) -> Any:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            if value.is_complex():
                parts = torch.view_as_real(value.detach().resolve_conj())
                return {"$complex": self._encode(parts, where)}
            if value.dtype in DTYPES:
                return {"$tensor": self._add(value, where)}
        if isinstance(value, OnDevice):
            return {"$on device": self._encode(value.tensor, where)}
        if isinstance(value, InSource):
            return {"$in source": [value.source, value.digest]}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            tag = "$array" if isinstance(value, np.ndarray) else "$number"
            return {tag: self._encode(torch.from_numpy(np.array(value, order="C")), where)}
        if isinstance(value, torch.Size):
            return {"$size": list(value)}
        if isinstance(value, torch.dtype):
            return {"$dtype": str(value).removeprefix("torch.")}
        return plain.refuse(value, where)

    def _add(self, tensor: torch.Tensor, where: str) -> str:
        """Tied weights are stored once."""
        if (view := memory_of(tensor)) not in self._key_of:
            key = where if where not in self.tensors else f"{where}#{len(self.tensors)}"
            self._key_of[view], self.tensors[key] = key, tensor.detach()
            if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point():
                self._parameters.append(key)
        return self._key_of[view]

    def _refuse_nonfinite_weights(self) -> None:
        for key in self._parameters:
            tensor = self.tensors[key]
            if tensor.numel() and not all(bound.isfinite() for bound in tensor.aminmax()):
                raise JobError(
                    f"The weights in {key} are no longer finite, so they were not saved. The "
                    "earlier checkpoints are intact: resume with a lower learning rate."
                )


class Stored:
    """The state in a checkpoint's folder, with the parts of a sharded one put together."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # What all ranks hold can be read from a disk that lacks the others' parts.
        files = {STATE: TENSORS} | parts_in(folder)
        self._trees = {
            folder / tensors: json.loads((folder / tree).read_text(encoding="utf-8"))
            for tree, tensors in files.items()
        }
        self._tree = self._trees[folder / TENSORS]

    @property
    def names(self) -> list[str]:
        return list(self._tree)

    def __contains__(self, name: str) -> bool:
        return name in self._tree

    def read(self, name: str) -> Any:
        """An object's state, in memory of its own."""
        return self._decode(name, torch.clone, {})

    def map(self, name: str, stand_ins: Mapping[str, Any] | None = None) -> Any:
        """Like `read`, but tensors are read only when used, and keep the file's space in use.

        `stand_ins` replace, by key, frozen weights that would be read from a pretrained model.
        """
        return self._decode(name, lambda tensor: tensor, stand_ins or {})

    def read_averaged(self, name: str, stand_ins: Mapping[str, Any] | None = None) -> Any:
        """Like `map`, as it was validated: with the moving average of its weights, if any."""
        state = self.map(name, stand_ins)
        if AVERAGE not in self or not (averages := self.map(AVERAGE)["weights"].get(name)):
            return state
        return state | {key: tensor.to(state[key].dtype) for key, tensor in averages.items()}

    def _decode(self, name: str, keep: Callable[[Any], Any], stand_ins: Mapping[str, Any]) -> Any:
        states, frozen = list[Any](), cache(_frozen_weights)
        for path, trees in self._trees.items():
            if states and name not in trees:
                continue
            tree = trees[name]
            unread = {k: v for k, v in stand_ins.items() if "$in source" in tree.get(k, ())}
            with safe_open(path, framework="pt") as file:
                decoders: dict[str, Any] = {
                    "$tensor": lambda key: keep(file.get_tensor(key)),
                    "$on device": _to_accelerator,
                    "$in source": lambda place: frozen().read(*place),
                    "$complex": torch.view_as_complex,
                    "$array": torch.Tensor.numpy,
                    "$number": lambda tensor: tensor.numpy()[()],
                    "$size": torch.Size,
                    "$dtype": lambda name: getattr(torch, name),
                }
                state = plain.decode(tree | dict.fromkeys(unread) if unread else tree, decoders)
            states.append(state | unread if unread else state)
        return reduce(merge, states)


def write_file(path: Path, pieces: Iterable[Any]) -> dict[str, Any]:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
        return {"bytes": file.tell(), "sha256": digest.hexdigest()}


def _frozen_weights() -> Any:
    # Imported here because it is slow to load, and few runs need it.
    from motet.core.pretrained.frozen import FrozenWeights

    return FrozenWeights()


def _to_accelerator(tensor: torch.Tensor) -> torch.Tensor:
    if torch.cuda.is_initialized():
        return tensor.cuda()
    return tensor.to("mps") if torch.backends.mps.is_available() else tensor
