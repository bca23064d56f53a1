"""Noisy recordings to cleaner ones, of the same length and sample rate."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, overload

import soundfile
import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.data.audio import resampler
from motet.core.inference.model import Model, one_or_many
from motet.core.inference.recording import Audio, Recording
from motet.core.nn import si_snr, zero_padding
from motet.core.nn.enhancement import decibels
from motet.utils.errors import InputError
from motet.utils.files import PathLike, atomic_path

FADE_SECONDS = 1.0
# SI-SNR is blind to the output's level, which would drift. Each decibel that it is off costs this.
LEVEL_WEIGHT = 0.2
FORMATS = (".wav", ".flac", ".ogg", ".mp3")
# libsndfile's Vorbis encoder overflows the stack on a long write.
SAMPLES_AT_ONCE = 1 << 16


def check_format(output: Path) -> None:
    if output.suffix.lower() not in FORMATS:
        raise InputError(f"Can't write {output}: its name must end in {', '.join(FORMATS)}.")


class Enhancer(Model):
    """In each method, `sample_rate` is that of arrays and tensors, and the model's by default."""

    title = "Speech enhancer"
    hub_tag = "audio-to-audio"
    example = 'enhance_file("noisy.wav", "enhanced.wav")'

    def encode(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The enhanced waveforms."""
        enhanced, lengths = super().encode(wavs, lengths)
        return zero_padding(enhanced.float(), lengths), lengths

    def loss(self, encoded: Tensor, lengths: Tensor, batch: Any) -> Tensor:
        clean, _ = batch["clean"]
        ratios = si_snr(encoded, clean, lengths)
        return (LEVEL_WEIGHT * (decibels(encoded) - decibels(clean)).abs() - ratios).mean()

    @overload
    def enhance(self, audio: Audio, sample_rate: int | None = None) -> Tensor: ...
    @overload
    def enhance(self, audio: list[Any], sample_rate: int | None = None) -> list[Tensor]: ...
    def enhance(self, audio: Any, sample_rate: int | None = None) -> Any:
        """Mono samples at the recording's own rate, or a list of them for a list."""

        def whole(audio: Audio) -> Tensor:
            return torch.cat(list(self._stream(Recording(audio, self.sample_rate, sample_rate))))

        return one_or_many(audio, lambda audios: map(whole, audios))

    def enhance_file(self, audio: Audio, output: PathLike, sample_rate: int | None = None) -> None:
        """Write the enhanced recording as it is computed, in memory that doesn't grow with it."""
        check_format(Path(output))
        recording = Recording(audio, self.sample_rate, sample_rate)
        try:
            with (
                atomic_path(output) as temporary,
                soundfile.SoundFile(temporary, "w", recording.rate, channels=1) as file,
            ):
                for piece in self._stream(recording):
                    for block in piece.split(SAMPLES_AT_ONCE):
                        file.write(block.numpy())
        except soundfile.LibsndfileError as error:
            raise InputError(f"Can't write {output}: {error.error_string}") from None

    def _stream(self, recording: Recording) -> Iterator[Tensor]:
        """Consecutive pieces of the result. Chunks fade into each other where they overlap."""
        self._check_limits()
        windows = recording.windows(self.chunk_seconds, min(FADE_SECONDS, self.chunk_seconds / 4))
        spans = [(round(a * recording.rate), round(b * recording.rate)) for a, b in windows]
        last, position = torch.zeros(0), 0
        for (start, _), chunk in zip(spans, self._chunks(recording, spans), strict=True):
            yield last[: start - position]
            tail = last[start - position :]
            faded = tail.lerp(chunk[: len(tail)], torch.linspace(0, 1, len(tail)))
            last, position = torch.cat([faded, chunk[len(tail) :]]), start
        yield last

    def _chunks(self, recording: Recording, spans: list[tuple[int, int]]) -> Iterator[Tensor]:
        rate, size = recording.rate, max(1, int(self.batch_seconds / self.chunk_seconds))
        for first in range(0, len(spans), size):
            batch = spans[first : first + size]
            with torch.no_grad():
                wavs, lengths = self._run([recording.read(a / rate, b / rate) for a, b in batch])
            for (start, end), wav, length in zip(batch, wavs.cpu(), lengths.tolist(), strict=True):
                chunk = resampler(self.sample_rate, rate)(wav[:length])
                # Resampling there and back may add a sample or two.
                yield F.pad(chunk, (0, end - start - len(chunk)))
