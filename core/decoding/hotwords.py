"""Hotwords: words and phrases that a beam search prefers, with no retraining."""

import functools
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import regex

from motet.core.decoding.phrases import fold, read_phrases, spell_phrases
from motet.utils.errors import InputError
from motet.utils.files import PathLike

DEFAULT_WEIGHT = 0.6
# A model with whole words among its pieces could otherwise earn a long word's bonus with one
# unlikely token, and would write hotwords into every pause.
LETTERS_PER_TOKEN = 2
# A search need not try a token that is this far below the frame's best, in nats.
TOKEN_RANGE = 12.0
CACHED_STEPS = 1 << 17


class Vocabulary(Protocol):
    @property
    def pieces(self) -> list[str]: ...

    @property
    def blank_id(self) -> int: ...


class Match(NamedTuple):
    """The longest end of a hypothesis that begins a hotword.

    `stakes` has each character's bonus, or 0 once it lies in a whole hotword and can't lose it.
    """

    text: str
    stakes: tuple[float, ...]


class Hotwords:
    """A context graph: a bonus of `weight` nats for each letter of a hotword, up to two a token.

    A beam search holds a state for each hypothesis, from `start`. It adds the bonus of `step` for
    each token that it writes, before it prunes, and that of `finish` before it picks the best.
    A letter gets its bonus at once, and loses it if the hotword breaks off. The graph matches
    text, so it doesn't matter in which case and with which pieces the model spells a word.

    >>> from types import SimpleNamespace
    >>> hotwords = Hotwords(["Ada"], SimpleNamespace(pieces=["", "▁ad", *"amd"], blank_id=0), 2)
    >>> state, bonus = hotwords.step(hotwords.start, 1)
    >>> bonus, hotwords.finish(state), hotwords.step(state, 2)[1], hotwords.step(state, 3)[1]
    (4.0, -4.0, 2.0, -4.0)
    """

    start = Match(" ", (0.0,))

    def __init__(
        self,
        phrases: PathLike | Iterable[str],
        tokenizer: Vocabulary,
        weight: float = DEFAULT_WEIGHT,
    ) -> None:
        """`phrases` is a list, or a file with one on each line."""
        if not isinstance(weight, int | float) or not 0 < weight < math.inf:
            raise InputError(f"The hotword weight must be a number above 0, not {weight!r}.")
        if isinstance(phrases, Mapping):
            raise InputError("Hotwords are a list or a file. One weight holds for them all.")
        self.weight = float(weight)
        source: object = "The list of hotwords"
        if isinstance(phrases, str | os.PathLike):
            source, phrases = phrases, read_phrases(Path(phrases))
        # The name of a special token, such as <unk>, is not text that the model writes.
        pieces = [
            " " if id == tokenizer.blank_id or regex.fullmatch(r"[<⟨\[].+[>⟩\]]", piece) else piece
            for id, piece in enumerate(tokenizer.pieces)
        ]
        self.phrases = spell_phrases(phrases, pieces, source)
        self._texts = list(map(fold, pieces))
        # The spaces around a hotword keep it from matching inside a longer word.
        self._whole = {f" {' '.join(fold(phrase).split())} " for phrase in self.phrases}
        self._beginnings = {text[:end] for text in self._whole for end in range(len(text) + 1)}
        self._read = functools.lru_cache(CACHED_STEPS)(self._read_piece)

    def step(self, state: Match, token: int) -> tuple[Match, float]:
        """The state after a token that is not the blank, and the bonus, which may be negative."""
        return self._read(state, self._texts[token] if token < len(self._texts) else " ")

    def step_word(self, state: Match, tokens: Iterable[int]) -> tuple[Match, float]:
        """The same for a search that writes whole words."""
        total = 0.0
        for token in tokens:
            state, bonus = self.step(state, token)
            total += bonus
        state, bonus = self._read(state, " ")
        return state, total + bonus

    def finish(self, state: Match) -> float:
        """What to add if the text ends here. It takes back the bonus of a hotword left open."""
        state, bonus = self._read(state, " ")
        return bonus - self.at_stake(state)

    def at_stake(self, state: Match) -> float:
        """The part of a hypothesis's bonus that it loses if its open hotword breaks off."""
        return sum(state.stakes)

    def _read_piece(self, state: Match, piece: str) -> tuple[Match, float]:
        (text, stakes), bonus = state, 0.0
        letters = len(piece.replace(" ", ""))
        share = self.weight * min(1, LETTERS_PER_TOKEN / max(letters, 1))
        for letter in piece:
            if letter == " " and text.endswith(" "):
                continue
            text, stakes = text + letter, (*stakes, share * (letter != " "))
            bonus += stakes[-1]
            starts = range(len(text) + 1)
            whole = next((i for i in starts if text[i:] in self._whole), len(text))
            stakes = (*stakes[:whole], *[0.0] * (len(text) - whole))
            first = next(i for i in starts if text[i:] in self._beginnings)
            bonus -= sum(stakes[:first])
            text, stakes = text[first:], stakes[first:]
        return Match(text, stakes), bonus
