"""Connectionist temporal classification: the loss and the greedy decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor

from motet.core.nn.lengths import check_lengths, length_mask
from motet.utils.errors import InputError


class TranscriptTooLongError(InputError):
    """Some transcripts have no alignment with their frames. `rows` are their places in a batch."""

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)


def ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, *, blank_id: int
) -> Tensor:
    """The mean over utterances of each one's negative log-likelihood, in float32.

    `log_probs` is `[batch, frames, tokens]`, and `targets` is padded, `[batch, tokens]`.
    """
    _check_scores(log_probs, lengths, blank_id)
    targets = targets.long()
    lengths, target_lengths = _alignable(log_probs, lengths, targets, target_lengths, blank_id)
    device = log_probs.device
    # MPS has no kernel for it, and CUDA's backward pass adds in a varying order.
    on_host = device.type == "mps" or torch.are_deterministic_algorithms_enabled()
    scores = log_probs.to("cpu" if on_host else device, torch.float32).transpose(0, 1)
    total = torch.nn.functional.ctc_loss(
        scores, targets.to(scores.device), lengths, target_lengths, blank_id, reduction="sum"
    )
    return total.to(device) / len(lengths)


def ctc_greedy_decode(log_probs: Tensor, lengths: Tensor, *, blank_id: int) -> list[list[int]]:
    """Each frame's best token, with repeats merged and blanks dropped."""
    _check_scores(log_probs, lengths, blank_id)
    best = log_probs.argmax(-1)
    keep = length_mask(best, lengths) & (best != blank_id)
    keep[:, 1:] &= best[:, 1:] != best[:, :-1]
    return [row[kept].tolist() for row, kept in zip(best.cpu(), keep.cpu(), strict=True)]


def _check_scores(log_probs: Tensor, lengths: Tensor, blank_id: int) -> None:
    check_lengths(log_probs, lengths)
    if log_probs.dim() != 3 or not 0 <= blank_id < log_probs.shape[2]:
        raise InputError(
            f"CTC takes scores [batch, frames, tokens] with blank_id {blank_id} among the tokens, "
            f"but got shape {list(log_probs.shape)}."
        )


def _alignable(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank_id: int
) -> tuple[Tensor, Tensor]:
    """Check the targets, and return both lengths on the host.

    torch's kernel would fetch them anyway, so the checks ride along in that one transfer.
    """
    real = length_mask(targets, target_lengths)
    if len(targets) != len(log_probs):
        raise InputError(f"CTC got {len(log_probs)} utterances but {len(targets)} transcripts.")
    outputs = log_probs.shape[2]
    invalid = (real & ((targets < 0) | (targets >= outputs) | (targets == blank_id))).sum(1)
    repeats = (real[:, 1:] & (targets[:, 1:] == targets[:, :-1])).sum(1)
    columns = [column.to(targets) for column in (lengths, target_lengths, repeats, invalid)]
    frames, tokens, repeats, invalid = torch.stack(columns).cpu()
    if invalid.any():
        raise InputError(
            f"A transcript holds the blank (id {blank_id}) or an id that the model's {outputs} "
            "outputs don't cover. Size the output layer by len(tokenizer), and use its blank_id."
        )
    needed = tokens + repeats
    if rows := (needed > frames).nonzero()[:, 0].tolist():
        raise TranscriptTooLongError(
            f"A transcript is too long for its audio: CTC needs {int(needed[rows[0]])} frames "
            f"for it and the model gives {int(frames[rows[0]])}. Check that the text belongs to "
            "the audio; otherwise lower the encoder's subsampling or use a larger vocabulary.",
            rows,
        )
    return frames, tokens
