"""Many noises out of few."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.nn.acoustics import AddNoise
from motet.core.nn.augmentation import send, uniform
from motet.core.nn.lengths import zero_padding

OCTAVES = (-0.7, 0.7)
COLOUR_BANDS, COLOUR_DB = 8, 6.0
BURSTY_SHARE = 0.25
# In samples. Each is drawn on a logarithmic scale.
BURST_GAP, BURST_DECAY = (1500, 16000), (50, 2000)


class AddVariedNoise(AddNoise):
    """`AddNoise` whose noise has another speed and colour each time, and at times comes in bursts.

    An enhancer would learn a few minutes of recorded noise by heart, or expect all noise to be as
    steady as the synthetic one.
    """

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        noise = super().augment(x, lengths)[0] - x
        varied = zero_padding(_coloured(_bursty(_sped(noise, lengths))), lengths)
        return x + F.normalize(varied, eps=1e-20) * noise.norm(dim=1, keepdim=True), lengths


def _sped(noise: Tensor, lengths: Tensor) -> Tensor:
    """Played in a loop, and interpolated in lines: aliasing is only more noise."""
    places = (
        torch.arange(noise.shape[1], device=noise.device) * 2 ** uniform(OCTAVES, noise)[:, None]
    )
    before = places.long() % lengths.clamp(min=1)[:, None]
    return noise.gather(1, before).lerp(noise.roll(-1, 1).gather(1, before), places.frac())


def _bursty(noise: Tensor) -> Tensor:
    """Knocks and ticks: the noise strikes at even intervals, and dies away."""
    gap, decay = (
        uniform((math.log(low), math.log(high)), noise).exp()[:, None]
        for low, high in (BURST_GAP, BURST_DECAY)
    )
    phase, luck = (uniform((0, 1), noise)[:, None] for _ in range(2))
    since = (torch.arange(noise.shape[1], device=noise.device) / gap + phase).frac() * gap
    return torch.where(luck < BURSTY_SHARE, noise * ((-since / decay).exp() + 0.01), noise)


def _coloured(noise: Tensor) -> Tensor:
    size = 1 << noise.shape[1].bit_length()
    spectrum = torch.fft.rfft(noise, size)
    gains = send(10 ** (torch.randn(len(noise), COLOUR_BANDS + 1) * COLOUR_DB / 20), noise)
    # The bands are narrower at the bottom, where speech has its energy.
    places = torch.linspace(0, 1, spectrum.shape[1], device=noise.device).sqrt() * COLOUR_BANDS
    band = places.long().clamp(max=COLOUR_BANDS - 1)
    curve = gains[:, band].lerp(gains[:, band + 1], places - band)
    return torch.fft.irfft(spectrum * curve, size)[:, : noise.shape[1]]
