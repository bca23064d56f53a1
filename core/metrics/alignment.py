"""One hypothesis laid against its reference."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

OPERATIONS = {"equal": "=", "replace": "S", "delete": "D", "insert": "I"}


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

    def __init__(
        self, id: str, reference: str | Sequence[str], hypothesis: str | Sequence[str]
    ) -> None:
        self.id = id
        self._tokens = _tokens(reference), _tokens(hypothesis)
        self._edits = Levenshtein.editops(*self._tokens)
        self.reference, self.hypothesis = map(" ".join, self._tokens)
        self.words = len(self._tokens[0])
        self.errors = len(self._edits)
        tags = [tag for tag, _, _ in self._edits.as_list()]
        self.substitutions = tags.count("replace")
        self.deletions = tags.count("delete")
        self.insertions = tags.count("insert")

    @property
    def character_errors(self) -> int:
        """The edit distance in characters, of which the space between two words is one."""
        return Levenshtein.distance(self.reference, self.hypothesis)

    def __iter__(self) -> Iterator[Edit]:
        reference, hypothesis = self._tokens
        for tag, start, stop, other_start, other_stop in self._edits.as_opcodes().as_list():
            said, heard = reference[start:stop], hypothesis[other_start:other_stop]
            for pair in zip(said or [""] * len(heard), heard or [""] * len(said), strict=True):
                yield Edit(OPERATIONS[tag], *pair)

    def __str__(self) -> str:
        rows = [["REF "], ["HYP "], ["    "]]
        for operation, said, heard in self:
            width = max(display_width(said), display_width(heard), 1)
            cells = said or "*" * width, heard or "*" * width, operation.strip("=")
            for row, cell in zip(rows, cells, strict=True):
                row.append(cell + " " * (width - display_width(cell)))
        title = f"{self.id}: {counted(self.errors, 'error')} in {counted(self.words, 'word')}"
        return "\n".join([title, *(" ".join(row).rstrip() for row in rows)]).rstrip()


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


def _tokens(text: str | Sequence[str]) -> list[str]:
    return text.split() if isinstance(text, str) else [str(token) for token in text]
