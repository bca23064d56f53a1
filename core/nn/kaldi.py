"""Kaldi's filter banks, which sherpa-onnx and other runtimes compute for themselves."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn.features import GlobalNorm
from motet.core.nn.lengths import check_lengths, zero_padding
from motet.utils.errors import InputError

PREEMPHASIS = 0.97
LOWEST_HZ, UNDER_NYQUIST_HZ = 20, 400
ENERGY_FLOOR = torch.finfo(torch.float32).eps


class KaldiFbank(nn.Module):
    """Waveforms `[batch, samples]` to Kaldi's log mel energies `[batch, frames, n_mels]`.

    Frames are 25 ms long and 10 ms apart, without dither, and mirrored at a recording's edges
    (`snip_edges=false`). With `normalize`, a `GlobalNorm` is applied. A frame depends on its own
    samples alone, so these features can be streamed.
    """

    window: Tensor
    filters: Tensor

    def __init__(self, sample_rate: int = 16000, n_mels: int = 80, normalize: bool = True) -> None:
        super().__init__()
        if n_mels < 1 or sample_rate < 1000:
            raise InputError("KaldiFbank needs n_mels > 0 and a sample_rate of at least 1000 Hz.")
        self.sample_rate, self.n_mels = sample_rate, n_mels
        self.hop, self.width = sample_rate // 100, sample_rate // 40
        self.margin = self.width // 2 - self.hop // 2  # The first frame starts this early.
        self.n_fft = 1 << (self.width - 1).bit_length()
        povey = torch.hann_window(self.width, periodic=False) ** 0.85
        self.register_buffer("window", F.pad(povey, (0, self.n_fft - self.width)), persistent=False)
        # Each row twice, for a bin's real and imaginary part: the product then adds them too.
        filters = _mel_filters(sample_rate, self.n_fft, n_mels).repeat_interleave(2, dim=0)
        self.register_buffer("filters", filters, persistent=False)
        self.norm = GlobalNorm(n_mels) if normalize else None

    def forward(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        features, lengths = self.log_mel(wavs, lengths)
        if self.norm:
            return self.norm(features, lengths)
        return zero_padding(features, lengths), lengths

    def log_mel(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The features before normalization. Their padding is not zeroed."""
        if wavs.dim() != 2:
            raise InputError(
                f"KaldiFbank takes mono audio [batch, samples], not {list(wavs.shape)}."
            )
        check_lengths(wavs, lengths)
        count = max((wavs.shape[1] + self.hop // 2) // self.hop, 1)
        # One sample more at the start, for the pre-emphasis. It meets a zero of the window.
        x = _mirror_edges(wavs.float(), lengths.to(wavs.device), self.margin + 1, self.n_fft)
        with torch.autocast(wavs.device.type, enabled=False):
            means = x[:, 1:].unfold(1, self.width, self.hop)[:, :count].mean(2, keepdim=True)
            # Kaldi removes a frame's mean and then emphasizes it. This order is equal, and faster.
            emphasized = x[:, 1:].sub(x[:, :-1], alpha=PREEMPHASIS)
            frames = emphasized.unfold(1, self.n_fft, self.hop)[:, :count]
            frames = frames.sub(means, alpha=1 - PREEMPHASIS).mul_(self.window)
            parts = torch.view_as_real(torch.fft.rfft(frames)).flatten(2)
            energies = (parts * parts) @ self.filters
        return energies.clamp(min=ENERGY_FLOOR).log(), (lengths + self.hop // 2) // self.hop

    def fit_norm(self, waveforms: Iterable[Tensor]) -> None:
        """Fix the normalization at the statistics of these recordings, unless it has some."""
        if self.norm:
            batches = (each[None].to(self.window.device) for each in waveforms)
            self.norm.fit(self.log_mel(x, torch.tensor(x.shape[1:])) for x in batches)


def _mirror_edges(wavs: Tensor, lengths: Tensor, before: int, after: int) -> Tensor:
    """Continue each waveform at its own two ends, with its mirror image."""
    padded, lengths = F.pad(wavs, (before, after)), lengths[:, None]
    offsets = torch.arange(-before, after, device=wavs.device)
    places = torch.where(offsets < 0, offsets, lengths + offsets)
    period = 2 * lengths.clamp(min=1)  # A very short recording is mirrored again and again.
    sources = torch.minimum(places % period, (-1 - places) % period)
    return padded.scatter(1, before + places, padded.gather(1, before + sources))


def _mel_filters(sample_rate: int, n_fft: int, n_mels: int) -> Tensor:
    """Weights `[bins, n_mels]`. They are triangles on the mel scale, not in hertz as in `Fbank`."""

    def mel(hertz: Tensor) -> Tensor:
        return (hertz.double() / 700).log1p()

    low, high = mel(torch.tensor([LOWEST_HZ, sample_rate / 2 - UNDER_NYQUIST_HZ]))
    places = (mel(torch.fft.rfftfreq(n_fft, 1 / sample_rate)) - low) / (high - low) * (n_mels + 1)
    return (1 - (places[:, None] - torch.arange(1, n_mels + 1)).abs()).clamp(min=0).float()
