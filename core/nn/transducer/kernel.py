"""The walk through a transducer's lattice on CUDA, in Triton: one launch in place of thousands."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

# Each power of two is compiled by itself, so short transcripts share one.
LEAST_BLOCK = 128


def walk(arriving: Tensor, starts: Tensor, arcs: tuple[tuple[int, int], ...]) -> Tensor:
    sums = starts.clone(memory_format=torch.contiguous_format)
    rows, frames, width = sums.shape
    block = max(triton.next_power_of_2(width), LEAST_BLOCK)
    with torch.cuda.device_of(sums):
        _walk[(rows,)](
            arriving.contiguous(), sums, _table(arcs, sums.device), frames, width, len(arcs), block
        )
    return sums


@functools.cache
def _table(arcs: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
    """Cached, since a copy to the GPU makes the host wait."""
    return torch.tensor(arcs, dtype=torch.int32, device=device)


@triton.jit(do_not_specialize=["frames", "width"])
def _walk(
    arriving: tl.tensor,
    sums: tl.tensor,
    arcs: tl.tensor,
    frames: tl.tensor,
    width: tl.tensor,
    KINDS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, u, never = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK), float("-inf")
    sums += row * frames * width
    arriving += row * KINDS * frames * width
    for diagonal in range(1, frames + width - 1):
        t = diagonal - u
        real, at = (u < width) & (t >= 0) & (t < frames), t * width + u
        total = tl.load(sums + at, real, never)
        for kind in tl.static_range(KINDS):
            moved, written = tl.load(arcs + 2 * kind), tl.load(arcs + 2 * kind + 1)
            exists = real & (t >= moved) & (u >= written)
            path = tl.load(sums + at - moved * width - written, exists, never)
            path += tl.load(arriving + kind * frames * width + at, exists, never)
            top = tl.maximum(total, path)
            top = tl.where(top == never, 0.0, top)
            total = top + tl.log(tl.exp(total - top) + tl.exp(path - top))
        # Threads learn their neighbours' values through memory.
        tl.store(sums + at, total, real)
        tl.debug_barrier()
