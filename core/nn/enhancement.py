"""A masking enhancer, a discriminator to train it against, and its measure."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn.chain import Chain
from motet.core.nn.convolution import ConvEncoder, GatedConvolution
from motet.core.nn.features import DYNAMIC_RANGE, Fbank
from motet.core.nn.layers import Linear
from motet.core.nn.lengths import length_mask, mean_over_time, zero_padding
from motet.utils.errors import InputError

TINY_ENERGY = 1e-10


class MaskEnhancer(nn.Module):
    """Noisy waveforms `[batch, samples]` to enhanced ones, by a gain for each time and frequency.

    It sees each bin's energy against that bin's mean over the utterance, and against the mean of
    all bins, so the level doesn't matter. `win_length` is in milliseconds, and windows overlap by
    half. Before training, every gain is one half.
    """

    window: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        d_model: int = 128,
        num_layers: int = 4,
        kernel_size: int = 5,
        dropout: float = 0.0,
        win_length: float = 32,
    ) -> None:
        super().__init__()
        self.hop = round(sample_rate * win_length / 2000)
        if self.hop < 1:
            raise InputError(f"MaskEnhancer's win_length is in milliseconds, not {win_length}.")
        # Applied twice, its square adds up to one.
        self.register_buffer("window", torch.hann_window(2 * self.hop).sqrt(), persistent=False)
        self.first = Linear(2 * (self.hop + 1), d_model)
        self.layers = nn.ModuleList(
            GatedConvolution(d_model, kernel_size, dropout, context=True) for _ in range(num_layers)
        )
        self.norm, self.last = nn.LayerNorm(d_model), Linear(d_model, self.hop + 1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if wavs.dim() != 2:
            raise InputError(f"MaskEnhancer takes audio [batch, samples], not {list(wavs.shape)}.")
        hop, samples = self.hop, wavs.shape[1]
        padded = F.pad(zero_padding(wavs.float(), lengths), (hop, hop + -samples % hop))
        spectrum = torch.fft.rfft(padded.unfold(1, 2 * hop, hop) * self.window)
        gains = self._gains(spectrum, -(-lengths // hop) + 1)
        windows = torch.fft.irfft(spectrum * gains, 2 * hop) * self.window
        joined = (windows[:, :-1, hop:] + windows[:, 1:, :hop]).flatten(1)
        return zero_padding(joined[:, :samples], lengths), lengths

    def _gains(self, spectrum: Tensor, frames: Tensor) -> Tensor:
        energies = spectrum.real.square() + spectrum.imag.square()
        levels = (energies + (energies.amax((1, 2), keepdim=True) * DYNAMIC_RANGE + 1e-20)).log()
        overall = (mean_over_time(energies.mean(2, keepdim=True), frames) + 1e-20).log()
        rise, loudness = (
            (levels - mean_over_time(levels, frames)) / 4,
            ((levels - overall) / 4).exp(),
        )
        x = self.first(torch.cat([rise, 2 * loudness - 1], 2))
        mask = length_mask(x, frames).to(x.dtype)
        for layer in self.layers:
            x = x + layer(x, mask)
        return self.last(self.norm(x)).float().sigmoid()


class Discriminator(Chain):
    """Waveforms to `[batch, frames, 1]`: for every 40 ms, how much it sounds like clean speech."""

    def __init__(self, sample_rate: int = 16000, d_model: int = 48, num_layers: int = 2) -> None:
        bands = 40
        super().__init__(
            Fbank(sample_rate, bands),
            ConvEncoder(bands, d_model, num_layers, dropout=0, subsampling_channels=8),
            nn.Linear(d_model, 1, bias=False),
        )


def si_snr(estimates: Tensor, targets: Tensor, lengths: Tensor) -> Tensor:
    """Each utterance's scale-invariant signal-to-noise ratio in decibels, with means removed.

    >>> target, error = torch.tensor([[1.0, 1, -1, -1]]), torch.tensor([[1.0, -1, 1, -1]])
    >>> round(si_snr(3 * (target + error / 10), target, torch.tensor([4])).item(), 3)
    20.0
    """
    if estimates.shape != targets.shape or targets.dim() != 2:
        raise InputError(
            "si_snr takes estimates and targets of one shape [batch, samples], "
            f"not {list(estimates.shape)} and {list(targets.shape)}."
        )
    estimates, targets = _standardized(estimates, lengths), _standardized(targets, lengths)
    wanted = (estimates * targets).sum(1, keepdim=True) * targets
    return decibels(wanted) - decibels(estimates - wanted)


def decibels(wavs: Tensor) -> Tensor:
    """Each utterance's energy. Its padding must be zero."""
    return 10 * (wavs.square().sum(1) + TINY_ENERGY).log10()


def _standardized(wavs: Tensor, lengths: Tensor) -> Tensor:
    centred = zero_padding(wavs.float() - mean_over_time(wavs.float(), lengths), lengths)
    return centred * (centred.square().sum(1, keepdim=True) + TINY_ENERGY**2).rsqrt()
