"""One hypothesis laid against its reference."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

Text = str | Sequence[str]

OPERATIONS = {"replace": "S", "delete": "D", "insert": "I"}


class Edit(NamedTuple):
    """A column of an alignment. `operation` is =, S, D or I; a missing word is ""."""

    operation: str
    reference: str
    hypothesis: str


class Alignment:
    """The fewest edits that turn an utterance's `reference` into its `hypothesis`.

    >>> alignment = Alignment("u1", "the cat sat down", "the hat sat")
    >>> alignment.errors, alignment.words
    (2, 4)
    >>> print(alignment)
    u1: 2 errors in 4 words
    REF  the cat sat down
    HYP  the hat sat ****
             S       D
    """

    errors = substitutions = deletions = insertions = 0

    def __init__(self, id: str, reference: Text, hypothesis: Text) -> None:
        self.id = id
        self._said = self._heard = _tokens(reference)
        self.reference = self.hypothesis = " ".join(self._said)
        self.words = len(self._said)
        self._edits: Sequence[tuple[Any, ...]] = ()
        if hypothesis != reference:
            self._heard = _tokens(hypothesis)
            self.hypothesis = " ".join(self._heard)
            self._edits = Levenshtein.editops(self._said, self._heard).as_list()
            tags = [edit[0] for edit in self._edits]
            self.errors = len(tags)
            self.substitutions, self.deletions, self.insertions = map(tags.count, OPERATIONS)

    @property
    def character_errors(self) -> int:
        """The edit distance in characters, of which the space between two words is one."""
        return Levenshtein.distance(self.reference, self.hypothesis) if self.errors else 0

    def stretches(self) -> Iterator[Edit]:
        """Like iterating, but correct words in a row make one column."""
        for correct, mistake in self._walk():
            if text := " ".join(correct):
                yield Edit("=", text, text)
            if mistake:
                yield mistake

    def __iter__(self) -> Iterator[Edit]:
        for correct, mistake in self._walk():
            yield from (Edit("=", word, word) for word in correct)
            if mistake:
                yield mistake

    def __str__(self) -> str:
        if self.errors:
            return f"{self._title()}\n{_rows(self.stretches())}"
        return f"{self._title()}\nREF  {self.reference}\nHYP  {self.reference}"

    def wrapped(self, width: int) -> str:
        """As `str` gives it, in lines of at most `width` columns."""
        lines: list[list[Edit]] = [[]]
        room = width - len("REF ")
        for edit in self:
            size = 1 + max(display_width(edit.reference), display_width(edit.hypothesis))
            if size > room and lines[-1]:
                lines.append([])
                room = width - len("REF ")
            lines[-1].append(edit)
            room -= size
        return "\n".join([self._title(), *map(_rows, lines)])

    def _title(self) -> str:
        return f"{self.id}: {counted(self.errors, 'error')} in {counted(self.words, 'word')}"

    def _walk(self) -> Iterator[tuple[list[str], Edit | None]]:
        """Each mistake with the correct words before it, and then those after the last."""
        start = 0
        for tag, place, other_place in self._edits:
            said = "" if tag == "insert" else self._said[place]
            heard = "" if tag == "delete" else self._heard[other_place]
            yield self._said[start:place], Edit(OPERATIONS[tag], said, heard)
            start = place + (tag != "insert")
        yield self._said[start:], None


def _rows(edits: Iterable[Edit]) -> str:
    top, middle, bottom = "REF ", "HYP ", "    "
    for operation, said, heard in edits:
        if operation == "=":
            mark = " " * display_width(said)
        else:
            excess = display_width(said) - display_width(heard)
            mark = operation.ljust(display_width(said if excess > 0 else heard))
            said += (" " if said else "*") * -excess
            heard += (" " if heard else "*") * excess
        top, middle, bottom = f"{top} {said}", f"{middle} {heard}", f"{bottom} {mark}"
    return f"{top.rstrip()}\n{middle.rstrip()}\n{bottom.rstrip()}"


def display_width(text: str) -> int:
    """Columns on a terminal: none for a combining mark, two for a CJK character."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _tokens(text: Text) -> list[str]:
    # An accent is the same accent, whether it was saved with its letter or after it.
    return unicodedata.normalize("NFC", text).split() if isinstance(text, str) else list(text)
