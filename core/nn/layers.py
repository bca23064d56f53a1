"""Parts that the encoders share. Activations stay `[batch, time, channels]` throughout.

oneDNN and cuDNN compile kernels for each new shape, which costs more than running them. So these
layers lay a batch's utterances end to end and round the total up: batches of about equal duration
then have only a few shapes.
"""

import functools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn.lengths import zero_padding
from motet.utils.errors import InputError
from motet.utils.internals import has_onednn_linear, onednn_linear

_ZEN_5_FAMILY = 26
_FEWEST_WINDOWS = 1 << 19


def _blas_is_slow() -> bool:
    """torch multiplies float32 matrices with MKL, which doesn't use AVX-512 on AMD processors.

    That matters from Zen 5 on. Zen 4 runs AVX-512 in halves, so oneDNN gains little there, and
    its copies make a small model slower.
    """
    processors = Path("/proc/cpuinfo")
    described = processors.read_text() if processors.exists() else ""
    amd = re.search(r"AuthenticAMD\s+cpu family\s*: (\d+)", described)
    return (
        amd is not None
        and int(amd[1]) >= _ZEN_5_FAMILY
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and has_onednn_linear()
    )


BLAS_IS_SLOW = _blas_is_slow()


class Linear(nn.Linear):
    """`torch.nn.Linear`, trained through oneDNN where that is faster."""

    def forward(self, x: Tensor) -> Tensor:
        plain = torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
        if BLAS_IS_SLOW and self.training and x.is_cpu and x.dtype == torch.float32 and not plain:
            return _OneDnnLinear.apply(x, self.weight, self.bias)
        return super().forward(x)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows = end_to_end(x.flatten(0, -2))
        ctx.save_for_backward(rows, weight)
        return onednn_linear(rows, weight, bias)[: x.shape[:-1].numel()].unflatten(0, x.shape[:-1])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, weight = ctx.saved_tensors
        grads = end_to_end(grad.flatten(0, -2))
        to_input = onednn_linear(grads, weight.T)[: grad.shape[:-1].numel()]
        # The first factor is copied to make it contiguous, so let that be the narrower one.
        widens = weight.shape[0] > weight.shape[1]
        to_weight = onednn_linear(rows.T, grads.T).T if widens else onednn_linear(grads.T, rows.T)
        return to_input.unflatten(0, grad.shape[:-1]), to_weight.contiguous(), grads.sum(0)


class Dropout(nn.Module):
    """Dropout that is cheap on a CPU, where the rate is rounded to a multiple of 1/256.

    There a mask is a window, at a random place, onto one fixed random sequence. So none is
    drawn, converted or kept for the backward pass.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise InputError(f"The dropout rate must be at least 0 and under 1, not {p}.")
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.p)
        dropped = min(max(round(self.p * 256), 1), 255)
        if torch.compiler.is_compiling():
            noise = torch.ops.motet.random_bytes(torch.empty(x.shape, dtype=torch.uint8))
            return x * _as_mask(noise, dropped, x.dtype)
        return x * _window(x, _fixed_mask, dropped, x.dtype)


def _window(like: Tensor, sequence: Callable[..., Tensor], *settings: Any) -> Tensor:
    count = like.numel()
    length = 1 << (count + _FEWEST_WINDOWS).bit_length()
    start = int(torch.randint(length - count, ()))
    return sequence(length, *settings)[start : start + count].view(like.shape)


@functools.cache
def _fixed_bytes(length: int) -> Tensor:
    return torch.from_numpy(np.random.SFC64(length).random_raw(length // 8).view(np.uint8))


@functools.cache
def _fixed_mask(length: int, dropped: int, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):  # Later calls may need gradients.
        return _as_mask(_fixed_bytes(length), dropped, dtype)


def _as_mask(noise: Tensor, dropped: int, dtype: torch.dtype) -> Tensor:
    return (noise >= dropped).to(dtype) * (256 / (256 - dropped))


def _random_bytes(like: Tensor) -> Tensor:
    """A copy, since compiled code reuses the memory that an operator returns."""
    return _window(like, _fixed_bytes).clone()


OPERATORS = torch.library.Library("motet", "DEF")  # The compiler calls these as they are.
OPERATORS.define("random_bytes(Tensor like) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
OPERATORS.impl("random_bytes", _random_bytes, "CPU")
OPERATORS.impl("random_bytes", torch.empty_like, "Meta")


def never_compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor fails on these convolutions, or builds the whole graph anew for each shape.

    `torch.compiler.disable` as a decorator would import the compiler, which takes seconds. An
    export still traces them, so within them `is_compiling` means that, and calls for plain shapes.
    """

    @functools.wraps(forward)
    def outside_the_graph(*args: Any, **kwargs: Any) -> Any:
        run = torch.compiler.disable(forward) if torch.compiler.is_compiling() else forward
        return run(*args, **kwargs)

    return outside_the_graph


class Subsampling(nn.Module):
    """Two convolutions over time and frequency, which leave one frame for every `factor`."""

    def __init__(self, input_size: int, output_size: int, factor: int, channels: int) -> None:
        super().__init__()
        if factor < 1:
            raise InputError(f"subsampling must be at least 1, not {factor}.")
        # What the strides leave of the factor is made up by stacking frames.
        self.input_size, self.factor, self.stride = input_size, factor, math.gcd(factor, 4)
        first = math.gcd(factor, 2)
        self.reach = 1 + first  # Input frames that the convolutions see before an output's own.
        self.lookahead = self.reach + 1 - self.stride  # And after them.
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, channels, (3, 5), (first, 2), padding=(0, 2)),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, (self.stride // first, 2), padding=(0, 1)),
            nn.ReLU(inplace=True),
        )
        stacked = factor // self.stride * math.ceil(input_size / 4) * channels
        self.projection = Linear(stacked, output_size)

    @never_compiled
    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if x.dim() != 3 or x.shape[2] != self.input_size:
            raise InputError(
                f"The encoder's input_size is {self.input_size}, but it got shape {list(x.shape)}. "
                "It takes features [batch, frames, input_size], such as Fbank's with that n_mels."
            )
        x, lengths = zero_padding(x, lengths), (lengths + self.factor - 1) // self.factor
        frames = (x.shape[1] + self.factor - 1) // self.factor
        if torch.compiler.is_compiling():
            after = frames * self.factor - x.shape[1] + self.lookahead
            return self.unpadded(F.pad(x, (0, 0, self.reach, after))), lengths
        # Each utterance gets all the zeros that its frames can see, so no layer needs a mask.
        span = frames * self.factor + math.ceil(2 * self.reach / self.stride) * self.stride
        margins = self.reach, span - self.reach - x.shape[1]
        rows = F.pad(x, (0, 0, *margins)).flatten(0, 1)
        image = end_to_end(rows, spare=2 * self.reach)[None, :, :, None].permute(0, 3, 1, 2)
        y = self.convolutions(image).permute(0, 2, 3, 1).flatten(0, 1)
        y = y[: len(rows) // self.stride].unflatten(0, (len(x), -1))
        stacked = y[:, : frames * self.factor // self.stride].reshape(len(x), frames, -1)
        return self.projection(stacked), lengths

    def unpadded(self, x: Tensor) -> Tensor:
        """The outputs for an `x` that begins `reach` frames early and ends `lookahead` late."""
        y = self.convolutions(x[:, None]).permute(0, 2, 3, 1)
        return self.projection(y.reshape(x.shape[0], -1, self.projection.in_features))


def end_to_end(rows: Tensor, spare: int = 0) -> Tensor:
    """Append `spare` rows of zeros, and as many more as make one of 16 sizes an octave."""
    size = len(rows) + spare
    size += -size % (1 << max(size.bit_length() - 5, 3))
    if size == len(rows):
        return rows
    return torch.cat([rows, rows.new_zeros(size - len(rows), rows.shape[1])])
