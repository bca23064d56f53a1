"""Weights that a checkpoint leaves in their source, and finds again by their digest."""

import pickle
import zlib
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from motet.core.pretrained.sources import find_pretrained, weight_files
from motet.utils.errors import InputError

# The file and the name of each weight of the sources that this process has read, by its digest.
# So a run resumes from a source that has moved.
_places: dict[str, tuple[Path, str]] = {}


def digest_of(weight: Tensor) -> str:
    """Checksums of its quarters, since a cryptographic hash would hold up every checkpoint."""
    seed = zlib.crc32(f"{weight.dtype} {list(weight.shape)}".encode())
    data = weight.detach().cpu().contiguous().view(-1).view(torch.uint8)
    return "".join(f"{zlib.crc32(part.numpy().data, seed):08x}" for part in data.tensor_split(4))


def digests_in(folder: Path) -> set[str]:
    """Those of a source's weights, as float32."""
    found = {
        digest_of(weight.float()): (file, name)
        for file in weight_files(folder)
        for name, weight in _read(file).items()
    }
    _places.update(found)
    return set(found)


class FrozenWeights:
    """Reads the weights that a checkpoint names. Each file is opened once."""

    def __init__(self) -> None:
        self._files: dict[Path, dict[str, Tensor]] = {}

    def read(self, source: str, digest: str) -> Tensor:
        problem = f"The checkpoint leaves its frozen weights in {source}"
        try:
            for file, name in _candidates(source, digest):
                if file not in self._files:
                    self._files[file] = _read(file)
                weight = self._files[file].get(name, torch.empty(0)).to(torch.float32, copy=True)
                if digest_of(weight) == digest:
                    return weight
        except InputError as error:
            raise InputError(f"{problem}, so put that model back. {error}") from None
        raise InputError(f"{problem}, which has other weights now. Put the earlier model back.")


def _candidates(source: str, digest: str) -> Iterator[tuple[Path, str]]:
    if digest in _places and _places[digest][0].exists():
        yield _places[digest]
    if digest in digests_in(find_pretrained(source, weights=True)):
        yield _places[digest]


def _read(file: Path) -> dict[str, Tensor]:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        return torch.load(file, map_location="cpu", weights_only=True)
    except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError) as error:
        raise InputError(f"Can't read the weights in {file}: {error}") from None
