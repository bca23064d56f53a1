"""Beam search with an attention decoder and CTC together (Watanabe et al., 2017)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.decoding.tokens import Token
from motet.core.dsp import forced_align
from motet.core.nn.attention import TransformerDecoder
from motet.core.nn.lengths import length_mask, zero_padding

# Keeps sums of log-probabilities finite, and their exponentials within float64.
LOG_FLOOR = -300.0


class CTCPrefixScorer:
    """For each hypothesis, CTC's probability that the transcript begins with it.

    It starts with one empty hypothesis for each utterance. Column `t` of `ends_in_token` and
    `ends_in_blank` is the log-probability that the first `t` frames spell the hypothesis, with such
    a last frame. CTC's recursions are linear, so in float64 they can be had from cumulative sums,
    without a loop over the frames.
    """

    def __init__(self, log_probs: Tensor, lengths: Tensor, blank_id: int) -> None:
        self.blank_id, self.lengths = blank_id, lengths
        log_probs = zero_padding(log_probs, lengths).double().clamp(min=LOG_FLOOR)
        self.probs, self.log_probs = log_probs.exp(), log_probs.mT
        self.is_padding = ~length_mask(log_probs, lengths).mT
        self.last = torch.full_like(lengths[:, None], blank_id)
        self.ends_in_blank = F.pad(self._emissions(self.last).cumsum(2), (1, 0))
        self.ends_in_token = torch.full_like(self.ends_in_blank, -math.inf)

    def scores(self) -> Tensor:
        """`[batch, hypotheses, tokens]`: the log-probability of each with one more token.

        The blank's column has the log-probability that the hypothesis is the whole transcript.
        """
        spelled = torch.logaddexp(self.ends_in_token, self.ends_in_blank)
        before = spelled[..., :-1].masked_fill(self.is_padding, -math.inf)
        peak = before.amax(2, keepdim=True).nan_to_num(neginf=0)
        scores = ((before - peak).exp() @ self.probs).log() + peak
        # The same token again needs a blank in between.
        again = self.ends_in_blank[..., :-1] + self._emissions(self.last)
        again = again.masked_fill(self.is_padding, -math.inf).logsumexp(2, keepdim=True)
        scores.scatter_(2, self.last[..., None], again)
        scores[..., self.blank_id] = spelled.take_along_dim(self.lengths[:, None, None], 2)[..., 0]
        return scores

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        """Go on with the hypotheses `parents`, each with its token. Both are `[batch, beam]`."""
        in_token, in_blank = _pick(self.ends_in_token, parents), _pick(self.ends_in_blank, parents)
        is_repeat = (tokens == _pick(self.last, parents))[..., None]
        before = torch.logaddexp(in_token.masked_fill(is_repeat, -math.inf), in_blank)
        self.last = tokens
        self.ends_in_token = _enter_and_stay(before, self._emissions(tokens))
        self.ends_in_blank = _enter_and_stay(
            self.ends_in_token, self.log_probs[:, self.blank_id, None]
        )

    def _emissions(self, tokens: Tensor) -> Tensor:
        return _pick(self.log_probs, tokens)


def joint_search(
    decoder: TransformerDecoder,
    encoded: Tensor,
    log_probs: Tensor,
    lengths: Tensor,
    *,
    blank_id: int,
    beam_size: int,
    ctc_weight: float,
) -> list[list[tuple[int, float]]]:
    """Each utterance's best tokens, as pairs of an id and its probability given those before it.

    A score is `ctc_weight` of CTC's log-probability and the rest of the decoder's. To the decoder,
    the blank is the start and the end of a transcript. At any weight, the result is one that CTC
    can align with the frames.
    """
    cache = decoder.start(encoded, lengths)
    device = torch.device("cpu") if encoded.is_mps else encoded.device  # MPS has no float64.
    ctc = CTCPrefixScorer(log_probs.to(device), lengths.to(device), blank_id)
    batch, frames, size = log_probs.shape
    rows = torch.arange(batch, device=device)[:, None]
    # For each hypothesis: its tokens, its score after each of them, and the decoder's part of that.
    tokens = torch.full((batch, 1, 1), blank_id, device=device)
    history = torch.zeros(batch, 1, 1, dtype=torch.float64, device=device)
    attention = history[..., 0]
    best = torch.full_like(attention, -math.inf)
    results: list[list[tuple[int, float]]] = [[] for _ in range(batch)]
    for _ in range(frames + 1):
        logits, cache = decoder.step(tokens[..., -1].reshape(-1, 1).to(encoded.device), cache)
        following = logits.float().log_softmax(-1).to(device).view(batch, -1, size)
        extended, prefixes = attention[..., None] + following, ctc.scores()
        joint = (1 - ctc_weight) * extended + ctc_weight * prefixes
        joint = joint.where(extended.isfinite() & prefixes.isfinite(), -math.inf).flatten(1)

        scores, chosen = joint.topk(min(beam_size, joint.shape[1]))
        parents, ids = chosen // size, chosen % size
        cache = cache.reorder((rows * tokens.shape[1] + parents).flatten().to(encoded.device))
        tokens = torch.cat([_pick(tokens, parents), ids[..., None]], 2)
        history = torch.cat([_pick(history, parents), scores[..., None]], 2)

        has_ended = ids == blank_id
        ended, places = scores.where(has_ended, -math.inf).max(1, keepdim=True)
        for row in (ended > best).nonzero()[:, 0].tolist():
            found = row, int(places[row])
            probabilities = history[found].diff()[:-1].exp().clamp(max=1)
            results[row] = list(
                zip(tokens[found][1:-1].tolist(), probabilities.tolist(), strict=True)
            )
        best = torch.maximum(best, ended)
        # A score only falls as tokens are added, so one that is behind the best stays behind.
        is_alive = ~has_ended & (scores > best)
        if not is_alive.any():
            break
        attention = _pick(extended.flatten(1), chosen).where(is_alive, -math.inf)
        ctc.advance(parents, ids)
    return results


def timed_tokens(found: list[tuple[int, float]], log_probs: Tensor, blank_id: int) -> list[Token]:
    """Place one of `joint_search`'s results among its frames, by CTC's best alignment."""
    if not found:
        return []
    targets = torch.tensor([[id for id, _ in found]])
    path, _ = forced_align(log_probs[None].clamp(min=LOG_FLOOR), targets, blank=blank_id)
    ids, counts = path[0].unique_consecutive(return_counts=True)
    ends = counts.cumsum(0)
    spans = torch.stack([ends - counts, ends], 1)[ids != blank_id].tolist()
    return [Token(id, a, b, p) for (id, p), (a, b) in zip(found, spans, strict=True)]


def _enter_and_stay(before: Tensor, emissions: Tensor) -> Tensor:
    """Solves `after[t + 1] = logaddexp(after[t], before[t]) + emissions[t]`, from -inf."""
    stayed = emissions.cumsum(2)
    entered = (before[..., :-1] + emissions - stayed).logcumsumexp(2)
    return F.pad(entered + stayed, (1, 0), value=-math.inf)


def _pick(values: Tensor, places: Tensor) -> Tensor:
    """From each utterance's row of `values`, those at its `places`."""
    return values[torch.arange(len(values), device=values.device)[:, None], places]
