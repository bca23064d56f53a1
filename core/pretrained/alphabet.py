"""The characters that a pretrained CTC head writes."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from motet.core.pretrained.sources import fetch, read_json
from motet.core.pretrained.vocabulary import characters_of, differ_in_case, swap_case
from motet.core.text.tokenizer import WORD_START
from motet.utils.errors import InputError
from motet.utils.files import PathLike, write_json

FILE_NAME = "alphabet.json"


class Alphabet:
    """The tokenizer of `Wav2Vec2(source, head=True)`. `lowercase` makes its letters small."""

    def __init__(self, source: PathLike, lowercase: bool = False) -> None:
        folder = fetch(source, weights=False)
        ids, names = read_json(folder / "vocab.json"), read_json(folder / "tokenizer_config.json")
        if isinstance(ids.get(names.get("target_lang", "")), dict):  # MMS lists many alphabets.
            ids = ids[names["target_lang"]]
        separator = _token(names.get("word_delimiter_token")) or "|"
        if separator not in ids:
            raise InputError(
                f"{source} has no vocab.json that lists a CTC head's characters. Train a new "
                "head: set head: false, add an Output layer, and fit a tokenizer to your text."
            )
        config = read_json(folder / "config.json")
        blank: Any = ids.get(_token(names.get("pad_token")) or "", config.get("pad_token_id", 0))
        unknown: Any = ids.get(_token(names.get("unk_token")) or "<unk>", blank)
        by_id = {id: text for text, id in ids.items()} | {ids[separator]: WORD_START}
        pieces = [by_id.get(id, "") for id in range(max(by_id) + 1)]
        self._define([piece.lower() if lowercase else piece for piece in pieces], blank, unknown)

    def _define(self, pieces: list[str], blank_id: int, unk_id: int) -> None:
        self.pieces, self.blank_id, self.unk_id = pieces, blank_id, unk_id
        self._ids = {piece: id for id, piece in enumerate(pieces) if id != blank_id}
        self._state = {"pieces": pieces, "blank_id": blank_id, "unk_id": unk_id}
        self.fingerprint = hashlib.sha256(json.dumps(self._state).encode()).hexdigest()

    @classmethod
    def load(cls, folder: PathLike) -> "Alphabet":
        alphabet, path = cls.__new__(cls), Path(folder) / FILE_NAME
        try:
            alphabet._define(**read_json(path))
        except TypeError as error:
            raise InputError(f"Can't read an alphabet from {path}: {error}.") from None
        return alphabet

    def save(self, folder: PathLike) -> None:
        write_json(Path(folder) / FILE_NAME, self._state)

    def encode(self, text: str | None) -> list[int]:
        letters = WORD_START.join((text or "").split())
        return [self._ids.get(letter, self.unk_id) for letter in letters]

    def decode(self, ids: Iterable[int]) -> str:
        """As with `SentencePiece`, an unknown piece is a word of its own."""
        return " ".join("".join(self._text_of(int(id)) for id in ids).split())

    def _extended(self, texts: Iterable[str | None]) -> "Alphabet":
        """A copy in the case of `texts`, with the characters that it lacks as further pieces."""
        pieces, letters = self.pieces, characters_of(texts)
        if differ_in_case(pieces, letters):
            pieces = [swap_case(piece) if len(piece) == 1 else piece for piece in pieces]
        if self.blank_id >= len(pieces):  # Its vocab.json leaves the blank out.
            pieces = [*pieces, *[""] * (self.blank_id - len(pieces)), "<pad>"]
        copy, lacking = type(self).__new__(type(self)), sorted(letters.keys() - set(pieces))
        copy._define([*pieces, *lacking], self.blank_id, self.unk_id)
        return copy

    def check_covers(self, texts: Iterable[str | None]) -> None:
        """A head that is trained on characters that it lacks learns to write "unknown"."""
        if lacking := sorted(characters_of(texts).keys() - self._ids.keys()):
            is_case = any(letter.swapcase() in self._ids for letter in lacking)
            advice = "Match its case, as with the Alphabet's lowercase: true. " * is_case
            raise InputError(
                f"The pretrained head can't write these characters of the training text: "
                f"{' '.join(lacking[:40])}\n{advice}Remove what it lacks from the text, or train a "
                "new head: set head: false, add an Output layer, and fit a tokenizer."
            )

    def __len__(self) -> int:
        return len(self.pieces)

    def _text_of(self, id: int) -> str:
        if id == self.blank_id:
            return ""
        if id == self.unk_id or id >= len(self):
            return " ⁇ "
        return self.pieces[id].replace(WORD_START, " ")


def _token(setting: Any) -> str | None:
    return setting.get("content") if isinstance(setting, dict) else setting
