"""A small batch for CTC, and a comparison with torch's own loss."""

import pytest
import torch

LOG_PROBS = torch.randn(3, 6, 4, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
LENGTHS = torch.tensor([6, 4, 2])
TARGETS, TARGET_LENGTHS = torch.tensor([[1, 1, 2], [3, 0, 0], [0, 0, 0]]), torch.tensor([3, 1, 0])
BATCH = LOG_PROBS, LENGTHS, TARGETS, TARGET_LENGTHS


def compare_with_torch(loss_of, device, frames, most_tokens):
    generator = torch.Generator().manual_seed(frames)
    logits = 3 * torch.randn(5, frames, 6, generator=generator, dtype=torch.float64)
    targets = torch.tensor([0, 1, 3, 4, 5])[torch.randint(5, (5, most_tokens), generator=generator)]
    lengths = torch.tensor([frames, frames - 1, frames // 2, 1, 0])
    target_lengths = torch.tensor([most_tokens, 0, most_tokens // 2, 1, 0])
    targets[1] = -1
    batch = lengths, targets, target_lengths

    own = logits.to(device, torch.float32).requires_grad_()
    loss = loss_of(own.log_softmax(-1), *(part.to(device) for part in batch), blank_id=2)
    loss.backward()
    scores = logits.requires_grad_().log_softmax(-1).transpose(0, 1)
    expected = torch.nn.functional.ctc_loss(scores, targets, lengths, target_lengths, 2, "sum") / 5
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert (own.grad.cpu() - logits.grad).norm() < 2e-6 * frames * logits.grad.norm()
