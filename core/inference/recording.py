"""Audio as a caller gives it, read piece by piece at a model's sample rate."""

import math
import os
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from motet.core.data.audio import audio_info, read_audio, resampler
from motet.core.data.segment import ENCODED, AudioError, AudioSource, Segment, in_memory
from motet.utils.errors import InputError

Audio = AudioSource | np.ndarray | Tensor
FILES = (str, os.PathLike, Mapping)
MOST_CHANNELS = 64


class Recording:
    """A file in any form that `read_audio` takes, or samples at `given_rate`. Times are seconds."""

    def __init__(self, audio: Audio, model_rate: int, given_rate: int | None = None) -> None:
        self.model_rate = model_rate
        self._audio = audio = in_memory(audio)
        if isinstance(audio, FILES):
            self.name = Segment.of(audio).file
            self.rate, frames, _ = audio_info(audio)
        else:
            self.name = "The audio"
            self._audio = _samples_by_channels(audio)
            self.rate, frames = (
                int(model_rate if given_rate is None else given_rate),
                len(self._audio),
            )
            if self.rate < 1000:
                raise InputError(f"sample_rate is in hertz, and can't be {given_rate}.")
        self.duration = frames / self.rate

    def read(self, start: float = 0.0, end: float | None = None) -> Tensor:
        """Mono float32. Read whole, a file gives just what training's `read_audio` gives."""
        length = None if end is None or end >= self.duration else end - start
        if isinstance(self._audio, FILES):
            return read_audio(self._audio, self.model_rate, offset=start, duration=length)
        first = round(start * self.rate)
        last = None if length is None else first + round(length * self.rate)
        signal = _as_float(self._audio[first:last]).mean(1)
        if not signal.isfinite().all():
            raise AudioError("The audio holds samples that are NaN or infinite.", "non-finite")
        if self.rate == self.model_rate:
            return signal
        return resampler(self.rate, self.model_rate)(signal)

    def windows(self, longest: float, overlap: float) -> list[tuple[float, float]]:
        """The fewest windows of equal length that cover it."""
        count = max(1, math.ceil((self.duration - overlap) / (longest - overlap)))
        step = (self.duration - overlap) / count
        starts = [index * step for index in range(count)]
        inner = [(start, following + overlap) for start, following in pairwise(starts)]
        return [*inner, (starts[-1], self.duration)]


def is_one(audio: object) -> bool:
    """Whether it is one recording, and not a collection of them."""
    is_known = isinstance(audio, (*FILES, *ENCODED, np.ndarray, Tensor))
    return audio is None or is_known or hasattr(audio, "read")


def _samples_by_channels(audio: object) -> np.ndarray | Tensor:
    if not isinstance(audio, np.ndarray | Tensor):
        kind = type(audio).__name__
        raise InputError(f"Audio is a path, a file or its bytes, an array or a tensor, not {kind}.")
    samples = audio[:, None] if audio.ndim == 1 else audio
    if samples.ndim == 2 and len(samples) == 1:
        samples = samples.T
    if 0 in samples.shape:
        raise AudioError("The audio is empty.", "empty")
    if samples.ndim != 2 or samples.shape[1] > MOST_CHANNELS:
        raise InputError(
            f"Audio is [samples] or [samples, channels], not {list(audio.shape)}. "
            "Transpose it if channels come first, and pass several recordings as a list."
        )
    return samples


def _as_float(samples: np.ndarray | Tensor) -> Tensor:
    if isinstance(samples, np.ndarray):
        samples = torch.from_numpy(samples.astype(samples.dtype.newbyteorder("="), order="C"))
    signal = samples.detach().to("cpu", torch.float32)
    if samples.is_floating_point():
        return signal
    if samples.dtype not in (torch.int16, torch.int32):
        raise InputError(f"Samples are floats, int16 or int32, not {samples.dtype}.")
    return signal / -torch.iinfo(samples.dtype).min
