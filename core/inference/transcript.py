"""Recognized text with its times, and joining the text of overlapping chunks."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from motet.core.text.scripts import can_break

# Two chunks that hear one piece of text place it at most this far apart.
AGREEMENT_SECONDS = 0.15
# No word has a longer silence inside it.
LONGEST_GAP_SECONDS = 1.0


class _Span(NamedTuple):
    text: str
    start: float
    end: float


class Word(_Span):
    """Times are in seconds from the recording's start. It unpacks as `text, start, end`."""

    confidence: float | None = None

    def __new__(
        cls, text: str, start: float, end: float, confidence: float | None = None
    ) -> "Word":
        word = super().__new__(cls, text, start, end)
        word.confidence = confidence
        return word

    def moved(self, scale: float = 1.0, shift: float = 0.0) -> "Word":
        """The same word, with its times multiplied by `scale` and then put off by `shift`."""
        start, end = self.start * scale + shift, self.end * scale + shift
        return Word(self.text, start, end, self.confidence)

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


class Transcript(str):
    """Text that also has `words`, with their times."""

    words: list[Word]

    @classmethod
    def of(cls, pieces: Iterable[Word]) -> "Transcript":
        """Pieces are tokens or whole words. White space in their text is what separates words.

        In a script without spaces each piece is a word, with the marks that belong to it.
        """
        groups: list[list[Word]] = []
        parts, written = [], ""
        for text, start, end in pieces:
            for part in re.findall(r"\s+|\S+", text):
                parts.append(part)
                if part.isspace():
                    written = ""
                    continue
                if not written or can_break(written, part):
                    groups.append([])
                    written = ""
                groups[-1].append(Word(part, start, end))
                written += part
        transcript = cls(" ".join("".join(parts).split()))
        transcript.words = list(map(_word_of, groups))
        return transcript


def _word_of(pieces: list[Word]) -> Word:
    """A model may write punctuation, or a word's first letter, anywhere in the pause beside it.

    So the times are those of the longest run of letters that follow each other closely.
    """
    spoken = [p for p in pieces if any(unicodedata.category(c)[0] != "P" for c in p.text)]
    runs: list[list[Word]] = []
    for piece in spoken or pieces:
        if not runs or piece.start - runs[-1][-1].end > LONGEST_GAP_SECONDS:
            runs.append([])
        runs[-1].append(piece)
    run = max(reversed(runs), key=lambda run: sum(len(piece.text) for piece in run))
    text = "".join(piece.text for piece in pieces)
    return Word(text, round(run[0].start, 3), round(run[-1].end, 3))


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
