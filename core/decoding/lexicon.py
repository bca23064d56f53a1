"""The words that a search may write, and how a tokenizer spells them."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from motet.core.decoding.arpa import MARKERS, UNKNOWN
from motet.core.decoding.biased_model import with_hotwords
from motet.core.decoding.hotwords import Hotwords
from motet.core.decoding.language_model import opened
from motet.utils.encoding import decode_text
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

# Finite, so that sums and differences of scores stay numbers.
IMPOSSIBLE = -1e4


class Tokenizer(Protocol):
    @property
    def blank_id(self) -> int: ...

    def encode(self, text: str) -> Sequence[int]: ...

    def decode(self, ids: Any) -> str: ...

    def __len__(self) -> int: ...


class Lexicon:
    """A language model, and a tree of its words as one tokenizer spells them."""

    def __init__(
        self,
        path: Path | None,
        words: Path | list[str] | None,
        tokenizer: Tokenizer,
        hotwords: Hotwords | None = None,
        scale: float = 1.0,
    ) -> None:
        """Hotwords join the words. The decoder will multiply the model's scores by `scale`."""
        from flashlight.lib.text.decoder import SmearingMode, Trie, ZeroLM

        for setting, given in ("language_model", path), ("words", words):
            if isinstance(given, Path) and not given.is_file():
                raise InputError(f"BeamSearch's {setting} is {given}, but there is no such file.")
        with opened(path) if path else nullcontext() as file:
            if words is None and file:
                spellings = _spell(file.words(), tokenizer, path)
            elif isinstance(words, Path):
                spellings = _spell(_read_word_list(words), tokenizer, words)
            else:
                spellings = _spell(words or [], tokenizer, "BeamSearch's `words`")
            hot = " ".join(hotwords.phrases).split() if hotwords else []
            if added := set(hot) - spellings.keys():
                spellings |= _spell(added, tokenizer, "The hotwords")
            self.words = list(spellings)
            self.model = file.load([*self.words, UNKNOWN]) if file else ZeroLM()
        if hotwords:
            self.model = with_hotwords(self.model, spellings, added, hotwords, scale)

        self.tokenizer = tokenizer
        separator = _separator_of(tokenizer, self.words[0])
        # The decoder wants a token for silence. Lacking a separator, it gets one that never occurs.
        self.silence = len(tokenizer) if separator is None else separator
        self.trie = Trie(len(tokenizer) + 1, self.silence)
        self._ends_word = np.zeros(len(tokenizer), dtype=bool)
        no_context = self.model.start(True)
        for number, tokens in enumerate(spellings.values()):
            spelling = tokens if separator is None else [*tokens, separator]
            self.trie.insert(spelling, number, self.model.score(no_context, number)[1])
            self._ends_word[spelling[-1]] = True
        self.trie.smear(SmearingMode.MAX)

    def emissions(self, scores: np.ndarray) -> np.ndarray:
        """Add the column for silence, and a frame in which the last word's separator is free."""
        scores = _merge_held_tokens(scores, self._ends_word, self.tokenizer.blank_id)
        scores = np.pad(scores, (0, 1), constant_values=IMPOSSIBLE)
        scores[-1, [self.silence, self.tokenizer.blank_id]] = 0
        return scores


def _merge_held_tokens(scores: np.ndarray, ends_word: np.ndarray, blank: int) -> np.ndarray:
    """Make one frame of those in a row whose best token is the same and can end a word.

    The decoder leaves a word on the first frame of its last token, and could explain further
    frames of that token only as improbable blanks. In a merged frame, a token scores as if it
    was emitted at least once and the other frames were blank.
    """
    if not len(scores):
        return scores
    best = scores.argmax(axis=1)
    starts = np.flatnonzero(np.r_[True, (best[1:] != best[:-1]) | ~ends_word[best[1:]]])
    or_blank = np.maximum(scores, scores[:, [blank]])
    return np.add.reduceat(or_blank, starts) + np.maximum.reduceat(scores - or_blank, starts)


def _read_word_list(path: Path) -> list[str]:
    """The first word of each line, so that a pronouncing dictionary or a word count serves too."""
    text = decode_text(path.read_bytes(), path)
    if "\\data\\" in text:
        raise InputError(f"{path} is a language model, not a word list. Give it as language_model.")
    return [line.split()[0] for line in text.splitlines() if line.strip()]


def _spell(words: Iterable[str], tokenizer: Tokenizer, source: object) -> dict[str, list[int]]:
    """The tokens of each word that the tokenizer can write."""
    wanted = sorted(set(words) - MARKERS)
    if not wanted:
        raise InputError(f"{source} holds no words. A word list has one word on each line.")
    spellings = {
        word: tokens
        for word in wanted
        if (tokens := list(tokenizer.encode(word))) and tokenizer.decode(tokens).strip() == word
    }
    if len(spellings) < len(wanted):
        lost = [word for word in wanted if word not in spellings]
        problem = (
            f"{source}: the tokenizer can't write {len(lost):,} of the {len(wanted):,} words, such "
            f"as {', '.join(f'{word!r:.30}' for word in lost[:: len(lost) // 3 + 1])}."
        )
        if not spellings:
            raise InputError(f"{problem} Write them in the case and alphabet of the transcripts.")
        logger.warning("%s They are left out.", problem)
    return spellings


def _separator_of(tokenizer: Tokenizer, word: str) -> int | None:
    """The token between words, if there is one. SentencePiece marks their beginnings instead."""
    once, twice = tokenizer.encode(word), tokenizer.encode(f"{word} {word}")
    return twice[len(once)] if len(twice) == 2 * len(once) + 1 else None
