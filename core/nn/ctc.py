"""Connectionist temporal classification: its losses and the greedy decoder."""

import functools
import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from motet.core.nn.left_out import ADVICE, current_left_out
from motet.core.nn.lengths import check_lengths, length_mask, zero_padding
from motet.utils.errors import InputError
from motet.utils.readback import read_back

logger = logging.getLogger(__name__)


class TranscriptTooLongError(InputError):
    """Some transcripts have no alignment with their frames. `rows` are their places in a batch."""

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)


def ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, *, blank_id: int
) -> Tensor:
    """The mean over utterances of each one's negative log-likelihood, in float32.

    `log_probs` is `[batch, frames, tokens]`, and `targets` is padded, `[batch, tokens]`. In a
    Brain's step, an utterance with too few frames for its transcript is left out. Elsewhere it
    raises `TranscriptTooLongError`.
    """
    _check_scores(log_probs, lengths, blank_id)
    check_lengths(targets, target_lengths)
    device = log_probs.device
    lengths, targets, target_lengths = (
        part.to(device, torch.int64) for part in (lengths, targets, target_lengths)
    )
    _check_targets(log_probs, lengths, targets, target_lengths, blank_id)
    unalignable, left_out = is_unalignable(lengths, targets, target_lengths), current_left_out.get()
    if log_probs.is_cuda and log_probs.numel() and (kernel := _cuda_kernel(device)):
        if left_out:
            left_out.add(unalignable)
        tokens = target_lengths.masked_fill(unalignable, 0)
        return (
            kernel(log_probs, lengths, targets, tokens, blank_id).masked_fill(unalignable, 0).mean()
        )
    count, parts = len(lengths), [log_probs, targets, lengths, target_lengths]
    if left_out and unalignable.any():
        left_out.add(unalignable)
        parts = [part[~unalignable] for part in parts]
        if unalignable.all():
            return parts[0].float().sum()  # Zero, with a gradient.
    log_probs, targets, lengths, target_lengths = parts
    # MPS has no kernel for it, and torch's for CUDA adds in a varying order.
    on_host = device.type == "mps" or torch.are_deterministic_algorithms_enabled()
    scores = log_probs.to("cpu" if on_host else device, torch.float32).transpose(0, 1)
    total = torch.nn.functional.ctc_loss(
        scores, targets.to(scores.device), lengths.cpu(), target_lengths.cpu(), blank_id, "sum"
    )
    return total.to(device) / count


def consistency_loss(log_probs: Tensor, lengths: Tensor) -> Tensor:
    """The penalty of consistency-regularized CTC (Yao et al., 2025), as a mean over the rows.

    The batch's second half is another view of its first. Each row is drawn to its twin, by their
    KL divergence summed over the frames. Twins of different lengths have no frames in common.
    """
    half = len(lengths) // 2
    twins = log_probs.detach().roll(half, 0)
    divergences = (twins.exp() * (twins - log_probs)).sum(2)
    shared = lengths.where(lengths == lengths.roll(half), 0)
    return zero_padding(divergences, shared).sum(1).mean()


def ctc_greedy_decode(log_probs: Tensor, lengths: Tensor, *, blank_id: int) -> list[list[int]]:
    """Each frame's best token, with repeats merged and blanks dropped."""
    _check_scores(log_probs, lengths, blank_id)
    best = log_probs.argmax(-1)
    keep = length_mask(best, lengths) & (best != blank_id)
    keep[:, 1:] &= best[:, 1:] != best[:, :-1]
    return [row[kept].tolist() for row, kept in zip(best.cpu(), keep.cpu(), strict=True)]


def is_unalignable(lengths: Tensor, targets: Tensor, target_lengths: Tensor) -> Tensor:
    """True for the utterances that `ctc_loss` leaves out. A loss beside it must do the same."""
    return _frames_needed(targets, target_lengths.to(targets.device)) > lengths.to(targets.device)


def _check_scores(log_probs: Tensor, lengths: Tensor, blank_id: int) -> None:
    check_lengths(log_probs, lengths)
    if log_probs.dim() != 3 or not 0 <= blank_id < log_probs.shape[2]:
        raise InputError(
            f"CTC takes scores [batch, frames, tokens] with blank_id {blank_id} among the tokens, "
            f"but got shape {list(log_probs.shape)}."
        )


def _check_targets(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank_id: int
) -> None:
    if len(targets) != len(log_probs):
        raise InputError(f"CTC got {len(log_probs)} utterances but {len(targets)} transcripts.")
    outputs, left_out = log_probs.shape[2], current_left_out.get()

    def check(table: Tensor) -> None:
        frames, tokens, ids = table[:, 0], table[:, 1], table[:, 2:]
        real = length_mask(ids, tokens)
        if (real & ((ids < 0) | (ids >= outputs) | (ids == blank_id))).any():
            raise InputError(
                f"A transcript holds the blank (id {blank_id}) or an id that the model's {outputs} "
                "outputs don't cover. Size the output layer by len(tokenizer), and use its "
                "blank_id."
            )
        needed = _frames_needed(ids, tokens)
        reasons = {
            row: f"A transcript is too long for its audio: CTC needs {int(needed[row])} frames for "
            f"it and the model gives {int(frames[row])}."
            for row in (needed > frames).nonzero()[:, 0].tolist()
        }
        if left_out:
            left_out.reasons |= reasons
        elif reasons:
            raise TranscriptTooLongError(f"{reasons[min(reasons)]} {ADVICE}", list(reasons))

    read_back(torch.column_stack([lengths, target_lengths, targets]), check)


def _frames_needed(targets: Tensor, lengths: Tensor) -> Tensor:
    """One for each token, and one for the blank between equal neighbours."""
    is_real = torch.arange(1, max(targets.shape[1], 1), device=targets.device) < lengths[:, None]
    return lengths + (is_real & (targets[:, 1:] == targets[:, :-1])).sum(1)


@functools.cache
def _cuda_kernel(device: torch.device) -> Callable[..., Tensor] | None:
    """Triton is missing on some systems, and needs a C compiler and a recent GPU."""
    one = torch.ones(1, dtype=torch.int64, device=device)
    try:
        from motet.core.nn.ctc_kernel import negative_log_likelihoods

        negative_log_likelihoods(torch.zeros(1, 1, 2, device=device), one, one[None], one, 0)
    except Exception as error:
        logger.warning("Using torch's slower CTC loss, since Triton doesn't work here: %s", error)
        return None
    return negative_log_likelihoods
