"""Filter banks and their normalization."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from motet.core.dsp import melscale_fbanks
from motet.core.nn.lengths import length_mask, mean_over_time, zero_padding
from motet.utils.errors import InputError

DYNAMIC_RANGE = 1e-8  # 80 dB
EPSILON = 1e-5


class Fbank(nn.Module):
    """Waveforms `[batch, samples]` to log mel energies `[batch, frames, n_mels]`, in float32.

    `win_length` and `hop_length` are in milliseconds. Energies are floored 80 dB under the
    utterance's peak, so that digital silence is no outlier. With `normalize`, `UtteranceNorm`
    is applied, and the recording's level doesn't matter.
    """

    window: Tensor
    filters: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mels: int = 40,
        win_length: float = 25,
        hop_length: float = 10,
        f_min: float = 0,
        f_max: float | None = None,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        self.sample_rate = sample_rate
        self.hop = round(sample_rate * hop_length / 1000)
        width = round(sample_rate * win_length / 1000)
        f_max = f_max or sample_rate / 2
        if not (0 < self.hop <= width and 0 <= f_min < f_max <= sample_rate / 2 and n_mels > 0):
            raise InputError(
                "Fbank needs n_mels > 0, 0 < hop_length <= win_length (in milliseconds) "
                "and 0 <= f_min < f_max <= sample_rate / 2 (in hertz)."
            )
        self.n_fft = 1 << (width - 1).bit_length()
        filters = melscale_fbanks(self.n_fft // 2 + 1, f_min, f_max, n_mels, sample_rate)
        window = nn.functional.pad(torch.hann_window(width), _halves(self.n_fft - width))
        self.register_buffer("window", window, persistent=False)
        # Each row twice, for a bin's real and imaginary part: the product then adds them too.
        self.register_buffer("filters", filters.repeat_interleave(2, dim=0), persistent=False)
        self.norm = UtteranceNorm() if normalize else None

    def forward(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if wavs.dim() != 2:
            raise InputError(f"Fbank takes mono audio [batch, samples], not {list(wavs.shape)}.")
        # Zeros at the edges, since a reflection would see the batch's padding.
        padded = nn.functional.pad(zero_padding(wavs.float(), lengths), _halves(self.n_fft))
        lengths = lengths // self.hop + 1
        with torch.autocast(wavs.device.type, enabled=False):
            spectrum = torch.fft.rfft(padded.unfold(1, self.n_fft, self.hop) * self.window)
            parts = torch.view_as_real(spectrum).flatten(2)
            energies = (parts * parts) @ self.filters  # `square` is a general power, and slower.
        peak = zero_padding(energies, lengths).amax((1, 2), keepdim=True)
        features = (energies + (peak * DYNAMIC_RANGE + 1e-20)).log()
        if self.norm:
            return self.norm(features, lengths)
        return zero_padding(features, lengths), lengths


class UtteranceNorm(nn.Module):
    """Removes each feature's mean over the utterance, and scales all alike to unit variance.

    One scale for all keeps an empty band, as in telephone speech, from being blown up.
    """

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        centred = zero_padding(x - mean_over_time(x, lengths), lengths)
        variance = mean_over_time(centred.square().mean(2, keepdim=True), lengths)
        return centred * (variance + EPSILON).rsqrt(), lengths


class GlobalNorm(nn.Module):
    """Normalizes each feature by the mean and variance of the frames seen in training.

    The statistics are buffers, and settle once they hold `max_frames` frames.
    """

    frames: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, input_size: int, max_frames: int = 10_000_000) -> None:
        super().__init__()
        self.max_frames = max_frames
        self.register_buffer("frames", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(input_size))
        self.register_buffer("variance", torch.ones(input_size))

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.training:
            self._observe(x.detach().float(), length_mask(x, lengths))
        return zero_padding((x - self.mean) * (self.variance + EPSILON).rsqrt(), lengths), lengths

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Settle at the statistics of these `(x, lengths)`, unless it has seen frames before."""
        if self.frames:
            return
        for x, lengths in batches:
            self._observe(x.detach().float(), length_mask(x, lengths))
        if self.frames:
            self.frames.fill_(self.max_frames)

    def _observe(self, x: Tensor, mask: Tensor) -> None:
        mask = mask & (self.frames < self.max_frames)
        count = mask.sum()
        mean = torch.where(mask, x, 0).sum((0, 1)) / count.clamp(min=1)
        variance = torch.where(mask, x - mean, 0).square().sum((0, 1)) / count.clamp(min=1)
        self.frames += count
        share, shift = count / self.frames.clamp(min=1), mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift


def _halves(total: int) -> tuple[int, int]:
    return total // 2, total - total // 2
