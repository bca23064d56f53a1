"""Finding speech without a text, with Silero's voice activity detector."""

import math
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from motet.core.alignment.loudness import LEVELS_A_SECOND, joined_levels, levels_of
from motet.core.inference.recording import Audio, Recording
from motet.core.segmenting.cuts import MARGIN_SECONDS, Lengths, Piece, Sound, cut
from motet.utils.errors import InputError

RATE, FRAME_SAMPLES = 16000, 512
FRAME_SECONDS = FRAME_SAMPLES / RATE
# The detector is recurrent, and quick only on a batch. So it hears many windows at once, each
# after the end of the one before.
WINDOW_FRAMES, WARM_UP_FRAMES, WINDOWS_A_TASK = 625, 50, 12
TASK_SECONDS = WINDOWS_A_TASK * WINDOW_FRAMES * FRAME_SECONDS
# Speech reaches the first probability, and lasts while it is over the second. They are Silero's.
SPEECH, STILL_SPEECH = 0.5, 0.35
SHORTEST_SPEECH_SECONDS = 0.15
# A quiet stretch must last this long to count as the quietest, since a stop consonant is silent.
QUIET_SECONDS = 0.15


class Detector:
    """It works in as many threads as torch has."""

    def __init__(self) -> None:
        threads = torch.get_num_threads()
        try:
            import silero_vad
        except ModuleNotFoundError:
            raise InputError("Finding speech needs Silero: pip install 'motet[vad]'.") from None
        torch.set_num_threads(threads)  # Its import leaves torch with one.
        self._load = silero_vad.load_silero_vad
        self._own, self._loading = threading.local(), threading.Lock()
        self._threads = ThreadPoolExecutor(threads, "detector")

    def utterances(self, audio: Audio, lengths: Lengths) -> tuple[list[Piece], list[Sound]]:
        """The pieces that hold speech, and the speech that fits into none."""
        recording = Recording(audio, RATE)
        starts = np.arange(0, max(recording.duration - FRAME_SECONDS, 1e-3), TASK_SECONDS).tolist()
        threads = torch.get_num_threads()
        try:
            torch.set_num_threads(1)
            found, levels = zip(
                *self._threads.map(partial(self._hear, recording), starts), strict=True
            )
        finally:
            torch.set_num_threads(threads)
        loudness = joined_levels(list(zip(starts, levels, strict=True)))
        longest = max(lengths.longest - 2 * MARGIN_SECONDS, lengths.longest / 2)
        sounds = [
            sound
            for start, end in _speech(np.concatenate(found))
            for sound in _divided(Sound(start, min(end, recording.duration)), loudness, longest)
        ]
        pieces = cut(sounds, recording.duration, lengths)
        kept = {sound for piece in pieces for sound in sounds[piece.sounds]}
        return pieces, [sound for sound in sounds if sound not in kept]

    def _hear(self, recording: Recording, start: float) -> tuple[np.ndarray, np.ndarray]:
        """One task's probabilities of speech, and its loudness."""
        if not hasattr(self._own, "model"):
            with self._loading, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch deprecates the form in which it ships.
                self._own.model = self._load()
        window, warm_up = WINDOW_FRAMES * FRAME_SAMPLES, WARM_UP_FRAMES * FRAME_SAMPLES
        lead = warm_up if start else 0
        signal = recording.read(start - lead / RATE, start + TASK_SECONDS)
        samples = min(len(signal) - lead, WINDOWS_A_TASK * window)
        window = min(window, FRAME_SAMPLES * (frames := math.ceil(samples / FRAME_SAMPLES)))
        padded = F.pad(signal[: lead + samples], (warm_up - lead, -samples % window))
        with torch.no_grad():
            found = self._own.model.audio_forward(padded.unfold(0, warm_up + window, window), RATE)
        return found[:, WARM_UP_FRAMES:].flatten()[:frames].numpy(), levels_of(signal[lead:], RATE)


def _speech(probabilities: np.ndarray) -> Iterator[tuple[float, float]]:
    edges = np.flatnonzero(np.diff(probabilities > STILL_SPEECH, prepend=False, append=False))
    for first, stop in edges.reshape(-1, 2).tolist():
        is_long = (stop - first) * FRAME_SECONDS >= SHORTEST_SPEECH_SECONDS
        if is_long and probabilities[first:stop].max() > SPEECH:
            yield first * FRAME_SECONDS, stop * FRAME_SECONDS


def _divided(sound: Sound, levels: np.ndarray, longest: float) -> Iterator[Sound]:
    """Speech that goes on for too long is divided where it is quietest, away from its ends."""
    if (seconds := sound.end - sound.start) <= longest:
        yield sound
        return
    first = round((sound.start + seconds / 5) * LEVELS_A_SECOND)
    inner = levels[first : round((sound.end - seconds / 5) * LEVELS_A_SECOND)]
    width = min(round(QUIET_SECONDS * LEVELS_A_SECOND), len(inner))
    quietest = int(np.convolve(inner, np.ones(width), "valid").argmin())
    middle = (first + quietest + width / 2) / LEVELS_A_SECOND
    yield from _divided(Sound(sound.start, middle), levels, longest)
    yield from _divided(Sound(middle, sound.end), levels, longest)
