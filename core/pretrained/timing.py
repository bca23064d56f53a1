"""When each token was said, from where a decoder's attention rests as it writes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor


@contextmanager
def cross_attention(layers: Any, heads: Sequence[Sequence[int]]) -> Iterator[list[Tensor]]:
    """Yields a list, which gets each head's scores `[tokens, frames]` after a pass of one row.

    Fused attention keeps no weights, so they are computed again from its queries and keys.
    """
    scores: list[Tensor] = []
    outputs: dict[Any, Tensor] = {}
    attentions = [(layers[layer].encoder_attn, head) for layer, head in heads]
    with ExitStack() as hooks:
        for part in {part for each, _ in attentions for part in (each.q_proj, each.k_proj)}:
            hook = part.register_forward_hook(lambda part, _, out: outputs.update({part: out[0]}))
            hooks.enter_context(hook)
        yield scores
    for attention, head in attentions:
        size = attention.head_dim
        queries = outputs[attention.q_proj].split(size, -1)[head]
        keys = outputs[attention.k_proj].split(size, -1)[head]
        scores.append(queries @ keys.T * size**-0.5)


def token_boundaries(scores: Tensor) -> list[int]:
    """Deal the frames out to the tokens in order, and return the frame at which each starts.

    `scores` is `[heads, tokens, frames]`. The silence before the first token goes to none.
    """
    weights = scores.float().softmax(-1).cpu()
    spread, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
    claims = ((weights - mean) / (spread + 1e-9)).mean(0)
    totals = torch.nn.functional.pad(claims.cumsum(1), (1, 0))
    # best[f] is the most that the tokens so far can claim, if the last one ends at frame f.
    best, starts = torch.zeros(totals.shape[1]), []
    for total in totals:
        best, start = (best - total).cummax(0)
        best = best + total
        starts.append(start)
    frames = [claims.shape[1]]
    for start in reversed(starts):
        frames.append(int(start[frames[-1]]))
    return frames[:0:-1]
