"""The transducer loss, RNN-T or TDT, computed together with the joiner."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from motet.core.nn.ctc import TranscriptTooLongError
from motet.core.nn.left_out import ADVICE, current_left_out
from motet.core.nn.lengths import check_lengths, length_mask
from motet.core.nn.transducer.lattice import NEVER, Arc, Arcs, arcs_for, sum_paths
from motet.core.nn.transducer.modules import check_durations, check_prune_range
from motet.core.nn.transducer.pruning import likely_places, select, simple_scores
from motet.utils.errors import InputError
from motet.utils.readback import read_back

Join = Callable[[Tensor, Tensor], Tensor]
# About this many logits exist at once. glibc gives blocks of 32 MiB back to the system, while
# smaller ones would fragment its heap until they took as much memory as all logits together.
CPU_LOGITS, GPU_LOGITS = 1 << 23, 1 << 26


def transducer_loss(
    frames: Tensor,
    lengths: Tensor,
    predictions: Tensor,
    targets: Tensor,
    target_lengths: Tensor,
    join: Join,
    *,
    blank_id: int,
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
    monotonic: bool = False,
    simple_logits: tuple[Tensor, Tensor] | None = None,
    simple_weight: float = 0.5,
    prune_range: int = 5,
    leave_out: Tensor | None = None,
) -> Tensor:
    """The mean over utterances of each one's negative log-likelihood, in float32.

    `frames` is `[batch, frames, size]`, and `predictions` `[batch, tokens + 1, size]`. `join`
    broadcasts them into logits for the tokens and then for the `durations`, if there are any. It
    is called on a few frames at a time, and again in the backward pass, so that the logits of all
    nodes never exist at once. `sigma` is TDT's cost for each step, which favours long durations.
    In a `monotonic` transducer a token moves on by a frame, as a blank does.

    `simple_logits`, token logits of the frames alone and of the predictions alone, prune the loss
    to `prune_range` nodes a frame. Their own loss is added, times `simple_weight`.

    In a Brain's step, an utterance with no alignment is left out, as is one for which `leave_out`
    is true. Elsewhere they raise `TranscriptTooLongError`.
    """
    _check_shapes(frames, lengths, predictions, targets, target_lengths)
    durations = check_durations(durations, monotonic)
    lengths, targets, target_lengths = (
        part.to(frames.device, torch.int64) for part in (lengths, targets, target_lengths)
    )
    if not frames.shape[1]:
        frames, simple_logits = F.pad(frames, (0, 0, 0, 1)), None
    size = join(frames[:1, :1, None], predictions[:1, None, :1]).shape[-1] - len(durations)
    if not 0 <= blank_id < size:
        raise InputError(f"blank_id {blank_id} is not among the joiner's {size} tokens.")
    # Ids out of range are reported later, and on a GPU would end the process here.
    following = F.pad(targets, (0, 1)).clamp(0, size - 1)

    arcs = arcs_for(durations, monotonic)
    places, likelihoods = None, frames.new_zeros((), dtype=torch.float32)
    if simple_logits is not None:
        check_prune_range(prune_range)
        step = min(arc.frames for arc in arcs)
        scores = simple_scores(*simple_logits, following, blank_id)
        simple, occupancy = sum_paths(scores, (Arc(1, 0), Arc(step, 1)), lengths, target_lengths)
        likelihoods = simple_weight * simple.masked_fill(simple.isneginf(), 0)
        if prune_range < following.shape[1]:
            rise = step or prune_range - 1
            places = likely_places(occupancy.sum(1), lengths, target_lengths, prune_range, rise)

    scorer = _ArcScorer(join, predictions, following, blank_id, size, durations, arcs)
    scores = scorer(frames, places) - sigma
    joined, _ = sum_paths(scores, arcs, lengths, target_lengths, ends_in_blank=bool(durations))
    unalignable = joined.isneginf()
    if leave_out is not None:
        unalignable |= leave_out.to(unalignable.device)
    _report(unalignable, lengths, targets, target_lengths, blank_id, size)
    return -(likelihoods + joined).masked_fill(unalignable, 0).mean()


class _ArcScorer:
    """Runs the joiner on a lattice's nodes, and keeps only the log-probabilities of their arcs."""

    def __init__(
        self,
        join: Join,
        predictions: Tensor,
        following: Tensor,
        blank_id: int,
        size: int,
        durations: Sequence[int],
        arcs: Arcs,
    ) -> None:
        self.join, self.predictions = join, predictions
        self.size, self.durations, self.arcs = size, durations, arcs
        self.ids = torch.stack([torch.full_like(following, blank_id), following], dim=2)

    def __call__(self, frames: Tensor, places: Tensor | None) -> Tensor:
        """`[batch, arcs, frames, tokens + 1]`. Nodes outside `places` lead nowhere."""
        batch, width = self.ids.shape[:2]
        in_a_frame = batch * (width if places is None else places.shape[2]) * self.size
        count = math.ceil((CPU_LOGITS if frames.is_cpu else GPU_LOGITS) / in_a_frame)
        if count >= frames.shape[1]:
            scores = self._score(frames, places)
        else:
            pieces = frames.split(count, dim=1)
            chosen = [None] * len(pieces) if places is None else places.split(count, dim=1)
            parts = zip(pieces, chosen, strict=True)
            scores = torch.cat(
                [checkpoint(self._score, *part, use_reentrant=False) for part in parts], dim=2
            )
        if places is None:
            return scores
        nowhere = scores.new_full((*scores.shape[:3], width), NEVER)
        return nowhere.scatter_(3, places[:, None].expand_as(scores), scores)

    def _score(self, frames: Tensor, places: Tensor | None) -> Tensor:
        if places is None:
            predictions = self.predictions[:, None]
            ids = self.ids[:, None].expand(-1, frames.shape[1], -1, -1)
        else:
            predictions, ids = select(self.predictions, places), select(self.ids, places)
        logits = self.join(frames[:, :, None], predictions).float()
        if not self.durations:
            return logits.log_softmax(3).gather(3, ids).movedim(3, 1)
        tokens, durations = logits.split([self.size, len(self.durations)], dim=3)
        writing = tokens.log_softmax(3).gather(3, ids).unbind(3)
        moving = dict(zip(self.durations, durations.log_softmax(3).unbind(3), strict=True))
        return torch.stack([writing[arc.tokens] + moving[arc.frames] for arc in self.arcs], dim=1)


def _check_shapes(
    frames: Tensor, lengths: Tensor, predictions: Tensor, targets: Tensor, target_lengths: Tensor
) -> None:
    check_lengths(frames, lengths)
    check_lengths(targets, target_lengths)
    batch, tokens = targets.shape[:2]
    if frames.dim() != 3 or len(frames) != batch or predictions.shape[:-1] != (batch, tokens + 1):
        raise InputError(
            "The transducer loss takes frames [batch, frames, size], predictions [batch, tokens + "
            f"1, size] and targets [batch, tokens], but got {list(frames.shape)}, "
            f"{list(predictions.shape)} and {list(targets.shape)}."
        )


def _report(
    unalignable: Tensor,
    lengths: Tensor,
    targets: Tensor,
    target_lengths: Tensor,
    blank_id: int,
    size: int,
) -> None:
    """Raise for impossible ids, and name the utterances that have no loss."""
    is_impossible = (targets < 0) | (targets >= size) | (targets == blank_id)
    has_impossible = (is_impossible & length_mask(targets, target_lengths)).any(1)
    left_out = current_left_out.get()
    if left_out and (unalignable.is_cuda or unalignable.any()):
        left_out.add(unalignable)

    def check(table: Tensor) -> None:
        if table[:, 0].any():
            raise InputError(
                f"A transcript holds the blank (id {blank_id}) or an id that the joiner's {size} "
                "tokens don't cover. Size it by len(tokenizer), and use its blank_id."
            )
        reasons = {
            row: f"A transcript is too long for its audio: it has {tokens} tokens, and the model "
            f"gives {frames} frames."
            for row, (_, is_left_out, tokens, frames) in enumerate(table.tolist())
            if is_left_out
        }
        if left_out:
            left_out.reasons |= reasons
        elif reasons:
            raise TranscriptTooLongError(f"{reasons[min(reasons)]} {ADVICE}", list(reasons))

    columns = [has_impossible.long(), unalignable.long(), target_lengths, lengths]
    read_back(torch.stack(columns, dim=1), check)
