"""What a model needs beside its modules. Each asset has fixed file names in the model's folder."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple

from motet.core.decoding import BeamSearch
from motet.core.inference.folder import file_in
from motet.core.pretrained import (
    Alphabet,
    ParakeetTokenizer,
    WhisperTokenizer,
    alphabet,
    parakeet_tokenizer,
)
from motet.core.text import CategoricalEncoder, SentencePiece
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import write_json, write_text

DECODER, LANGUAGE_MODEL, WORDS = "decoder.json", "decoder.lm", "decoder.words"
DECODER_SETTINGS = ("beam_size", "lm_weight", "word_score")
Tokenizer = SentencePiece | Alphabet | ParakeetTokenizer


class Asset(NamedTuple):
    kind: type | UnionType
    save: Callable[[Any, Path], None]
    load: Callable[[Path], Any]


def _save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    tokenizer.save(folder)


def _load_tokenizer(folder: Path) -> Tokenizer:
    if (folder / parakeet_tokenizer.FILE_NAME).exists():
        return ParakeetTokenizer.load(folder)
    return (Alphabet if (folder / alphabet.FILE_NAME).exists() else SentencePiece).load(folder)


def _save_decoder(decoder: BeamSearch, folder: Path) -> None:
    write_json(folder / DECODER, {name: getattr(decoder, name) for name in DECODER_SETTINGS})
    if model := decoder.language_model:
        shutil.copyfile(model, folder / (LANGUAGE_MODEL + ".gz" * (model.suffix == ".gz")))
    if isinstance(decoder.words, Path):
        shutil.copyfile(decoder.words, folder / WORDS)
    elif decoder.words is not None:
        write_text(folder / WORDS, "".join(f"{word}\n" for word in decoder.words))


def _load_decoder(folder: Path) -> BeamSearch:
    path = file_in(folder, DECODER)
    try:
        stored = json.loads(path.read_bytes())
        settings = {name: stored[name] for name in DECODER_SETTINGS}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None
    model, words = (next(folder.glob(f"{name}*"), None) for name in (LANGUAGE_MODEL, WORDS))
    return BeamSearch(model, words, **settings)


ASSETS = {
    "tokenizer": Asset(Tokenizer, _save_tokenizer, _load_tokenizer),
    "whisper_tokenizer": Asset(WhisperTokenizer, WhisperTokenizer.save, WhisperTokenizer.load),
    "labels": Asset(CategoricalEncoder, CategoricalEncoder.save, CategoricalEncoder.load),
    "decoder": Asset(BeamSearch, _save_decoder, _load_decoder),
}


def asset(name: str) -> Asset:
    if name not in ASSETS:
        hint = did_you_mean(name, ASSETS) or f" There are: {', '.join(ASSETS)}."
        raise InputError(f"A model can't have an asset named '{name}'.{hint}")
    return ASSETS[name]
