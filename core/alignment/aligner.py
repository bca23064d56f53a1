"""Giving each word of a text its place in a recording."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from motet.core.alignment.anchors import Block, Divider, Letters
from motet.core.alignment.emissions import Emissions
from motet.core.alignment.loudness import widened
from motet.core.alignment.spelling import BLANK, WILDCARD, Speller, WrittenWord
from motet.core.alignment.viterbi import GAP, FrameScores, Targets, best_path
from motet.core.inference.transcript import Transcript, Word

# The most letters that a digit or a sign is read out as: 777 has 27 in English.
LETTERS_A_SIGN = 10


class AlignedWord(NamedTuple):
    """A word that `is_unspoken` has no length, and nor has mere punctuation.

    `errors` is the edit distance to what the model heard in its place, and `letters` the length of
    the longer of the two. For a word that the model can't write, both count only the letters
    beyond what its reading could take.
    """

    space: str
    text: str
    ends_sentence: bool
    start: float
    end: float
    confidence: float = 0.0
    errors: int = 0
    letters: int = 0
    is_unspoken: bool = False


class ForcedAlignment(NamedTuple):
    """Every word of the text, and the start and end of each stretch of speech that it omits."""

    words: list[AlignedWord]
    omitted: list[tuple[float, float]]
    duration: float

    def transcript(self) -> Transcript:
        return transcript_of(self.words)

    def spoken(self) -> Transcript:
        return transcript_of([word for word in self.words if not word.is_unspoken])


def transcript_of(words: Sequence[AlignedWord]) -> Transcript:
    transcript = Transcript("".join(word.space + word.text for word in words).strip())
    transcript.words = [Word(word.text, word.start, word.end, word.confidence) for word in words]
    return transcript


class _Found(NamedTuple):
    """The frames of a word, or of omitted speech, whose `word` is None."""

    first: int
    stop: int
    word: int | None = None
    confidence: float = 0.0


def align(words: Sequence[WrittenWord], emissions: Emissions, speller: Speller) -> ForcedAlignment:
    spoken = [index for index, word in enumerate(words) if word.units]
    search = _Search(words, spoken, emissions, speller)
    found = sorted((each for block in search.blocks() for each in search.find(block)), key=_first)
    times, duration = emissions.times, float(emissions.times[-1])
    spans = widened([(times[each.first], times[each.stop]) for each in found], emissions.levels)
    spans = [(round(float(start), 3), min(round(float(end), 3), duration)) for start, end in spans]
    placed = {
        each.word: (*span, each.confidence, *search.compare(each.word, heard))
        for each, span, heard in zip(found, spans, search.heard_in(found), strict=True)
        if each.word is not None
    }
    aligned, now, is_unspoken = [], 0.0, False
    for index, word in enumerate(words):
        # Mere punctuation shares the fate of the word before it.
        is_unspoken = index not in placed if word.units else is_unspoken
        place = placed.get(index) or (now, now, 0.0, 0, 0, is_unspoken)
        aligned.append(AlignedWord(word.space, word.text, word.ends_sentence, *place))
        now = aligned[-1].end
    omitted = [span for each, span in zip(found, spans, strict=True) if each.word is None]
    return ForcedAlignment(aligned, omitted, duration)


class _Search:
    """Blocks count only the `spoken` words, which are those with units."""

    def __init__(
        self,
        words: Sequence[WrittenWord],
        spoken: list[int],
        emissions: Emissions,
        speller: Speller,
    ) -> None:
        self.words, self.spoken, self.emissions = words, spoken, emissions
        self.letters = speller.letters
        self.heard = [self.letters[unit] for unit in emissions.heard.tolist()]
        between = (words[first:stop] for first, stop in pairwise(spoken))
        ends = [True, *(any(word.ends_sentence for word in each) for each in between), True]
        self.ends_sentence = np.array(ends[: len(spoken) + 1])
        lengths = emissions.stops - emissions.starts
        self.shares = np.zeros(len(emissions.best), np.float32)
        self.shares[emissions.best != BLANK] = np.repeat(1 / lengths, lengths)

    def blocks(self) -> Iterator[Block]:
        starts, stops = self.emissions.starts, self.emissions.stops
        divider = Divider(
            Letters([self._spelling(word) for word in self.spoken]),
            [len(self.words[word].units) for word in self.spoken],
            Letters(self.heard),
            (np.concatenate([[0], stops])[:-1] + starts) // 2,
        )
        whole = Block(slice(0, len(self.shares)), slice(0, len(self.spoken)))
        return (each for each in divider.blocks(whole) if each.frames.start < each.frames.stop)

    def find(self, block: Block) -> Iterator[_Found]:
        frames, numbers = block.frames, self.spoken[block.words]
        spellings = [self.words[word].units for word in numbers]
        targets = Targets(
            np.array([unit for units in spellings for unit in units], np.int64),
            np.cumsum([0, *map(len, spellings)]),
            self.ends_sentence[block.words.start : block.words.stop + 1],
        )
        units, shares = np.union1d(targets.units, [BLANK, WILDCARD]), self.shares[frames]
        seconds = np.diff(self.emissions.times[frames.start : frames.stop + 1])
        log_probs = self.emissions.read(frames, units)
        path = best_path(targets, FrameScores(log_probs, units, shares, seconds))

        at = np.flatnonzero((path >= 0) & (path % 2 == 0))
        peaks = np.full(len(targets.units), -np.inf)
        columns = units.searchsorted(targets.units[path[at] // 2])
        np.maximum.at(peaks, path[at] // 2, log_probs[at, columns])
        peaks[targets.units == WILDCARD] = -np.inf
        # A wildcard's sound is whatever the model hears until its blank.
        at = np.flatnonzero(path >= 0)
        is_wild = (targets.units[path[at] // 2] == WILDCARD) & (shares[at] > 0)
        at = at[is_wild | (path[at] % 2 == 0)]
        edges = (path[at] // 2).searchsorted(targets.boundaries)
        for index, (first, stop) in enumerate(pairwise(edges)):
            if first < stop:
                confidence = math.exp(peaks[slice(*targets.boundaries[index : index + 2])].sum())
                span = frames.start + at[first], frames.start + at[stop - 1] + 1
                yield _Found(*span, numbers[index], confidence)
        omitted = np.flatnonzero((path == GAP) & (shares > 0))
        for run in np.split(omitted, np.flatnonzero(np.diff(at.searchsorted(omitted))) + 1):
            if run.size:
                yield _Found(frames.start + run[0], frames.start + run[-1] + 1)

    def heard_in(self, found: list[_Found]) -> Iterator[str]:
        """The greedy transcript, divided halfway between each and the next."""
        middles = [(left.stop + right.first) // 2 for left, right in pairwise(found)]
        edges = self.emissions.starts.searchsorted([0, *middles, len(self.shares)])
        return ("".join(self.heard[a:b]) for a, b in pairwise(edges[: len(found) + 1]))

    def compare(self, word: int, heard: str) -> tuple[int, int]:
        if WILDCARD in self.words[word].units:
            excess = max(len(heard) - LETTERS_A_SIGN * len(self.words[word].text), 0)
            return excess, excess
        written = self._spelling(word)
        return Levenshtein.distance(written, heard), max(len(written), len(heard))

    def _spelling(self, word: int) -> str:
        return "".join(self.letters[unit] for unit in self.words[word].units)


def _first(found: _Found) -> int:
    return found.first
