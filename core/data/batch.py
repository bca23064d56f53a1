"""Collate utterances into a batch."""

from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch

from motet.core.porting.lengths import convert_lengths_for_speechbrain
from motet.utils.errors import InputError, did_you_mean


class PaddedData(NamedTuple):
    """Rows padded with zeros along axis 1, and their lengths as int64."""

    data: torch.Tensor
    lengths: torch.Tensor

    @property
    def relative_lengths(self) -> torch.Tensor:
        return self.lengths / max(self.data.shape[1], 1)


class PaddedBatch:
    """Fields by attribute or key: tensors padded, numbers stacked, and the rest in lists.

    >>> batch = PaddedBatch([{"id": "a", "sig": torch.ones(1)}, {"id": "b", "sig": torch.ones(2)}])
    >>> batch.id, batch.sig.data.tolist(), batch.sig.lengths.tolist()
    (['a', 'b'], [[1.0, 0.0], [1.0, 1.0]], [1, 2])
    """

    def __init__(self, examples: Sequence[Mapping[str, Any]]) -> None:
        if not examples:
            raise InputError("A batch needs at least one utterance.")
        convert_lengths_for_speechbrain()
        self._size = len(examples)
        self._fields = {key: _collate(key, [row[key] for row in examples]) for key in examples[0]}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, key: str) -> Any:
        if key not in self._fields:
            raise KeyError(self._lacks(key))
        return self._fields[key]

    def __getattr__(self, key: str) -> Any:
        # Unpickling asks for special methods before there are any fields.
        if key.startswith("__") or key == "_fields":
            raise AttributeError(key)
        if key not in self._fields:
            raise AttributeError(self._lacks(key))
        return self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[Any]:
        """The fields' values, so that a batch unpacks in the order of its output keys."""
        return iter(self._fields.values())

    def __repr__(self) -> str:
        return f"PaddedBatch({len(self)} utterances: {', '.join(self._fields)})"

    def keys(self) -> KeysView[str]:
        return self._fields.keys()

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "PaddedBatch":
        """Move the tensors, in place as a module's `to` does."""
        return self._apply(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "PaddedBatch":
        return self._apply(torch.Tensor.pin_memory)

    def _apply(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "PaddedBatch":
        for key, value in self._fields.items():
            if isinstance(value, PaddedData):
                self._fields[key] = PaddedData(*map(change, value))
            elif isinstance(value, torch.Tensor):
                self._fields[key] = change(value)
        return self

    def _lacks(self, key: str) -> str:
        return (
            f"The batch has no '{key}'; the dataset's output keys are "
            f"{', '.join(self._fields)}.{did_you_mean(key, self._fields)}"
        )


def _collate(key: str, values: list[Any]) -> Any:
    if all(isinstance(value, int | float) for value in values):
        return torch.tensor(values)
    if not all(isinstance(value, torch.Tensor | np.ndarray | np.number) for value in values):
        return values
    # Copied, since torch takes neither read-only nor reversed arrays.
    tensors = [v if isinstance(v, torch.Tensor) else torch.from_numpy(np.array(v)) for v in values]
    if len({tensor.ndim for tensor in tensors}) > 1:
        shapes = sorted({tuple(tensor.shape) for tensor in tensors}, key=len)
        raise InputError(f"Can't batch '{key}': it has shapes {shapes[0]} and {shapes[-1]}.")
    return _pad(tensors) if tensors[0].ndim else torch.stack(tensors)


def _pad(tensors: list[torch.Tensor]) -> PaddedData:
    # `torch.tensor([])`, the tokens of an empty transcript, is float by accident.
    dtypes = {tensor.dtype for tensor in tensors if tensor.shape != (0,)}
    dtype = reduce(torch.promote_types, dtypes) if dtypes else torch.int64
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    data = tensors[0].new_zeros((len(tensors), *shape), dtype=dtype)
    for row, tensor in enumerate(tensors):
        data[row][tuple(slice(size) for size in tensor.shape)] = tensor
    return PaddedData(data, torch.tensor([len(tensor) for tensor in tensors], device=data.device))
