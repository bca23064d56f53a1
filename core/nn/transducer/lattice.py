"""Sums over all alignments of a transcript with its frames: the forward-backward algorithm.

Node `(t, u)` of the lattice is frame `t` with `u` tokens written. A path leads from `(0, 0)` to
`(frames, tokens)`.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

logger = logging.getLogger(__name__)

NEVER = -torch.inf
# Smaller gradients count as zero. They would lead to subnormal numbers, on which CPUs are slow.
LEAST_LOG_OCCUPANCY = -30.0


class Arc(NamedTuple):
    """A kind of arc: the frames that it moves on, and the tokens that it writes, 0 or 1."""

    frames: int
    tokens: int


Arcs = tuple[Arc, ...]
Walk = Callable[[Tensor, Tensor, Arcs], Tensor]


def arcs_for(durations: Sequence[int], monotonic: bool = False) -> Arcs:
    """The blanks, and then the tokens. A blank always moves on."""
    blanks = [Arc(frames, 0) for frames in durations or [1] if frames]
    return (*blanks, *(Arc(frames, 1) for frames in durations or [int(monotonic)]))


def sum_paths(
    scores: Tensor, arcs: Arcs, lengths: Tensor, target_lengths: Tensor, ends_in_blank: bool = False
) -> tuple[Tensor, Tensor]:
    """Each utterance's log-likelihood, and the share of it that passes through each arc.

    `scores` is `[batch, arcs, frames, tokens + 1]`, for the arcs that leave each node. Without any
    path, the log-likelihood is minus infinity and its gradient zero.
    """
    return _SumPaths.apply(scores, arcs, lengths, target_lengths, ends_in_blank)


class _SumPaths(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        scores: Tensor,
        arcs: Arcs,
        lengths: Tensor,
        target_lengths: Tensor,
        ends_in_blank: bool,
    ) -> tuple[Tensor, Tensor]:
        leaving = F.pad(scores, (0, 0, 0, 1))  # The end lies one frame after the last.
        t = torch.arange(leaving.shape[2], device=scores.device)[:, None]
        u = torch.arange(leaving.shape[3], device=scores.device)
        end_t, end_u = lengths[:, None, None], target_lengths[:, None, None]
        for scored, arc in zip(leaving.unbind(1), arcs, strict=True):
            last = t + arc.frames if ends_in_blank and arc.tokens else t
            scored.masked_fill_((last >= end_t) | (u + arc.tokens > end_u), NEVER)

        # Walking back from the end is walking forward through the mirrored lattice.
        arriving = [_shift(leaving[:, kind], *arc) for kind, arc in enumerate(arcs)]
        is_end = (t == end_t) & (u == end_u)
        is_start = torch.cat([(t + u == 0).expand_as(is_end), is_end.flip(1, 2)])
        sums = _walk_for(scores)(
            torch.cat([torch.stack(arriving, dim=1), leaving.flip(2, 3)]),
            torch.full_like(is_start, NEVER, dtype=scores.dtype).masked_fill_(is_start, 0),
            arcs,
        )
        from_start, to_end = sums[: len(scores)], sums[len(scores) :].flip(1, 2)

        likelihoods = to_end[:, 0, 0].clone()
        from_start -= likelihoods.masked_fill(likelihoods.isneginf(), 0)[:, None, None]
        for scored, arc in zip(leaving.unbind(1), arcs, strict=True):
            scored += from_start + _shift(to_end, -arc.frames, -arc.tokens)
        logs = leaving[:, :, :-1]
        occupancy = logs.clamp(min=LEAST_LOG_OCCUPANCY).exp_() * (logs > LEAST_LOG_OCCUPANCY)
        ctx.save_for_backward(occupancy)
        ctx.mark_non_differentiable(occupancy)
        return likelihoods, occupancy

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None, None, None, None]:
        return ctx.saved_tensors[0] * grad[:, None, None, None], None, None, None, None


def _shift(nodes: Tensor, frames: int, tokens: int) -> Tensor:
    """Move each value that many frames and tokens on, or back."""
    frames = max(-nodes.shape[1], min(frames, nodes.shape[1]))
    return F.pad(nodes, (tokens, -tokens, frames, -frames), value=NEVER)


def walk(arriving: Tensor, starts: Tensor, arcs: Arcs) -> Tensor:
    """For each node, the log of the sum over all paths that reach it from `starts`.

    No arc joins two nodes with the same `t + u`, so each such diagonal is computed at once.
    """
    frames, width = starts.shape[1:]
    sums, scores = _by_diagonal(starts), _by_diagonal(arriving)
    # Making views one by one would cost more than the arithmetic.
    kinds = [
        (
            arc.frames + arc.tokens,
            sums[:, : width - arc.tokens].unbind(),
            scores[:, arc.tokens :, :, kind].contiguous().unbind(),
            sums[:, arc.tokens :].unbind(),
        )
        for kind, arc in enumerate(arcs)
    ]
    for n in range(1, len(sums)):
        for reach, origins, gains, goals in kinds:
            if reach <= n:
                torch.logaddexp(goals[n], origins[n - reach] + gains[n], out=goals[n])
    rows = len(starts)
    return sums.as_strided((rows, frames, width), (1, width * rows, (width + 1) * rows)).clone()


def _by_diagonal(nodes: Tensor) -> Tensor:
    """`[..., t, u]` to `[t + u, u, ...]`."""
    *others, frames, width = nodes.shape
    skewed = nodes.new_full((frames + width - 1, width, *others), NEVER)
    down, across, *rest = skewed.stride()
    skewed.as_strided(nodes.shape, (*rest, down, down + across)).copy_(nodes)
    return skewed


def _walk_for(scores: Tensor) -> Walk:
    return _cuda_walk(scores.device) if scores.is_cuda else walk


@functools.cache
def _cuda_walk(device: torch.device) -> Walk:
    """Triton is missing on some systems, and needs a C compiler and a recent GPU."""
    try:
        from motet.core.nn.transducer import kernel

        nodes = torch.zeros(1, 2, 2, 2, device=device)
        kernel.walk(nodes, nodes[:, 0], arcs_for([]))
    except Exception as error:
        logger.warning("Using a slower transducer loss, since Triton doesn't work here: %s", error)
        return walk
    return kernel.walk
