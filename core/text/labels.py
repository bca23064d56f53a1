"""Labels to indices and back."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike, write_json

if TYPE_CHECKING:
    from motet.core.data import DynamicItemDataset

Label = str | int
FILE_NAME = "labels.json"


class CategoricalEncoder:
    """Numbers labels from 0. Those added together are sorted, so the data's order doesn't matter.

    >>> encoder = CategoricalEncoder(["yes", "no", "yes"])
    >>> encoder.encode_sequence(["no", "yes"]), encoder.decode_ndim([1])
    ([0, 1], ['yes'])
    """

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self.lab2ind: dict[Label, int] = {}
        self.ind2lab: dict[int, Label] = {}
        self.unk_label: Label | None = None
        self.update_from_iterable(labels)

    def __len__(self) -> int:
        return len(self.lab2ind)

    @property
    def labels(self) -> list[Label]:
        """In the order of their indices."""
        return list(self.lab2ind)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.labels, self.unk_label]).encode()).hexdigest()

    def update_from_iterable(self, iterable: Iterable[Any], sequence_input: bool = False) -> None:
        """With `sequence_input`, each item is a list of labels."""
        if sequence_input:
            iterable = (label for sequence in iterable for label in sequence)
        distinct = set(map(_plain, iterable))
        for label in sorted(distinct, key=lambda label: (isinstance(label, str), label)):
            self.ensure_label(label)

    def update_from_didataset(
        self, didataset: "DynamicItemDataset", output_key: str, sequence_input: bool = False
    ) -> None:
        self.update_from_iterable(didataset.column(output_key), sequence_input)

    def ensure_label(self, label: Label) -> int:
        label = _plain(label)
        index = self.lab2ind.setdefault(label, len(self))
        self.ind2lab[index] = label
        return index

    def add_label(self, label: Label) -> int:
        if label in self.lab2ind:
            raise InputError(f"The label {label!r} is there already; ensure_label allows that.")
        return self.ensure_label(label)

    def add_unk(self, unk_label: Label = "<unk>") -> int:
        """Add the label that unknown ones are encoded as. Without it they are errors."""
        self.unk_label = unk_label
        return self.ensure_label(unk_label)

    def expect_len(self, expected_len: int) -> None:
        if len(self) != expected_len:
            raise InputError(f"{expected_len} labels were expected, but there are {len(self)}.")

    def encode_label(self, label: Label, allow_unk: bool = True) -> int:
        if label in self.lab2ind:
            return self.lab2ind[label]
        if allow_unk and self.unk_label is not None:
            return self.lab2ind[self.unk_label]
        raise InputError(
            f"The label {label!r} is not among the {len(self)} known ones."
            f"{did_you_mean(label, self.lab2ind)} Add it to the training data, or call add_unk()."
        )

    def encode_label_torch(self, label: Label, allow_unk: bool = True) -> Tensor:
        """A tensor of shape `[1]`."""
        return self.encode_sequence_torch([label], allow_unk)

    def encode_sequence(self, sequence: Iterable[Label], allow_unk: bool = True) -> list[int]:
        return [self.encode_label(label, allow_unk) for label in sequence]

    def encode_sequence_torch(self, sequence: Iterable[Label], allow_unk: bool = True) -> Tensor:
        return torch.tensor(self.encode_sequence(sequence, allow_unk), dtype=torch.int64)

    def decode_ndim(self, x: Any) -> Any:
        """An index, or a tensor or nested lists of them, to labels nested alike."""
        x = x.tolist() if hasattr(x, "tolist") else x
        if isinstance(x, Iterable):
            return [self.decode_ndim(item) for item in x]
        if x not in self.ind2lab:
            raise InputError(f"No label has the index {x}: there are {len(self)}, counted from 0.")
        return self.ind2lab[x]

    decode_torch = decode_ndim

    def save(self, folder: PathLike) -> None:
        write_json(Path(folder) / FILE_NAME, {"labels": self.labels, "unknown": self.unk_label})

    @classmethod
    def load(cls, folder: PathLike) -> "CategoricalEncoder":
        """A new encoder, from what `save` wrote."""
        encoder, path = cls(), Path(folder) / FILE_NAME
        try:
            saved = json.loads(path.read_text(encoding="utf-8"))
            for label in saved["labels"]:
                encoder.add_label(label)
            encoder.unk_label = saved["unknown"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Can't read labels from {path}: {error}") from None
        return encoder

    from_saved = load


def _plain(label: Any) -> Label:
    label = label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(label, str | int):
        raise InputError(f"A label must be text or a whole number, not {label!r}.")
    return label
