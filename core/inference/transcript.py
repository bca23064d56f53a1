"""Recognized text with its times, and joining the text of overlapping chunks."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

# Two chunks that hear one piece of text place it at most this far apart.
AGREEMENT_SECONDS = 0.15


class Word(NamedTuple):
    """Times are in seconds from the recording's start."""

    text: str
    start: float
    end: float

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


class Transcript(str):
    """Text that also has `words`, with their times."""

    words: list[Word]

    @classmethod
    def of(cls, pieces: Iterable[Word]) -> "Transcript":
        """Pieces are tokens or whole words. White space in their text is what separates words."""
        words: list[Word] = []
        is_open = False
        for text, start, end in pieces:
            for part in re.findall(r"\s+|\S+", text):
                if is_open and not part.isspace():
                    words[-1] = Word(words[-1].text + part, words[-1].start, round(end, 3))
                elif not part.isspace():
                    words.append(Word(part, round(start, 3), round(end, 3)))
                is_open = not part.isspace()
        transcript = cls(" ".join(word.text for word in words))
        transcript.words = words
        return transcript


def join(pieces: list[Word], following: Sequence[Word], start: float, end: float) -> None:
    """Extend `pieces` by those of the next chunk. Both heard the time from `start` to `end`.

    The seam is at the most central piece that both agree on, so that a word whose time differs a
    little between the chunks is neither kept twice nor dropped. Without one, it is in a pause.
    """
    first = len(pieces)
    while first and pieces[first - 1].end > start:
        first -= 1
    left, right = pieces[first:], [piece for piece in following if piece.start < end]
    centre, reach = (start + end) / 2, (end - start) / 4
    shared = [
        (abs(piece.middle - centre), i, j)
        for i, piece in enumerate(left)
        if (j := _twin(piece, right)) is not None and _twin(right[j], left) == i
    ]
    if shared and min(shared)[0] <= reach:
        _, i, j = min(shared)
        pieces[first + i + 1 :] = following[j + 1 :]
        return
    seam = _widest_pause([*left, *right], centre - reach, centre + reach)
    pieces[first:] = [piece for piece in left if piece.middle < seam]
    pieces.extend(piece for piece in following if piece.middle >= seam)


def _twin(piece: Word, others: Sequence[Word]) -> int | None:
    distances = [
        (abs(other.middle - piece.middle), index)
        for index, other in enumerate(others)
        if other.text == piece.text
    ]
    return min(distances)[1] if distances and min(distances)[0] <= AGREEMENT_SECONDS else None


def _widest_pause(pieces: Sequence[Word], start: float, end: float) -> float:
    times = sorted([start, end, *(p.middle for p in pieces if start < p.middle < end)])
    return max((b - a, (a + b) / 2) for a, b in pairwise(times))[1]
