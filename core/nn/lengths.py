"""Lengths are whole numbers of steps along a padded batch's second dimension."""

import torch
from torch import Tensor

from motet.utils.errors import InputError
from motet.utils.internals import assert_async


def check_lengths(x: Tensor, lengths: Tensor) -> None:
    """Refuse lengths that can't describe `x`, without making a GPU's host wait."""
    if not isinstance(lengths, Tensor):
        raise InputError(f"Lengths must be a tensor of integers, not {type(lengths).__name__}.")
    if lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise InputError(
            f"Lengths must be whole numbers of samples or frames, not {lengths.dtype}. "
            "Unpack a padded field as `data, lengths = batch.sig`; don't pass relative lengths."
        )
    if x.dim() < 2 or lengths.shape != x.shape[:1]:
        raise InputError(
            "Expected a batch [utterances, time, ...] and one length for each utterance, "
            f"but got shapes {list(x.shape)} and {list(lengths.shape)}."
        )
    advice = "After a module that changes the number of frames, use the lengths that it returned."
    fit = ((lengths >= 0) & (lengths <= x.shape[1])).all()
    if lengths.is_cuda or torch.compiler.is_compiling():
        assert_async(fit, "A length lies outside its tensor. " + advice)
    elif not fit:
        raise InputError(
            f"Lengths run from {int(lengths.min())} to {int(lengths.max())}, "
            f"but the tensor has {x.shape[1]} steps. {advice}"
        )


def length_mask(x: Tensor, lengths: Tensor) -> Tensor:
    """True where `x` is not padding, in a shape that broadcasts against `x`.

    >>> length_mask(torch.zeros(2, 3), torch.tensor([3, 1])).tolist()
    [[True, True, True], [True, False, False]]
    """
    check_lengths(x, lengths)
    return _unchecked_mask(x, lengths)


def _unchecked_mask(x: Tensor, lengths: Tensor) -> Tensor:
    mask = torch.arange(x.shape[1], device=x.device) < lengths.to(x.device)[:, None]
    return mask.view(*mask.shape, *[1] * (x.dim() - 2))


def zero_padding(x: Tensor, lengths: Tensor) -> Tensor:
    if not x.is_cpu or x.requires_grad or torch.compiler.is_compiling():
        return torch.where(length_mask(x, lengths), x, 0)
    # A CPU copies much faster than it masks, and most of a batch is no one's padding.
    check_lengths(x, lengths)
    shortest, copy = min(lengths.tolist(), default=0), x.clone()
    ends = copy[:, shortest:]
    ends.masked_fill_(~_unchecked_mask(ends, lengths - shortest), 0)
    return copy


def mean_over_time(x: Tensor, lengths: Tensor) -> Tensor:
    """Each utterance's mean, with a time dimension of one."""
    counts = lengths.to(x.device).clamp(min=1).view(-1, *[1] * (x.dim() - 1))
    return zero_padding(x, lengths).sum(1, keepdim=True) / counts


def mean_of_masked(x: Tensor, mask: Tensor) -> Tensor:
    """The mean over time, in float32, of an `x` that is already zero where `mask` is."""
    frames = mask.float().sum(1, keepdim=True).clamp(min=1)
    return x.sum(1, keepdim=True, dtype=frames.dtype) / frames
