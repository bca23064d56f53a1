"""Telling where Whisper wrote what nobody said: text for silence, and phrases without end."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch.nn.functional as F
from torch import Tensor

from motet.core.inference.transcript import Word
from motet.core.pretrained.whisper import Transcription

# In decibels: the loudest hiss, a level that nobody hears, and how far speech rises and falls.
LOUDEST_HISS, INAUDIBLE, LEAST_CHANGE = -40, -90, 2
# Whisper's authors take a window for silence at these two, but its "Thank you." is often surer.
MOST_NO_SPEECH, LEAST_LOG_PROB = 0.6, -1.0
MOST_TOKENS_OF_A_GREETING = 5
LEAST_ROUNDS, LEAST_PIECES = 3, 24  # Of a loop.


def is_hiss(signal: Tensor, sample_rate: int) -> bool:
    """Whether it is quiet, and its level doesn't both rise and fall within a fifth of a second."""
    power = F.adaptive_avg_pool1d(signal[None].square(), max(3, 10 * len(signal) // sample_rate))
    levels = (10 * power[0].log10()).clamp(min=INAUDIBLE)
    changes = levels[2:] - levels[:-2]
    return bool(
        levels.max() < LOUDEST_HISS and changes.max().minimum(-changes.min()) < LEAST_CHANGE
    )


def is_silence(found: Transcription) -> bool:
    """Whether Whisper itself says so, and has little else to say."""
    if found.no_speech <= MOST_NO_SPEECH:
        return False
    log_prob = fmean(math.log(max(each, 1e-30)) for each in found.probabilities)
    return log_prob < LEAST_LOG_PROB or len(found.ids) <= MOST_TOKENS_OF_A_GREETING


def without_loops(pieces: Sequence[Word]) -> list[Word]:
    """Keep only the first round of each long run of a repeated phrase.

    >>> pieces = [Word(text, 0, 0) for text in ["no", "no", "no", *["and", "so"] * 20, "on"]]
    >>> [piece.text for piece in without_loops(pieces)]
    ['no', 'no', 'no', 'and', 'so', 'on']
    """
    texts, place = [piece.text for piece in pieces], 0
    kept: list[Word] = []
    while place < len(pieces):
        sizes = range(1, (len(pieces) - place) // LEAST_ROUNDS + 1)
        runs = ((size, _rounds(texts, place, size)) for size in sizes)
        loops = ((size, n) for size, n in runs if n >= LEAST_ROUNDS and size * n >= LEAST_PIECES)
        size, rounds = next(loops, (1, 1))
        kept += pieces[place : place + size]
        place += size * rounds
    return kept


def _rounds(texts: list[str], start: int, size: int) -> int:
    phrase, rounds = texts[start : start + size], 1
    while texts[start + rounds * size : start + (rounds + 1) * size] == phrase:
        rounds += 1
    return rounds
