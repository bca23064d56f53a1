"""From an alignment to utterances, without what aligned badly."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from motet.core.alignment.aligner import AlignedWord, ForcedAlignment, transcript_of
from motet.core.segmenting.cuts import SAFE_PAUSE_SECONDS, Lengths, Sound, cut


class Utterance(NamedTuple):
    start: float
    end: float
    text: str
    speaker: str | None
    mismatch: float


class LeftOut(NamedTuple):
    """What was left out, from `start` to `end`. Unspoken text has no length."""

    reason: str
    start: float
    end: float
    words: int = 0
    text: str = ""


OMITTED, UNSPOKEN = "speech that the text omits", "text that wasn't heard"
MISMATCHED, UNCUT = "text that fits badly", "no good cut within the lengths"


class _Spoken(NamedTuple):
    """A sound, and its word with the punctuation that stands apart from it, if it has one."""

    sound: Sound
    words: list[AlignedWord]
    speaker: str | None = None


def utterances_of(
    alignment: ForcedAlignment,
    speakers: Sequence[str | None],
    lengths: Lengths,
    max_mismatch: float,
) -> tuple[list[Utterance], list[LeftOut]]:
    """`speakers` has each word's. A sentence, and then an utterance, may fit too badly to keep."""
    omitted = [_Spoken(Sound(*span, is_wanted=False), []) for span in alignment.omitted]
    spoken = sorted([*_spoken(alignment.words, speakers), *omitted], key=lambda each: each.sound)
    left_out = [LeftOut(OMITTED, *span) for span in alignment.omitted]
    for is_unspoken, group in groupby(alignment.words, lambda word: word.is_unspoken):
        if is_unspoken:
            words = list(group)
            text = str(transcript_of(words))
            left_out.append(LeftOut(UNSPOKEN, words[0].start, words[0].end, len(words), text))
    sounds = [each.sound for each in spoken]
    for sentence in _sentences(spoken):
        if _mismatch(spoken[sentence]) > max_mismatch:
            sounds[sentence] = [sound._replace(is_wanted=False) for sound in sounds[sentence]]
            left_out.append(_left_out(MISMATCHED, spoken[sentence]))
    utterances = []
    for piece in cut(sounds, alignment.duration, lengths, may_lose=True):
        own = spoken[piece.sounds]
        sounds[piece.sounds] = [each.sound._replace(is_wanted=False) for each in own]
        if (mismatch := _mismatch(own)) > max_mismatch:
            left_out.append(_left_out(MISMATCHED, own))
        else:
            text = str(transcript_of([word for each in own for word in each.words]))
            utterances.append(Utterance(piece.start, piece.end, text, own[0].speaker, mismatch))
    rest = (each for each, sound in zip(spoken, sounds, strict=True) if sound.is_wanted)
    return utterances, left_out + [_left_out(UNCUT, [each]) for each in rest]


def _spoken(words: Sequence[AlignedWord], speakers: Sequence[str | None]) -> list[_Spoken]:
    spoken: list[_Spoken] = []
    waiting: list[AlignedWord] = []  # Punctuation that opens a sentence.
    for word, speaker in zip(words, speakers, strict=True):
        last = spoken[-1] if spoken else None
        if last and (word.is_unspoken or speaker != last.speaker):
            spoken[-1] = last = last._replace(sound=last.sound._replace(is_final=True))
        if word.is_unspoken:
            waiting = []
        elif word.start < word.end:
            sound = Sound(word.start, word.end, ends_sentence=word.ends_sentence)
            spoken.append(_Spoken(sound, [*waiting, word], speaker))
            waiting = []
        elif last and not (last.sound.ends_sentence or last.sound.is_final):
            sound = last.sound._replace(ends_sentence=word.ends_sentence)
            spoken[-1] = _Spoken(sound, [*last.words, word], speaker)
        else:
            waiting.append(word)
    return spoken


def _sentences(spoken: Sequence[_Spoken]) -> Iterator[slice]:
    """The sentences, or their parts between what the alignment passed over.

    A full stop with no pause after it, as in "Mr. Smith", ends none.
    """
    first = 0
    for stop, (sound, words, _) in enumerate(spoken, start=1):
        is_followed = stop < len(spoken) and spoken[stop].words
        has_pause = is_followed and spoken[stop].sound.start - sound.end >= SAFE_PAUSE_SECONDS
        if (sound.ends_sentence and has_pause) or sound.is_final or not (words and is_followed):
            yield slice(first, stop)
            first = stop


def _mismatch(spoken: Sequence[_Spoken]) -> float:
    """Nothing vouches for a text that has no letters to compare, such as a page's number."""
    words = [word for each in spoken for word in each.words]
    letters = sum(word.letters for word in words)
    return sum(word.errors for word in words) / letters if letters else float(bool(words))


def _left_out(reason: str, spoken: Sequence[_Spoken]) -> LeftOut:
    words = [word for each in spoken for word in each.words]
    start, end = spoken[0].sound.start, spoken[-1].sound.end
    return LeftOut(reason, start, end, len(words), transcript_of(words))
