"""Chooses the few nodes of each frame that the joiner scores.

The method is that of Kuang et al., "Pruned RNN-T for fast, memory-efficient ASR training" (2022):
a simple joiner, which only adds logits, finds the likely alignments at little cost.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Products of two such terms stay normal numbers, on which a CPU is fast.
LEAST_LOGIT = -40.0


def simple_scores(by_frame: Tensor, by_place: Tensor, following: Tensor, blank_id: int) -> Tensor:
    """Log-probabilities `[batch, 2, frames, places]` of the blank and of the `following` token.

    A node's logits are the sum of its frame's and its place's, so one product of matrices gives
    the denominators of all their softmaxes.
    """
    with torch.autocast(by_frame.device.type, enabled=False):
        by_frame, by_place = _below_best(by_frame), _below_best(by_place)
        totals = (by_frame.exp() @ by_place.exp().mT).log()
        blanks = by_frame[:, :, blank_id, None] + by_place[:, None, :, blank_id]
        tokens = select(by_frame.mT, following) + by_place.gather(2, following[..., None])
        return torch.stack([blanks - totals, tokens.mT - totals], dim=1)


def _below_best(logits: Tensor) -> Tensor:
    return (logits.float() - logits.detach().amax(2, keepdim=True)).clamp(min=LEAST_LOGIT)


def likely_places(
    occupancy: Tensor, lengths: Tensor, target_lengths: Tensor, width: int, rise: int
) -> Tensor:
    """For each frame, `width` neighbouring places of the transcript: `[batch, frames, width]`.

    They hold as much of the nodes' `occupancy` as they can, while a path still leads through them
    if it writes at most `rise` tokens in a frame.
    """
    climb = rise * torch.arange(occupancy.shape[1], device=occupancy.device)
    last = (target_lengths[:, None] + 1 - width).clamp(min=0)
    first = occupancy.unfold(2, width, 1).sum(3).argmax(2)
    # Within reach of both ends, never falling, and never rising too steeply.
    first = first.maximum(last - rise * (lengths[:, None] - 1) + climb).minimum(last).minimum(climb)
    first = first.cummax(1).values
    first = (first - climb).flip(1).cummax(1).values.flip(1) + climb
    return first[..., None] + torch.arange(width, device=first.device)


def select(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[b, index[b]]` for each `b`. Unlike `gather`, it adds gradients in a fixed order."""
    offsets = rows.shape[1] * torch.arange(len(rows), device=rows.device)
    flat = rows.flatten(0, 1).contiguous()
    return F.embedding(index + offsets.view(-1, *[1] * (index.dim() - 1)), flat)
