"""From an alignment to utterances, without what aligned badly."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from motet.core.alignment.aligner import AlignedWord, Alignment, transcript_of
from motet.core.segmenting.cuts import Lengths, Sound, cut


class Utterance(NamedTuple):
    start: float
    end: float
    text: str
    speaker: str | None
    mismatch: float


class Loss(NamedTuple):
    """What was left out, from `start` to `end`. Unspoken text has no length."""

    reason: str
    start: float
    end: float
    words: int = 0


OMITTED, UNSPOKEN = "speech that the text omits", "text that wasn't heard"
MISMATCHED, UNCUT = "text that fits badly", "no good cut within the lengths"


class _Spoken(NamedTuple):
    """A sound, and its word with the punctuation that stands apart from it, if it has one."""

    sound: Sound
    words: list[AlignedWord]
    speaker: str | None = None


def utterances_of(
    alignment: Alignment, speakers: Sequence[str | None], lengths: Lengths, max_mismatch: float
) -> tuple[list[Utterance], list[Loss]]:
    """`speakers` has each word's. A sentence, and then an utterance, may fit too badly to keep."""
    omitted = [_Spoken(Sound(*span, is_wanted=False), []) for span in alignment.omitted]
    spoken = sorted([*_spoken(alignment.words, speakers), *omitted], key=lambda each: each.sound)
    losses = [Loss(OMITTED, *span) for span in alignment.omitted]
    losses += [Loss(UNSPOKEN, w.start, w.end, 1) for w in alignment.words if w.is_unspoken]
    sounds = [each.sound for each in spoken]
    for sentence in _sentences(spoken):
        if _mismatch(spoken[sentence]) > max_mismatch:
            sounds[sentence] = [sound._replace(is_wanted=False) for sound in sounds[sentence]]
            losses.append(_loss(MISMATCHED, spoken[sentence]))
    utterances = []
    for piece in cut(sounds, alignment.duration, lengths, may_lose=True):
        own = spoken[piece.sounds]
        sounds[piece.sounds] = [each.sound._replace(is_wanted=False) for each in own]
        if (mismatch := _mismatch(own)) > max_mismatch:
            losses.append(_loss(MISMATCHED, own))
        else:
            text = str(transcript_of([word for each in own for word in each.words]))
            utterances.append(Utterance(piece.start, piece.end, text, own[0].speaker, mismatch))
    rest = (each for each, sound in zip(spoken, sounds, strict=True) if sound.is_wanted)
    return utterances, losses + [_loss(UNCUT, [each]) for each in rest]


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
    """The sentences, or their parts between what the alignment passed over."""
    first = 0
    for stop, (sound, words, _) in enumerate(spoken, start=1):
        is_followed = stop < len(spoken) and spoken[stop].words
        if sound.ends_sentence or sound.is_final or not (words and is_followed):
            yield slice(first, stop)
            first = stop


def _mismatch(spoken: Sequence[_Spoken]) -> float:
    words = [word for each in spoken for word in each.words]
    return sum(word.errors for word in words) / max(sum(word.letters for word in words), 1)


def _loss(reason: str, spoken: Sequence[_Spoken]) -> Loss:
    words = sum(len(each.words) for each in spoken)
    return Loss(reason, spoken[0].sound.start, spoken[-1].sound.end, words)
