"""The subwords that a pretrained Parakeet writes."""

import hashlib
import json
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

from motet.core.pretrained.sources import fetch, library, read_json
from motet.core.pretrained.vocabulary import characters_of, differ_in_case, swap_case
from motet.core.text.tokenizer import WORD_START
from motet.utils.errors import InputError
from motet.utils.files import PathLike, write_json

FILE_NAME = "parakeet_tokens.json"


class ParakeetTokenizer:
    """The tokenizer of `Parakeet(source)`. `definition` is what its tokenizer.json holds."""

    def __init__(self, source: PathLike) -> None:
        folder = fetch(source, weights=False)
        config, path = read_json(folder / "config.json"), folder / "tokenizer.json"
        blank_id = config.get("blank_token_id", config.get("pad_token_id"))
        self._read({"definition": read_json(path), "blank_id": blank_id}, path)

    @classmethod
    def load(cls, folder: PathLike) -> "ParakeetTokenizer":
        tokenizer, path = cls.__new__(cls), Path(folder) / FILE_NAME
        tokenizer._read(read_json(path), path)
        return tokenizer

    def save(self, folder: PathLike) -> None:
        write_json(Path(folder) / FILE_NAME, self.__getstate__())

    def encode(self, text: str | None) -> list[int]:
        return self._backend.encode(" ".join((text or "").split()), add_special_tokens=False).ids

    def decode(self, ids: Iterable[int]) -> str:
        """As with `SentencePiece`, an unknown piece is a word of its own."""
        known = (int(id) if id < len(self) else self.unk_id for id in ids if id != self.blank_id)
        text = "".join(" ⁇ " if id == self.unk_id else self.pieces[id] for id in known)
        return " ".join(text.replace(WORD_START, " ").split())

    def _extended(self, texts: Iterable[str | None]) -> "ParakeetTokenizer":
        """A copy in the case of `texts`, with the characters that it lacks as further pieces."""
        letters, model = characters_of(texts), self.definition["model"]
        pieces, merges = self.pieces, model.get("merges", [])
        if differ_in_case(pieces, letters):
            marks = {token["content"] for token in self.definition["added_tokens"]}
            pieces = [piece if piece in marks else swap_case(piece) for piece in pieces]
            merges = [list(map(swap_case, pair)) for pair in merges]
        pieces = [*pieces, *sorted(letters.keys() - set(pieces))]
        if "merges" in model:
            model = model | {"vocab": {p: id for id, p in enumerate(pieces)}, "merges": merges}
        else:
            scores = [score for _, score in model["vocab"]]
            model = model | {"vocab": list(zip_longest(pieces, scores, fillvalue=min(scores)))}
        copy = type(self).__new__(type(self))
        # The source's normalizer would rewrite the text, as in small letters.
        definition = self.definition | {"model": model, "normalizer": None}
        copy.__setstate__(self.__getstate__() | {"definition": definition})
        return copy

    def __len__(self) -> int:
        return len(self.pieces)

    def __getstate__(self) -> dict[str, Any]:
        return {"definition": self.definition, "blank_id": self.blank_id}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind = library("tokenizers").Tokenizer
        whole = kind.from_str(json.dumps(state["definition"]))
        # As the library writes it, since older files spell their merges in another way.
        self.definition: dict[str, Any] = json.loads(whole.to_str())
        self.pieces: list[str] = list(map(whole.id_to_token, range(whole.get_vocab_size())))
        self.blank_id: int = range(len(self))[state["blank_id"]]
        model = self.definition["model"]  # Unigram's, or else BPE's.
        self.unk_id: int = (
            model["unk_id"] if "unk_id" in model else self.pieces.index(model["unk_token"])
        )
        # A transcript's "<pad>" stays text.
        plain: dict[str, Any] = {"added_tokens": [], "padding": None, "truncation": None}
        self._backend = kind.from_str(json.dumps(self.definition | plain))
        self.fingerprint = hashlib.sha256(ascii([self.pieces, self.blank_id]).encode()).hexdigest()

    def _read(self, state: dict[str, Any], path: Path) -> None:
        try:
            self.__setstate__(state)
        except InputError:
            raise
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(f"Can't read Parakeet's tokenizer from {path}: {error!r}.") from None
