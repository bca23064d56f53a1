"""When each token was said, from where a decoder's attention rests as it writes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

# The least share of a token's attention that a frame of 20 ms has while the token is said.
LEAST_ATTENTION = 0.005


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


def token_spans(scores: Tensor) -> list[tuple[int, int]]:
    """Give each token, in order, the run of frames that it attends to: its start and its end.

    `scores` is `[heads, tokens, frames]`, and its last token, the text's end, gets no span.
    Frames that no token attends to are pauses, and go to none.
    """
    frames = scores.shape[2]
    claims = scores.float().softmax(-1).mean(0).cpu() - max(LEAST_ATTENTION, 1 / frames)
    totals = torch.nn.functional.pad(claims.cumsum(1), (1, 0))
    # best[f] is the most that the tokens so far can claim of the frames before f.
    best, choices = torch.zeros(frames + 1), []
    for total in totals:
        best, starts = (best - total).cummax(0)
        best, ends = (best + total).cummax(0)
        choices.append((starts, ends))
    spans, start = [], frames
    for starts, ends in reversed(choices):
        end = int(ends[start])
        start = int(starts[end])
        spans.append((start, end))
    return spans[:0:-1]


def token_boundaries(scores: Tensor) -> list[int]:
    """The frame at which each token starts, and the one at which the last ends."""
    spans = token_spans(scores)
    return [*(start for start, _ in spans), spans[-1][1] if spans else 0]
