"""Choosing where to cut a series of sounds, so that all the cuts together cost the least."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# An utterance takes this much of the pause on each side, or up to the second to be long enough.
MARGIN_SECONDS, WIDEST_MARGIN_SECONDS = 0.2, 0.5
# A cut is worth making in a pause of over a second, or in a short one between sentences.
WORTHWHILE_PAUSE_SECONDS, SENTENCE_BONUS = 1.0, 0.85
# A shorter pause may be none at all, and a cut there may clip a word.
SAFE_PAUSE_SECONDS, CLIPPING_COST = 0.15, 10.0
LOSS_COST, LOSS_COST_A_SECOND = 1.0, 4.0


class Lengths(NamedTuple):
    """The range of an utterance's seconds."""

    shortest: float
    longest: float


class Sound(NamedTuple):
    """A word, or a stretch of speech. No utterance goes on past one that `is_final`."""

    start: float
    end: float
    is_wanted: bool = True
    ends_sentence: bool = False
    is_final: bool = False


class Piece(NamedTuple):
    sounds: slice
    start: float
    end: float


def cut(
    sounds: Sequence[Sound], duration: float, lengths: Lengths, may_lose: bool = False
) -> list[Piece]:
    """Pieces of wanted sounds, which don't overlap. Those that fit into none are left out.

    With `may_lose`, so are a few sounds at a piece's edge, if that moves its cut into a pause.
    """
    middles = [0.0, *((a.end + b.start) / 2 for a, b in pairwise(sounds)), duration]
    edges = [0.0, *(_cost(*pair) / 2 for pair in pairwise(sounds)), 0.0]
    loss_weight = 1 if may_lose else 1000
    # For each number of sounds from the start: the least cost, and the piece that ends there.
    costs = [0.0]
    pieces: list[Piece | None] = [None]
    for stop, last in enumerate(sounds, start=1):
        loss = LOSS_COST + LOSS_COST_A_SECOND * (last.end - last.start)
        least, best = costs[-1] + last.is_wanted * loss_weight * loss, None
        for first in reversed(range(stop)):
            sound = sounds[first]
            is_barred = not sound.is_wanted or (sound.is_final and first < stop - 1)
            if is_barred or last.end - sound.start > lengths.longest:
                break
            cost = costs[first] + edges[first] + edges[stop]
            room = middles[first], middles[stop]
            if cost < least and (span := _with_margins(sound.start, last.end, room, lengths)):
                least, best = cost, Piece(slice(first, stop), *span)
        costs.append(least)
        pieces.append(best)
    chosen, stop = [], len(sounds)
    while stop:
        piece = pieces[stop]
        chosen += [piece] if piece else []
        stop = piece.sounds.start if piece else stop - 1
    return chosen[::-1]


def _cost(before: Sound, after: Sound) -> float:
    pause = after.start - before.end
    return (
        max(WORTHWHILE_PAUSE_SECONDS - pause, -1)
        - SENTENCE_BONUS * before.ends_sentence
        + CLIPPING_COST * max(1 - pause / SAFE_PAUSE_SECONDS, 0)
    )


def _with_margins(
    start: float, end: float, room: tuple[float, float], lengths: Lengths
) -> tuple[float, float] | None:
    """The span with its margins, or None if it stays too short. It is in whole milliseconds."""
    earliest, latest = (math.floor(1000 * time + 1e-6) for time in room)
    first, last = max(round(1000 * start), earliest), min(round(1000 * end), latest)
    widest, usual = round(1000 * WIDEST_MARGIN_SECONDS), round(1000 * MARGIN_SECONDS)
    most_before, most_after = min(first - earliest, widest), min(latest - last, widest)
    least = math.ceil(1000 * lengths.shortest) - (last - first)
    most = min(math.floor(1000 * lengths.longest) - (last - first), most_before + most_after)
    margins = min(max(min(most_before, usual) + min(most_after, usual), least), most)
    if margins < max(least, 0):
        return None
    before = min(max(margins // 2, margins - most_after), most_before)
    return (first - before) / 1000, (last + margins - before) / 1000
