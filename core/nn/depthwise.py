"""A convolution along time for each channel, over activations `[batch, time, channels]`.

To the compiler it is one opaque operator. Inductor would otherwise build a whole block anew for
each shape of batch.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from motet.core.nn.layers import OPERATORS, end_to_end, never_compiled
from motet.utils.errors import InputError

_ANY_DEVICE = "CompositeExplicitAutograd"


class DepthwiseConv(nn.Conv2d):
    """A convolution along time for each channel. Its input's padding must be zero."""

    def __init__(self, channels: int, kernel_size: int) -> None:
        if kernel_size < 1 or kernel_size % 2 == 0:
            raise InputError(f"kernel_size must be odd and positive, not {kernel_size}.")
        super().__init__(
            channels, channels, (kernel_size, 1), padding=(kernel_size // 2, 0), groups=channels
        )

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        if not (self.training and torch.compiler.is_compiling()):
            return _convolve(x, self.weight, self.bias)
        device = x.device.type  # Autocast doesn't know the operator.
        kind = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        return torch.ops.motet.depthwise(x.to(kind), self.weight.to(kind)) + self.bias.to(kind)

    def unpadded(self, x: Tensor) -> Tensor:
        """Only the outputs whose kernel lies wholly within `x`."""
        half = self.kernel_size[0] // 2
        return self(x)[:, half : x.shape[1] - half]


@never_compiled
def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    gap = weight.shape[2] // 2
    y = F.conv2d(_as_images(x, gap), weight, bias, padding=(gap, 0), groups=x.shape[2])
    if _is_channels_first(x):
        return y[..., 0].mT
    rows = y.permute(0, 2, 3, 1).flatten(0, 2)[: len(x) * (x.shape[1] + gap)]
    return rows.unflatten(0, (len(x), -1))[:, : x.shape[1]]


def _as_images(x: Tensor, gap: int) -> Tensor:
    if _is_channels_first(x):
        return x.mT.contiguous()[..., None]
    return end_to_end(F.pad(x, (0, 0, 0, gap)).flatten(0, 1))[None, :, None].permute(0, 3, 1, 2)


def _is_channels_first(x: Tensor) -> bool:
    """With channels last CUDA's goes to cuDNN, which launches a kernel for each one."""
    return x.is_cuda or torch.compiler.is_compiling()


def _weight_gradient(x: Tensor, weight: Tensor, gradient: Tensor) -> Tensor:
    gap = weight.shape[2] // 2
    operands = _as_images(x, gap), weight.shape, _as_images(gradient, gap)
    return conv2d_weight(*operands, padding=(gap, 0), groups=x.shape[2]).contiguous()


def _keep_inputs(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    x, weight = ctx.saved_tensors
    to_input = torch.ops.motet.depthwise(gradient, weight.flip(2))
    return to_input, torch.ops.motet.depthwise_weight_gradient(x, weight, gradient)


OPERATORS.define("depthwise(Tensor x, Tensor weight) -> Tensor")
OPERATORS.define("depthwise_weight_gradient(Tensor x, Tensor weight, Tensor gradient) -> Tensor")
OPERATORS.impl("depthwise", lambda *args: _convolve(*args).contiguous(), _ANY_DEVICE)
OPERATORS.impl("depthwise", lambda x, _: x.new_empty(x.shape), "Meta")
OPERATORS.impl("depthwise_weight_gradient", _weight_gradient, _ANY_DEVICE)
OPERATORS.impl("depthwise_weight_gradient", lambda x, w, _: w.new_empty(w.shape), "Meta")
torch.library.register_autograd("motet::depthwise", _backward, setup_context=_keep_inputs)
