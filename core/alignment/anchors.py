"""Dividing a long alignment into blocks, at places where the text and the greedy transcript agree.

The search's cost is the product of a block's frames and units, so only blocks make it linear.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# An anchor is a word's start, with this many letters on each side that were heard as written.
RADII = (4, 8, 16, 32)
SURE_RADIUS = 8
# In frames times units. A block is divided at a sure anchor above the first size, and at any cost
# above the second.
QUICK_CELLS, MOST_CELLS = 1 << 18, 1 << 22


class Block(NamedTuple):
    frames: slice
    words: slice


class Anchor(NamedTuple):
    word: int
    frame: int
    radius: int


class Letters:
    """A series of words or heard units, as one string."""

    def __init__(self, parts: Sequence[str]) -> None:
        self._text, self._places = "".join(parts), np.cumsum([0, *map(len, parts)])

    def contexts(self, parts: slice, radius: int) -> np.ndarray:
        """A hash of the letters around the start of each of these parts."""
        around = (self._text[max(0, at - radius) : at + radius] for at in self._places[parts])
        return np.fromiter(map(hash, around), np.int64)


class Divider:
    """`cuts` has the frame before each heard unit, and `sizes` each word's number of units."""

    def __init__(
        self, written: Letters, sizes: Sequence[int], heard: Letters, cuts: np.ndarray
    ) -> None:
        self._written, self._heard, self._cuts = written, heard, cuts
        self._units_before = np.cumsum([0, *sizes])

    def blocks(self, whole: Block) -> Iterator[Block]:
        pending = [(whole, self._anchors(whole))]
        while pending:
            block, anchors = pending.pop()
            frames, words = block
            units = self._units_before[words.stop] - self._units_before[words.start]
            cells = (frames.stop - frames.start) * units
            is_sure = any(anchor.radius >= SURE_RADIUS for anchor in anchors)
            if cells <= (QUICK_CELLS if is_sure else MOST_CELLS) or words.stop - words.start < 2:
                yield block
                continue
            # Letters that recur in the whole may be unique in a part.
            anchors = anchors or self._anchors(block) or [self._middle(block)]
            index = _surest(anchors)
            word, frame, _ = anchors[index]
            left = Block(slice(frames.start, frame), slice(words.start, word))
            right = Block(slice(frame, frames.stop), slice(word, words.stop))
            pending += [(right, anchors[index + 1 :]), (left, anchors[:index])]

    def _anchors(self, block: Block) -> list[Anchor]:
        words, heard = slice(block.words.start + 1, block.words.stop), self._heard_in(block)
        found = {}
        for radius in RADII:
            written_at, heard_at = _pairs(
                self._written.contexts(words, radius), self._heard.contexts(heard, radius)
            )
            frames = self._cuts[heard][heard_at].tolist()
            for word, frame in zip((words.start + written_at).tolist(), frames, strict=True):
                found[word] = Anchor(word, frame, radius)
        return _longest_chain(sorted(found.values()))

    def _middle(self, block: Block) -> Anchor:
        cuts = self._cuts[self._heard_in(block)]
        frame = cuts[len(cuts) // 2] if len(cuts) else (block.frames.start + block.frames.stop) // 2
        return Anchor((block.words.start + block.words.stop) // 2, int(frame), 0)

    def _heard_in(self, block: Block) -> slice:
        return slice(*self._cuts.searchsorted([block.frames.start + 1, block.frames.stop]))


def _pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the values that both have equally often, paired in their order.

    >>> [places.tolist() for places in _pairs(np.array([7, 8, 7, 9]), np.array([9, 9, 7, 7]))]
    [[0, 2], [2, 3]]
    """
    left_order, right_order = left.argsort(kind="stable"), right.argsort(kind="stable")
    left, right = left[left_order], right[right_order]
    left_first, right_first = left.searchsorted(left), right.searchsorted(left)
    counts = left.searchsorted(left, "right") - left_first
    is_even = counts == right.searchsorted(left, "right") - right_first
    twins = right_first + np.arange(len(left)) - left_first
    return left_order[is_even], right_order[twins[is_even]]


def _longest_chain(anchors: list[Anchor]) -> list[Anchor]:
    """The most anchors whose frames rise with their words, by patience sorting."""
    least_frames: list[int] = []  # At which a chain of each length can end.
    lengths = []
    for anchor in anchors:
        lengths.append(length := bisect_left(least_frames, anchor.frame))
        least_frames[length : length + 1] = [anchor.frame]
    chain: list[Anchor] = []
    for anchor, length in zip(reversed(anchors), reversed(lengths), strict=True):
        if length == len(least_frames) - 1 - len(chain):
            chain.append(anchor)
    return chain[::-1]


def _surest(anchors: list[Anchor]) -> int:
    """Of those with the widest radius, the middle one."""
    widest = max(anchor.radius for anchor in anchors)
    places = [index for index, anchor in enumerate(anchors) if anchor.radius == widest]
    return places[len(places) // 2]
