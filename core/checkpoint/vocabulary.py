"""Carrying an output layer over to other tokens or labels, row by row."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from motet.utils.errors import InputError

Vocabulary = list[str]  # What each of a model's outputs stands for.


def vocabulary_of(value: Any) -> Vocabulary | None:
    """A tokenizer's pieces or an encoder's labels."""
    tokens = getattr(value, "pieces", None) or getattr(value, "labels", None)
    if not isinstance(tokens, list):
        return None
    # Tokenizers spell these two in different ways.
    special = {getattr(value, "unk_id", None): "<unk>", getattr(value, "blank_id", None): "<blank>"}
    return [special.get(index, str(token)) for index, token in enumerate(tokens)]


def vocabularies_in(folder: Path) -> dict[str, tuple[str, Vocabulary]]:
    """The fingerprint and the vocabulary of the tokenizer and the labels saved in a folder."""
    # Imported here because they are slow to load, and few runs need them.
    from motet.core.pretrained import Alphabet, ParakeetTokenizer
    from motet.core.text import CategoricalEncoder, SentencePiece

    kinds: list[tuple[str, Any]] = [
        ("tokenizer", SentencePiece),
        ("tokenizer", Alphabet),
        ("tokenizer", ParakeetTokenizer),
        ("labels", CategoricalEncoder),
    ]
    found = {}
    for name, kind in kinds:
        with suppress(InputError):
            saved = kind.load(folder)
            found[name] = saved.fingerprint, vocabulary_of(saved) or []
    return found


def keys_by_token(model: nn.Module, size: int) -> list[str]:
    """The names of the tensors that have a row for each of `size` tokens."""
    from motet.core.nn import Output

    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, Output | nn.Linear | nn.Conv1d | nn.Embedding)
        and not nn.parameter.is_lazy(layer.weight)
    }
    fitting = [name for name, layer in layers.items() if len(layer.weight) == size]
    embeddings = [name for name in fitting if isinstance(layers[name], nn.Embedding)]
    # A hidden layer may be as wide by chance, and a script's own last layer may have spare rows.
    heads = [name for name in fitting if isinstance(layers[name], Output)]
    heads = heads or [name for name in fitting if name not in embeddings][-1:]
    heads = heads or [name for name in list(layers)[-1:] if len(layers[name].weight) > size]
    return [
        key
        for name in embeddings + heads
        for key, _ in layers[name].named_parameters(name, recurse=False)
    ]


def carry_rows(trained: Tensor, old: Vocabulary, fresh: Tensor, new: Vocabulary) -> Tensor:
    """`fresh`, with the rows of `trained` for the tokens that both vocabularies have."""
    result = fresh.detach().to("cpu", copy=True)
    if trained.shape[1:] == fresh.shape[1:] and len(trained) >= len(old):
        row_of = {token: row for row, token in enumerate(old)}
        rows = [row for row, token in enumerate(new) if token in row_of]
        result[rows] = trained[[row_of[new[row]] for row in rows]].to(result)
    return result


def carry_layers(
    weights: Mapping[str, Tensor], old: Vocabulary, model: nn.Module, new: Vocabulary
) -> dict[str, Tensor]:
    """Those of `weights` that have a row for each token, rearranged for the model's vocabulary."""
    fresh = model.state_dict(keep_vars=True)
    keys = [key for key in keys_by_token(model, len(new)) if key in weights]
    return {key: carry_rows(weights[key], old, fresh[key], new) for key in keys}
