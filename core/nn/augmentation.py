"""Random changes to a batch, in training mode only.

Settings are drawn on the host from torch's global generator, which the training loop seeds.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.dsp import Resampler
from motet.core.nn.lengths import check_lengths, zero_padding
from motet.utils.errors import InputError

Range = float | Sequence[float]


class Augmentation(nn.Module):
    """Applies `augment` to each utterance with probability `prob`."""

    def __init__(self, prob: float = 1.0) -> None:
        super().__init__()
        if not 0 <= prob <= 1:
            raise InputError(f"{type(self).__name__}: prob must be from 0 to 1, not {prob}.")
        self.prob = prob

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Change every utterance of a batch whose padding is zero."""
        raise NotImplementedError

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        check_lengths(x, lengths)
        if not self.training or not (chosen := torch.rand(len(x)) < self.prob).any():
            return x, lengths
        x, lengths = zero_padding(x, lengths), lengths.to(x.device)
        with torch.autocast(x.device.type, enabled=False):
            if chosen.all():
                return self.augment(x, lengths)
            rows = send(chosen.nonzero()[:, 0], x)
            changed, new_lengths = self.augment(x[rows], lengths[rows])
        width = max(x.shape[1], changed.shape[1])
        return (
            _widen(x, width).index_copy(0, rows, _widen(changed, width)),
            lengths.index_copy(0, rows, new_lengths),
        )


class SpeedPerturb(Augmentation):
    """Plays a batch at one of `speeds`, given in percent, which shifts its pitch too.

    One speed for the batch keeps its utterances about equally long, and so its padding small.
    """

    def __init__(self, speeds: Sequence[int] = (90, 100, 110), prob: float = 1.0) -> None:
        super().__init__(prob)
        if not speeds or not all(speed == int(speed) and 10 <= speed <= 1000 for speed in speeds):
            raise InputError(f"speeds are whole percentages such as [90, 100, 110], not {speeds}.")
        self.resamplers = nn.ModuleList(Resampler(int(speed), 100) for speed in speeds)

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        resample = self.resamplers[int(torch.randint(len(self.resamplers), ()))]
        assert isinstance(resample, Resampler)
        if resample.taken == resample.given:
            return x, lengths
        lengths = resample.length_after(lengths)
        return zero_padding(resample(x), lengths), lengths


class Gain(Augmentation):
    """Scales each utterance by a gain drawn from the range `db`. Nothing is clipped."""

    def __init__(self, db: Range = (-10, 10), prob: float = 1.0) -> None:
        super().__init__(prob)
        self.db = bounds(db, "db")

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return x * 10 ** (uniform(self.db, x)[:, None] / 20), lengths


class RandomCrop(Augmentation):
    """Keeps a random stretch of each utterance that is longer than `seconds`."""

    def __init__(self, seconds: float, sample_rate: int = 16000, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.samples = round(seconds * sample_rate)
        if self.samples < 1:
            raise InputError(f"RandomCrop would keep nothing of {seconds} s at {sample_rate} Hz.")

    def augment(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        kept = lengths.clamp(max=self.samples)
        starts = send(torch.randint(2**62, (len(x),)), x) % (lengths - kept + 1)
        positions = starts[:, None] + torch.arange(min(self.samples, x.shape[1]), device=x.device)
        return x.gather(1, positions), kept


def bounds(value: Range, name: str) -> tuple[float, float]:
    pair = list(value) if isinstance(value, Sequence) else [value, value]
    if len(pair) != 2 or not all(isinstance(end, int | float) for end in pair) or pair[0] > pair[1]:
        raise InputError(f"{name} must be a number or a range [low, high], not {value!r}.")
    return pair[0], pair[1]


def uniform(between: tuple[float, float], batch: Tensor) -> Tensor:
    """One draw for each utterance."""
    return send(torch.empty(len(batch)).uniform_(*between), batch)


def send(values: Tensor, batch: Tensor) -> Tensor:
    """Move values to the batch's device, without waiting for its queued work."""
    return values.to(batch.device, non_blocking=batch.is_cuda)


def _widen(x: Tensor, width: int) -> Tensor:
    return F.pad(x, (0, 0) * (x.dim() - 2) + (0, width - x.shape[1]))
