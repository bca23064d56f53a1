"""Augmentation of features `[batch, frames, bins]`."""

import math

import torch
from torch import Tensor

from motet.core.nn.augmentation import Augmentation, Range, bounds, send, uniform
from motet.utils.errors import InputError


class FrequencyWarp(Augmentation):
    """Shifts each utterance's middle bins by up to `bins`, as another vocal tract would.

    The shift fades out toward the lowest and the highest bin.
    """

    def __init__(self, bins: float = 2.0, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.shifts = bounds((-bins, bins), "bins")

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        _, bins = _sizes(self, x)
        places = torch.arange(bins, device=x.device)
        arch = torch.linspace(0, math.pi, bins, device=x.device).sin().clamp(min=0).sqrt()
        sources = (places + uniform(self.shifts, x)[:, None] * arch).clamp(0, bins - 1)
        interpolation = (1 - (places[:, None] - sources[:, None]).abs()).clamp(min=0)
        return x @ interpolation.to(x.dtype), lengths


class TimeStretch(Augmentation):
    """Repeats or drops frames, which changes tempo but not pitch.

    A batch's duration is multiplied by one draw from the range `factor`.
    """

    def __init__(self, factor: Range = (0.85, 1.15), prob: float = 1.0) -> None:
        super().__init__(prob)
        self.factor = bounds(factor, "factor")
        if self.factor[0] < 0.01:
            raise InputError(f"TimeStretch's factor must be at least 0.01, not {factor}.")

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, _ = _sizes(self, x)
        # In whole percent, so that the host and the device round lengths alike.
        percent = round(100 * float(torch.empty(()).uniform_(*self.factor)))
        sources = torch.arange(-(-frames * percent // 100), device=x.device) * 100 // percent
        return x.index_select(1, sources), -(-lengths * percent // 100)


class SpecAugment(Augmentation):
    """Zeroes bands and stretches of normalized features `[batch, frames, bins]`.

    An utterance gets `freq_masks` bands of up to `freq_width` bins, and for every 100 of its
    frames `time_masks` stretches of up to `time_width` frames.
    """

    def __init__(
        self,
        freq_masks: int = 2,
        freq_width: int = 6,
        time_masks: float = 1.0,
        time_width: int = 10,
        prob: float = 1.0,
    ) -> None:
        super().__init__(prob)
        if min(freq_masks, freq_width, time_masks, time_width) < 0:
            raise InputError("SpecAugment's counts and widths can't be negative.")
        self.freq_masks, self.freq_width = freq_masks, freq_width
        self.time_masks, self.time_width = time_masks, time_width

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, bins = _sizes(self, x)
        all_bins = torch.full_like(lengths, bins)
        bands = _unmasked(all_bins, bins, self.freq_masks / bins, self.freq_width)
        stretches = _unmasked(lengths, frames, self.time_masks / 100, self.time_width)
        return x * bands[:, None].to(x.dtype) * stretches[:, :, None].to(x.dtype), lengths


def _unmasked(extents: Tensor, size: int, rate: float, widest: int) -> Tensor:
    """`[batch, size]`: false in about `rate * extent` random spans within each row's extent."""
    most = math.ceil(rate * size)
    luck, width, start = send(torch.rand(most, 3, len(extents)), extents).unbind(1)
    used = torch.arange(most, device=extents.device)[:, None] + luck < rate * extents
    width = (width * (extents.clamp(max=widest) + 1)).floor() * used
    start = (start * (extents - width + 1)).floor()
    offsets = torch.arange(size, device=extents.device) - start[..., None]
    return ~((offsets >= 0) & (offsets < width[..., None])).any(0)


def _sizes(module: Augmentation, x: Tensor) -> tuple[int, int]:
    if x.dim() != 3:
        raise InputError(
            f"{type(module).__name__} takes features [batch, frames, bins]: put it after Fbank."
        )
    return x.shape[1], x.shape[2]
