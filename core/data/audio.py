"""Read audio. Only `read_audio` needs torch."""

from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from motet.core.data import limits
from motet.core.data.decoders import AudioFile, open_audio
from motet.core.data.segment import AudioError, AudioSource, Segment, in_memory
from motet.core.data.sources import source_of
from motet.utils.errors import InputError

if TYPE_CHECKING:
    import torch

    from motet.core.dsp import Resampler


class AudioInfo(NamedTuple):
    sample_rate: int
    frames: int
    channels: int

    @property
    def duration(self) -> float:
        return self.frames / self.sample_rate


def audio_info(source: AudioSource) -> AudioInfo:
    """Describe a file or a segment from the header, without decoding it."""
    segment = Segment.of(source)
    with open_audio(source_of(segment)) as audio:
        start, stop = _span(segment, audio)
        channels = audio.channels if segment.channel is None else 1
        return AudioInfo(audio.sample_rate, stop - start, channels)


def header_problem(source: AudioSource) -> str | None:
    """A warning about a file whose header doesn't state its true length, if this is one."""
    with open_audio(source_of(Segment.of(source))) as audio:
        if len(audio.parts) > 1:
            problem = f"is {len(audio.parts)} files joined end to end"
        elif audio.parts[0].has_wrong_header:
            problem = "has a header that doesn't state its true length"
        else:
            return None
        return (
            f"{audio.name} {problem}. Motet reads all {audio.frames / audio.sample_rate:.2f} s, "
            "but other programs may not. Check that it ends as it should."
        )


def read_samples(
    source: AudioSource, *, offset: float = 0.0, duration: float | None = None
) -> tuple[np.ndarray, int]:
    """Float32 `[samples, channels]` at the file's own rate, and that rate."""
    if offset < 0 or (duration is not None and duration <= 0):
        raise InputError(f"Can't read {duration} s of audio from {offset} s.")
    segment = Segment.of(source)
    with open_audio(source_of(segment)) as audio:
        rate = audio.sample_rate
        start, stop = _span(segment, audio)
        start += round(offset * rate)
        if duration is not None:
            stop = min(stop, start + round(duration * rate))
        if stop <= start:
            raise AudioError(f"{segment.file} has no audio at {offset:g} s.", "empty")
        check_length(segment.file, (stop - start) * audio.channels)
        samples = audio.read(start, stop)
    if segment.channel is not None:
        samples = samples[:, [segment.channel]]
    if not np.isfinite(samples).all():
        raise AudioError(f"{segment.file} holds samples that are NaN or infinite.", "non-finite")
    return samples, rate


def read_audio(
    source: AudioSource,
    sample_rate: int | None = None,
    *,
    offset: float = 0.0,
    duration: float | None = None,
    mono: bool = True,
) -> "torch.Tensor":
    """Read float32 `[samples]`, the mean of the channels, resampled if `sample_rate` is given.

    `source` is a path, a URL, a file's bytes, a file object, or a dict of `file` and any of `start`
    and `stop` (samples), `offset` and `duration` (seconds) and `channel` (from 0). The arguments
    `offset` and `duration` seek to a window within that, which may be cut short by its end. Without
    `mono`, the result is `[samples, channels]`.
    """
    import torch

    source = in_memory(source)
    samples, rate = read_samples(source, offset=offset, duration=duration)
    signal = torch.from_numpy(samples).T
    if mono:
        signal = signal[0] if len(signal) == 1 else signal.mean(0)
    if sample_rate is not None and sample_rate != rate:
        check_length(Segment.of(source).file, signal.numel() * sample_rate // rate)
        signal = resampler(rate, sample_rate)(signal.contiguous())
    return signal if mono else signal.T.contiguous()


@lru_cache(maxsize=32)
def resampler(source: int, target: int) -> "Resampler":
    from motet.core.dsp import Resampler

    # The filter has numerator x denominator taps: gigabytes for a rate such as 44,101 Hz.
    # The ratios between all usual rates stay exact.
    low, high = sorted((source, target))
    ratio = Fraction(low, high).limit_denominator(max(2560, high // low + 1))
    low, high = ratio.numerator, ratio.denominator
    return Resampler(low, high) if source < target else Resampler(high, low)


def _span(segment: Segment, audio: AudioFile) -> tuple[int, int]:
    if not audio.frames:
        raise AudioError(f"{segment.file} is empty.", "empty")
    if (segment.channel or 0) >= audio.channels:
        raise AudioError(
            f"{segment.file} has no channel {segment.channel}: it has {audio.channels}, "
            "counted from 0.",
            "segment",
        )
    return segment.span(audio.sample_rate, audio.frames)


def check_length(path: str, samples: int) -> None:
    if samples > limits.DECODED_SAMPLES:
        raise AudioError(
            f"{path} would decode to {samples:,} samples, over the limit of "
            f"{limits.DECODED_SAMPLES:,} for one read. Read it in segments.",
            "too long",
        )
