"""Noise and reverberation, from recordings in any form that `read_manifest` reads."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from motet.core import data
from motet.core.nn.augmentation import Augmentation, Range, bounds, send, uniform
from motet.core.nn.lengths import zero_padding
from motet.utils.errors import InputError
from motet.utils.files import PathLike

# Long recordings are read a piece at a time, and the pieces last used stay in memory.
PIECE_SECONDS = 10
CACHED_PIECES = 256
SYNTHETIC_SAMPLES = 1 << 16


class AddNoise(Augmentation):
    """Adds noise at a signal-to-noise ratio drawn from the range `snr`, in decibels.

    `source` is a manifest or a folder of recordings at any rate; short ones are looped. Without
    it the noise is synthetic, of a colour between white and brown.
    """

    def __init__(
        self,
        source: PathLike | None = None,
        snr: Range = (5, 20),
        sample_rate: int = 16000,
        prob: float = 1.0,
    ) -> None:
        super().__init__(prob)
        self.snr = bounds(snr, "snr")
        self.recordings = None if source is None else _Recordings(source, sample_rate)

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.recordings:
            clips = [self.recordings.draw_piece().mean(1) for _ in range(len(x))]
        else:
            clips = [_coloured_noise()] * len(x)
        noise = zero_padding(send(torch.stack([_loop(c, x.shape[1]) for c in clips]), x), lengths)
        return x + _as_loud_as(x, noise) * 10 ** (-uniform(self.snr, x)[:, None] / 20), lengths


class AddReverb(Augmentation):
    """Convolves with one channel of a room impulse response from a manifest or a folder.

    The speech keeps its timing, length and energy.
    """

    def __init__(self, source: PathLike, sample_rate: int = 16000, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.recordings = _Recordings(source, sample_rate)

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        samples = x.shape[1]
        responses = [self._draw_response()[:samples] for _ in range(len(x))]
        rooms = send(pad_sequence(responses, batch_first=True), x)
        size = 1 << (samples + rooms.shape[1]).bit_length()
        wet = torch.fft.irfft(torch.fft.rfft(x, size) * torch.fft.rfft(rooms, size), size)
        return _as_loud_as(x, zero_padding(wet[:, :samples], lengths)), lengths

    def _draw_response(self) -> Tensor:
        channels = self.recordings.draw_piece(first=True)
        response = channels[:, _below(channels.shape[1])]
        return response[int(response.abs().argmax()) :]


class _Recordings:
    def __init__(self, source: PathLike, sample_rate: int) -> None:
        self.source, self.sample_rate = source, sample_rate

    @functools.cached_property
    def table(self) -> Any:
        """Read at the first use, since a script may prepare it after its YAML is built."""
        table = data.read_manifest(self.source, spans_from="none")
        if not table.num_rows or "wav" not in table.column_names:
            raise InputError(f"{self.source} lists no audio to augment with.")
        return table

    def draw_piece(self, first: bool = False) -> Tensor:
        """`[samples, channels]` from a random recording."""
        row = _below(self.table.num_rows)
        wav, duration = (self.table[name][row].as_py() for name in ("wav", "duration"))
        pieces = max(round(duration / PIECE_SECONDS), 1)
        offset = 0 if first else _below(pieces) * duration / pieces
        hashable = tuple(wav.items()) if isinstance(wav, dict) else wav
        return _read_piece(hashable, offset, duration / pieces, self.sample_rate)


@functools.lru_cache(CACHED_PIECES)
def _read_piece(wav: Any, offset: float, duration: float, sample_rate: int) -> Tensor:
    source = dict(wav) if isinstance(wav, tuple) else wav
    piece = data.read_audio(source, sample_rate, offset=offset, duration=duration, mono=False)
    # Clips are often filled up with digital silence, with which no ratio could be met.
    audible = piece.any(1).nonzero()[:, 0]
    return piece[audible[0] : audible[-1] + 1] if len(audible) else piece


def _coloured_noise() -> Tensor:
    bins = SYNTHETIC_SAMPLES // 2 + 1
    # Flat at the very bottom, where brown noise would spend its energy on what nobody hears.
    slope = torch.linspace(0, 1, bins).clamp(min=0.01) ** -torch.rand(())
    return torch.fft.irfft(torch.randn(bins, dtype=torch.complex64) * slope)


def _loop(clip: Tensor, samples: int) -> Tensor:
    start = _below(len(clip))
    return clip.repeat((start + samples) // len(clip) + 1)[start : start + samples]


def _as_loud_as(reference: Tensor, x: Tensor) -> Tensor:
    wanted, actual = reference.norm(dim=1, keepdim=True), x.norm(dim=1, keepdim=True)
    return x / actual.clamp(min=1e-20) * wanted


def _below(limit: int) -> int:
    return int(torch.randint(limit, ()))
