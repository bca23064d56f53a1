"""Fitting a pretrained model's tokens to the text that it is tuned on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

Rows = Sequence[int | None]  # For each token, its id in the source's vocabulary, if it has one.


def characters_of(texts: Iterable[str | None]) -> Counter[str]:
    return Counter(letter for text in texts for letter in text or "" if not letter.isspace())


def differ_in_case(pieces: Iterable[str], letters: Counter[str]) -> bool:
    """Whether one is mostly in capitals and the other is not. Pieces such as <unk> don't count."""
    own = characters_of(piece for piece in pieces if not piece.startswith(("<", "[")))
    return _capitals_over_small(own) * _capitals_over_small(letters) < 0


def swap_case(piece: str) -> str:
    """Letters such as ß stay, so that no two pieces become one."""
    return "".join(c.swapcase() if c.swapcase().swapcase() == c else c for c in piece)


def shared_rows(old: Any, new: Any, size: int) -> Rows:
    """For each of the tokenizer `new`'s ids, that of the same piece among `old`'s first `size`."""
    id_of = {piece: id for id, piece in enumerate(old.pieces[:size])}
    special = {new.unk_id: old.unk_id, new.blank_id: old.blank_id}
    return [special.get(id, id_of.get(piece)) for id, piece in enumerate(new.pieces)]


@torch.no_grad()
def rearrange(layer: nn.Module, rows: Rows) -> None:
    """Give an output layer or an embedding these rows. A new one starts as the mean of the old."""
    for name, old in list(layer.named_parameters(recurse=False)):
        with_mean = torch.cat([old, old.mean(0, keepdim=True)])
        new = with_mean[[len(old) if row is None else row for row in rows]]
        setattr(layer, name, nn.Parameter(new, old.requires_grad))
    for size in vars(layer).keys() & {"out_features", "out_channels", "num_embeddings"}:
        setattr(layer, size, len(rows))


def _capitals_over_small(letters: Counter[str]) -> int:
    return sum(count * (letter.isupper() - letter.islower()) for letter, count in letters.items())
