"""A SentencePiece tokenizer that every node fits alike, and that keeps text as it is."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import sentencepiece

from motet.core import data
from motet.core.text.pieces import (
    BLANK,
    BLANK_ID,
    DEFAULT_SIZE,
    UNKNOWN,
    UNKNOWN_ID,
    learn_pieces,
    lines_for_rare_letters,
    lines_for_whole_words,
)
from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike, atomic_path

logger = logging.getLogger(__name__)

FILE_NAME = "tokenizer.model"
MODEL_TYPES = ("unigram", "bpe", "char", "word")
WORD_START = "▁"
RESERVED = (BLANK, UNKNOWN, WORD_START, "▅", "\0")
MOST_LINES = 1_000_000


class SentencePiece:
    """Fits a tokenizer into `model_dir`, unless one of the same text and settings is there.

    Every rank makes it, as with `run_on_main`. `annotation_train` is a manifest, a dataset or an
    Arrow table, whose column `annotation_read` is used, or a list of texts.

    `vocab_size` counts the blank and the unknown piece. It is exact for "unigram" and "bpe", and
    an upper bound for "char" and "word". With None it follows the text: all characters or words,
    or as many pieces as fit up to 256. Each of `user_defined_symbols` is always one piece.
    """

    blank_id = BLANK_ID
    unk_id = UNKNOWN_ID

    def __init__(
        self,
        model_dir: PathLike,
        vocab_size: int | None,
        annotation_train: "PathLike | data.DynamicItemDataset | pa.Table | Iterable[str]",
        annotation_read: str = "text",
        model_type: str = "unigram",
        user_defined_symbols: Sequence[str] = (),
        data_root: PathLike | None = None,
    ) -> None:
        if model_type not in MODEL_TYPES:
            raise InputError(
                f"model_type is one of {', '.join(MODEL_TYPES)}, not '{model_type}'."
                + did_you_mean(model_type, MODEL_TYPES)
            )
        if vocab_size is not None and (type(vocab_size) is not int or vocab_size < 1):
            raise InputError(f"vocab_size must be a positive integer or null, not {vocab_size!r}.")
        if isinstance(user_defined_symbols, str):
            user_defined_symbols = user_defined_symbols.split(",")
        source = _source_of(annotation_train, annotation_read)
        settings = model_type, vocab_size, list(user_defined_symbols)
        model = run_on_main(
            fit_tokenizer,
            [Path(model_dir), source, annotation_read, data_root, *settings],
            output=model_dir,
            inputs=[source] if isinstance(source, Path) else [],
        )
        self.__setstate__(model)

    @classmethod
    def load(cls, folder: PathLike) -> "SentencePiece":
        """The tokenizer that was fitted or saved in `folder`."""
        tokenizer, path = cls.__new__(cls), Path(folder) / FILE_NAME
        try:
            tokenizer.__setstate__(path.read_bytes())
        except (OSError, RuntimeError) as error:
            raise InputError(f"Can't read a tokenizer from {path}: {error}") from None
        if tokenizer.pieces[:1] != [BLANK]:
            raise InputError(f"{path} is not one of Motet's tokenizers: id 0 is not the blank.")
        return tokenizer

    def save(self, folder: PathLike) -> None:
        _write(Path(folder), self._model)

    def encode(self, text: str) -> list[int]:
        """Any run of white space counts as one space; nothing else is rewritten."""
        return self.sp.encode(_tidy(text))

    def decode(self, ids: Iterable[int]) -> str:
        """Blanks are dropped. Ids past the last piece, from a wider output layer, are unknown."""
        known = [int(i) if i < len(self) else self.unk_id for i in ids]
        return _tidy(self.sp.decode(known))

    def __len__(self) -> int:
        return len(self.pieces)

    def __getstate__(self) -> bytes:
        return self._model

    def __setstate__(self, model: bytes) -> None:
        self._model = model
        self.sp = sentencepiece.SentencePieceProcessor()
        self.sp.load_from_serialized_proto(model)
        self.pieces: list[str] = self.sp.id_to_piece(list(range(len(self.sp))))
        scored = [(piece, round(self.sp.get_score(i), 3)) for i, piece in enumerate(self.pieces)]
        self.fingerprint = hashlib.sha256(ascii(scored).encode()).hexdigest()


def fit_tokenizer(
    folder: Path,
    source: Any,
    column: str,
    data_root: PathLike | None,
    model_type: str,
    vocab_size: int | None,
    symbols: list[str],
) -> bytes:
    # Ids depend on the order of the lines.
    lines = sorted(filter(None, _read_lines(source, column, data_root)))
    if not lines:
        raise InputError(f"The tokenizer has no text to learn from: every '{column}' is empty.")
    alphabet = _alphabet_of(lines)
    if len(lines) > MOST_LINES and model_type != "word":
        lines = [*lines[:: len(lines) // MOST_LINES + 1], *sorted(alphabet - {" "})]

    least = len(symbols) + 2 + (1 if model_type == "word" else len(alphabet))
    if vocab_size is not None and vocab_size < least:
        raise InputError(
            f"vocab_size is {vocab_size}, but this text needs at least {least} {model_type} "
            "pieces. Raise it, or set it to null to follow the text."
        )
    if model_type == "word":
        natural = least + len({word for line in lines for word in line.split()})
    else:
        natural = max(least, DEFAULT_SIZE)
    learn = partial(
        learn_pieces, model_type=model_type, size=vocab_size or natural, symbols=symbols
    )
    model = learn(lines)
    words = lines_for_whole_words(lines) if model_type == "unigram" else []
    letters = lines_for_rare_letters(lines, alphabet, model) if model_type != "word" else []
    if (words or letters) and _is_stored(folder, model):
        # Motet 0.1 learned from the text alone, and a run's checkpoints need the ids that it gave.
        logger.warning(
            "Keeping the tokenizer in %s, which may spell out frequent words or lack a rare "
            "letter. For a new run, delete that folder to get a better one.",
            folder,
        )
    elif words or letters:
        model = learn([*lines, *words, *letters], whole_words=bool(words))

    size = len(sentencepiece.SentencePieceProcessor(model_proto=model))
    if vocab_size and size < vocab_size and model_type in ("unigram", "bpe"):
        raise InputError(
            f"vocab_size is {vocab_size}, but this text allows at most {size} {model_type} "
            "pieces. Lower it, or set it to null to follow the text."
        )
    if model_type == "word" and (lost := natural - 1 - size) > 0:
        logger.warning("%d rare words don't fit in vocab_size %s and are unknown.", lost, size)
    _write(folder, model)
    return model


def _is_stored(folder: Path, model: bytes) -> bool:
    return (folder / FILE_NAME).is_file() and (folder / FILE_NAME).read_bytes() == model


def _source_of(annotation: Any, column: str) -> Any:
    """The text in a form that `run_on_main` can cheaply compare with the last start's."""
    if isinstance(annotation, str | os.PathLike):
        return Path(annotation)
    if isinstance(annotation, data.DynamicItemDataset):
        if column in annotation.table.column_names:
            return annotation
        annotation = annotation.column(column)
    elif isinstance(annotation, pa.Table):
        annotation = _column_of(annotation, column)
    return "\n".join(map(_tidy, annotation)).encode()


def _read_lines(source: Any, column: str, data_root: PathLike | None) -> Iterable[str]:
    if isinstance(source, bytes):
        return source.decode().split("\n")
    if isinstance(source, Path):
        return map(_tidy, _column_of(data.read_manifest(source, data_root), column))
    return map(_tidy, source.column(column))


def _column_of(table: pa.Table, name: str) -> list[Any]:
    if name not in table.column_names:
        raise InputError(
            f"The tokenizer's manifest has no column '{name}'; it has "
            f"{', '.join(table.column_names)}.{did_you_mean(name, table.column_names)}"
        )
    return table[name].to_pylist()


def _alphabet_of(lines: list[str]) -> set[str]:
    for line in lines:
        for mark in RESERVED:
            if mark in line:
                raise InputError(
                    f"The transcript {line[:60]!r} holds {mark!r}, which the tokenizer keeps "
                    "for its own use. Remove it from the text."
                )
    return {" "}.union(*lines)


def _tidy(text: str | None) -> str:
    if not isinstance(text, str | None):
        raise InputError(f"The tokenizer takes text, not {type(text).__name__}.")
    return " ".join((text or "").split())


def _write(folder: Path, model: bytes) -> None:
    with atomic_path(folder / FILE_NAME) as temporary:
        temporary.write_bytes(model)
