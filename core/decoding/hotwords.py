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

DEFAULT_WEIGHT = 1.0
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

    Bit `i` of `kept` is set if letter `i` lies in a whole hotword, and so keeps its bonus.
    """

    text: str
    kept: int


class Hotwords:
    """A context graph: a bonus of `weight` nats for each letter that belongs to a hotword.

    A beam search holds a state for each hypothesis, from `start`. It adds the bonus of `step` for
    each token that it writes, before it prunes, and that of `finish` before it picks the best.
    A letter gets its bonus at once, and loses it if the hotword breaks off. The graph matches
    text, so it doesn't matter in which case and with which pieces the model spells a word.

    >>> from types import SimpleNamespace
    >>> hotwords = Hotwords(["Ada"], SimpleNamespace(pieces=["", "▁ad", "a", "m"], blank_id=0), 2)
    >>> state, bonus = hotwords.step(hotwords.start, 1)
    >>> bonus, hotwords.finish(state), hotwords.step(state, 2)[1], hotwords.step(state, 3)[1]
    (4.0, -4.0, 2.0, -4.0)
    """

    start = Match(" ", 0)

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
        self._read = functools.lru_cache(CACHED_STEPS)(self._read_letters)

    def step(self, state: Match, token: int) -> tuple[Match, float]:
        """The state after a token that is not the blank, and the bonus, which may be negative."""
        return self._read(state, self._texts[token] if token < len(self._texts) else " ")

    def step_word(self, state: Match, word: str) -> tuple[Match, float]:
        """The same for a search that writes whole words."""
        return self._read(state, f"{fold(word)} ")

    def finish(self, state: Match) -> float:
        """What to add if the text ends here. It takes back the bonus of a hotword left open."""
        state, bonus = self._read(state, " ")
        return bonus - self.at_stake(state)

    def at_stake(self, state: Match) -> float:
        """The part of a hypothesis's bonus that it loses if its open hotword breaks off."""
        return self.weight * _letters_not_kept(state.text, state.kept)

    def _read_letters(self, state: Match, letters: str) -> tuple[Match, float]:
        (text, kept), gained = state, 0
        for letter in letters:
            if letter == " " and text.endswith(" "):
                continue
            text += letter
            gained += letter != " "
            for first in range(len(text)):
                if text[first:] in self._whole:
                    kept |= (1 << len(text)) - (1 << first)
            first = next(i for i in range(len(text) + 1) if text[i:] in self._beginnings)
            gained -= _letters_not_kept(text[:first], kept)
            text, kept = text[first:], kept >> first
        return Match(text, kept), self.weight * gained


@functools.lru_cache(CACHED_STEPS)
def _letters_not_kept(text: str, kept: int) -> int:
    return sum(letter != " " and not kept >> index & 1 for index, letter in enumerate(text))
