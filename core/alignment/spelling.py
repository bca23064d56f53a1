"""From text as people write it to the units that a CTC model hears."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import regex

from motet.core.text.normalization import ANY_PUNCTUATION, APOSTROPHES, SILENT, normalize_text
from motet.core.text.scripts import UNSPACED, can_break
from motet.core.text.tokenizer import WORD_START
from motet.utils.errors import InputError

# The wildcard stands for what the model can't write, such as digits, and matches any speech.
BLANK, WILDCARD = 0, 1
# Unicode counts these as punctuation, but they are read out.
_SPOKEN_SIGN = regex.compile("[&%‰@§]")
# Subtitles put these around lyrics.
_NOTE = regex.compile("[♩♪♫♬]")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…]\p{P}*$")
_HAS_UNSPACED = regex.compile(UNSPACED)


class WrittenWord(NamedTuple):
    """`space` stands before `text`. Mere punctuation has no `units`."""

    space: str
    text: str
    units: tuple[int, ...]
    ends_sentence: bool


class Speller:
    """Tokens that differ only in case are one unit. Spaces and punctuation count as the blank."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._characters = {c for p in tokenizer.pieces if not p.startswith("<") for c in p}
        pieces = [letters_of(piece.replace(WORD_START, " ")) for piece in tokenizer.pieces]
        pieces[tokenizer.unk_id] = "⁇"
        pieces[tokenizer.blank_id : tokenizer.blank_id + 1] = [""]
        # Each unit's letters, and each token's unit.
        self.letters = list(dict.fromkeys(["", "⁇", *pieces]))
        numbers = {letters: unit for unit, letters in enumerate(self.letters)}
        self.units = [numbers[piece] for piece in pieces]

    def words_of(self, text: str) -> list[WrittenWord]:
        spell = cache(self._spell)
        words = [WrittenWord(space, word, spell(word), ends) for space, word, ends in _split(text)]
        lettered = [word for word in words if any(map(str.isalpha, word.text))]
        foreign = [word.text for word in lettered if set(word.units) <= {WILDCARD, BLANK}]
        if 2 * len(foreign) > len(lettered):
            raise InputError(
                f"The model can't write most words of the text, such as {foreign[0]!r:.40}. "
                "Use a model of that language and script."
            )
        return words

    def _spell(self, word: str) -> tuple[int, ...]:
        word = APOSTROPHES.sub("'", unicodedata.normalize("NFC", SILENT.sub("", word)))
        word = _SPOKEN_SIGN.sub(" \N{REPLACEMENT CHARACTER} ", _NOTE.sub("", word))
        word = ANY_PUNCTUATION.sub(" ", word)
        cases = ("".join(map(self._nearest, each)) for each in (word, word.lower(), word.upper()))
        tokens = min(map(self._tokenizer.encode, cases), key=self._count_unknown)
        units: list[int] = []
        for token in tokens:
            if token == self._tokenizer.unk_id:
                units += [WILDCARD, BLANK]  # The wildcard lasts until that blank.
            elif self.units[token] != BLANK:
                units.append(self.units[token])
        return tuple(units)

    def _nearest(self, character: str) -> str:
        """A letter that the model lacks loses its accents, and punctuation is dropped."""
        if character in self._characters:
            return character
        parts = unicodedata.normalize("NFKD", character)
        return "".join(c for c in parts if unicodedata.category(c)[0] not in "MPC")

    def _count_unknown(self, tokens: list[int]) -> tuple[bool, int]:
        """SentencePiece makes one token of a run of unknown letters, so the known count too."""
        known = [self.letters[self.units[t]] for t in tokens if t != self._tokenizer.unk_id]
        return len(known) < len(tokens), -len("".join(known))


def letters_of(text: str) -> str:
    """What is compared of a text: no case, spaces or punctuation.

    >>> letters_of("Don’t, Zoë!")
    'dontzoë'
    """
    return regex.sub(r"[\s\p{P}]", "", normalize_text(text, fold=True))


def _split(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each word, with the space before it and whether it ends a sentence.

    A line's end is one, unless the line was wrapped: a text with capitals goes on without one.
    """
    has_capitals, space = text != text.lower(), ""
    for match in regex.finditer(r"(\S+)(\s*)(?=(.?))", "\n".join(text.splitlines())):
        word, gap, following = match.groups()
        ends_line = gap.count("\n") > (has_capitals and following.islower())
        parts = _unspaced_words(word) if _HAS_UNSPACED.search(word) else [word]
        for count, part in enumerate(parts, start=1):
            is_marked = bool(_SENTENCE_END.search(part))
            yield space, part, is_marked or (ends_line and count == len(parts))
            space = ""
        space = " "


def _unspaced_words(text: str) -> list[str]:
    words = [""]
    for place, character in enumerate(text):
        if can_break(words[-1], text[place : place + 4]):
            words.append("")
        words[-1] += character
    return words
