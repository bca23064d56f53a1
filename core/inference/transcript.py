"""Recognized text with its times, and joining the text of overlapping chunks."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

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
    """Times are in seconds from the recording's start. It unpacks as `text, start, end`.

    `confidence` is from 0 to 1, or None if the model gives no probabilities.
    """

    confidence: float | None = None

    def __new__(
        cls, text: str, start: float, end: float, confidence: float | None = None
    ) -> "Word":
        word = super().__new__(cls, text, start, end)
        word.confidence = confidence
        return word

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, confidence={self.confidence})"

    def _replace(self, **changes: Any) -> "Word":
        return Word(**{**self._asdict(), "confidence": self.confidence, **changes})

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


def in_seconds(pieces: Iterable[Word], frame_seconds: float, duration: float) -> list[Word]:
    """Retime pieces that are timed in frames. The last frame, or a token's predicted duration, may
    reach past the audio's end, but no word does."""

    def seconds(frame: float) -> float:
        return min(frame * frame_seconds, duration)

    return [Word(p.text, seconds(p.start), seconds(p.end), p.confidence) for p in pieces]


class Transcript(str):
    """Text that also has `words`, with their times."""

    words: list[Word]

    @classmethod
    def of(cls, pieces: Iterable[Word]) -> "Transcript":
        """Pieces are tokens or whole words. White space in their text is what separates words.

        In a script without spaces each piece is a word, with the marks that belong to it.
        """
        groups: list[_Group] = []
        parts, written = [], ""
        spaces: list[Word] = []
        for piece in (each if isinstance(each, Word) else Word(*each) for each in pieces):
            if piece.text.isspace():
                spaces.append(piece)
            for part in re.findall(r"\s+|\S+", piece.text):
                parts.append(part)
                if part.isspace():
                    written = ""
                    continue
                if not written or can_break(written, part):
                    before, spaces = spaces, []
                    groups.append(_Group([], before, spaces))
                    written = ""
                groups[-1].pieces.append(Word(part, piece.start, piece.end, piece.confidence))
                written += part
        transcript = cls(" ".join("".join(parts).split()))
        transcript.words = list(map(_word_of, groups))
        return transcript


class _Group(NamedTuple):
    """A word's pieces, and those on either side of it that are only a space."""

    pieces: list[Word]
    spaces_before: list[Word]
    spaces_after: list[Word]


def _word_of(group: _Group) -> Word:
    """A model may write punctuation, or a word's first letter, anywhere in the pause beside it.

    So the times are those of the longest run of letters that follow each other closely. The
    confidence is the product of the letters' and the spaces' probabilities, without punctuation.
    """
    pieces = group.pieces
    spoken = [p for p in pieces if any(unicodedata.category(c)[0] != "P" for c in p.text)]
    runs: list[list[Word]] = []
    for piece in spoken or pieces:
        if not runs or piece.start - runs[-1][-1].end > LONGEST_GAP_SECONDS:
            runs.append([])
        runs[-1].append(piece)
    run = max(reversed(runs), key=lambda run: sum(len(piece.text) for piece in run))
    text = "".join(piece.text for piece in pieces)
    confidence = _product([*group.spaces_before, *(spoken or pieces), *group.spaces_after])
    return Word(text, round(run[0].start, 3), round(run[-1].end, 3), confidence)


def _product(pieces: list[Word]) -> float | None:
    known = [piece.confidence for piece in pieces if piece.confidence is not None]
    if len(known) < len(pieces):
        return None
    # A diverged model's probabilities are NaN, which JSON lacks.
    return 0.0 if math.isnan(product := math.prod(known)) else min(product, 1.0)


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
