"""What Motet takes from torchaudio, whose import fails obscurely beside the wrong torch."""

import math
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.utils.errors import MotetError

try:
    from torchaudio.functional import forced_align as forced_align
    from torchaudio.functional import melscale_fbanks as melscale_fbanks
    from torchaudio.transforms import Resample
except (OSError, RuntimeError) as error:
    raise MotetError(
        f"torchaudio was built for another torch than {torch.__version__}, as PyPI's CUDA build is "
        "beside a CPU-only torch. Install both from one index: "
        f"pip install --force-reinstall torch torchaudio ({str(error).splitlines()[0]})"
    ) from None

LEAST_STRIDE = 48
Length = TypeVar("Length", int, Tensor)


class Resampler(nn.Module):
    """Gives `given` samples for every `taken`, along the last dimension.

    It is torchaudio's filter as a matrix product: a convolution is compiled anew for each length.
    """

    filters: Tensor

    def __init__(self, taken: int, given: int) -> None:
        super().__init__()
        divisor = math.gcd(taken, given)
        self.taken, self.given, self.reach = taken // divisor, given // divisor, 0
        if taken != given:
            design = Resample(self.taken, self.given)
            # Several periods side by side, or the windows would hold each sample many times over.
            self.reach, self.stride = design.width, -(-LEAST_STRIDE // self.taken) * self.taken
            shifts = range(0, self.stride, self.taken)
            shifted = [F.pad(design.kernel[:, 0], (shift, shifts[-1] - shift)) for shift in shifts]
            self.register_buffer("filters", torch.cat(shifted).T.contiguous(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.taken == self.given:
            return x
        padded = F.pad(x, (self.reach, self.reach + self.stride))
        windows = padded.unfold(-1, len(self.filters), self.stride).contiguous()
        return (windows @ self.filters).flatten(-2)[..., : self.length_after(x.shape[-1])]

    def length_after(self, length: Length) -> Length:
        return -(-length * self.given // self.taken)
