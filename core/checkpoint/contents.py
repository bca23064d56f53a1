"""A tree of state as two files: its tensors in safetensors, and the rest in JSON."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from motet.utils import plain
from motet.utils.errors import JobError
from motet.utils.files import CHUNK_BYTES

STATE, TENSORS = "state.json", "tensors.safetensors"
AVERAGE = "moving average"  # The object that holds the weights of --ema_decay.
_DTYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.uint16: "U16",
    torch.int32: "I32",
    torch.uint32: "U32",
    torch.int64: "I64",
    torch.uint64: "U64",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
}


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

    def __init__(self, state: dict[str, Any]) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._key_of: dict[tuple[Any, ...], str] = {}
        self._parameters: list[str] = []
        self.tree = {name: plain.encode(value, name, self._encode) for name, value in state.items()}

    def copy_aside(self) -> None:
        for key, tensor in self.tensors.items():
            self.tensors[key] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)

    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.tree).encode())
        for tensor in self.tensors.values():
            digest.update(_bytes_of(tensor.cpu().contiguous()))
        return digest.hexdigest()

    def write(self, folder: Path) -> dict[str, dict[str, Any]]:
        """Returns each file's size and checksum."""
        self._refuse_nonfinite_weights()
        return {
            STATE: write_file(folder / STATE, [json.dumps(self.tree).encode()]),
            TENSORS: write_file(folder / TENSORS, self._safetensors()),
        }

    def _encode(self, value: Any, where: str) -> Any:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            if value.is_complex():
                parts = torch.view_as_real(value.detach().resolve_conj())
                return {"$complex": self._encode(parts, where)}
            if value.dtype in _DTYPES:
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
        view = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if view not in self._key_of:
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

    def _safetensors(self) -> Iterator[Any]:
        """In pieces, so that one pass writes and checksums, with no copy and without the GIL."""
        # Widest first keeps every tensor aligned.
        ordered = sorted(self.tensors.items(), key=lambda item: -item[1].element_size())
        header, offset = {}, 0
        for key, tensor in ordered:
            span = [offset, offset := offset + tensor.numel() * tensor.element_size()]
            header[key] = {
                "dtype": _DTYPES[tensor.dtype],
                "shape": tensor.shape,
                "data_offsets": span,
            }
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        yield len(text).to_bytes(8, "little") + text
        for _, tensor in ordered:
            data = _bytes_of(tensor)
            for start in range(0, len(data), CHUNK_BYTES):
                yield data[start : start + CHUNK_BYTES]


class Stored:
    """The state in a checkpoint's folder. Each `read` gives values of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tree = json.loads((folder / STATE).read_text(encoding="utf-8"))

    @property
    def names(self) -> list[str]:
        return list(self._tree)

    def __contains__(self, name: str) -> bool:
        return name in self._tree

    def read(self, name: str) -> Any:
        with self._decoders() as decoders:
            return plain.decode(self._tree[name], decoders)

    def read_averaged(self, name: str) -> Any:
        """An object's state as it was validated: with the moving average of its weights, if any."""
        averages = self._tree.get(AVERAGE, {}).get("weights", {}).get(name)
        if not averages:
            return self.read(name)
        with self._decoders() as decoders:
            state, averaged = (
                plain.decode(self._tree[name], decoders),
                plain.decode(averages, decoders),
            )
        return state | {key: tensor.to(state[key].dtype) for key, tensor in averaged.items()}

    @contextmanager
    def _decoders(self) -> Iterator[dict[str, Any]]:
        frozen = cache(_frozen_weights)
        with safe_open(self.folder / TENSORS, framework="pt") as file:
            yield {
                # A mapped tensor would keep a pruned checkpoint's space in use.
                "$tensor": lambda key: file.get_tensor(key).clone(),
                "$on device": _to_accelerator,
                "$in source": lambda place: frozen().read(*place),
                "$complex": torch.view_as_complex,
                "$array": torch.Tensor.numpy,
                "$number": lambda tensor: tensor.numpy()[()],
                "$size": torch.Size,
                "$dtype": lambda name: getattr(torch, name),
            }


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


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    if not tensor.numel():
        return memoryview(b"")
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data
