"""Random inputs for the transducer loss, and other libraries' losses to compare it with."""

from dataclasses import dataclass

import torch
import torchaudio
from torch import Tensor

from motet.core.nn import Joiner, transducer_loss

SIZE, WIDTH = 7, 6


@dataclass
class Case:
    joiner: Joiner
    frames: Tensor
    lengths: Tensor
    predictions: Tensor
    targets: Tensor
    target_lengths: Tensor
    blank_id: int

    def loss(self, pruned=False, **options):
        if pruned:
            options["simple_logits"] = self.joiner.simple_logits(self.frames, self.predictions)
        return transducer_loss(
            self.frames,
            self.lengths,
            self.predictions,
            self.targets,
            self.target_lengths,
            self.joiner,
            blank_id=self.blank_id,
            durations=self.joiner.durations,
            monotonic=self.joiner.monotonic,
            **options,
        )

    def logits(self):
        return self.joiner(self.frames[:, :, None], self.predictions[:, None])

    def torchaudios(self, logits=None):
        counts = (part.int().cpu() for part in (self.targets, self.lengths, self.target_lengths))
        logits = self.logits() if logits is None else logits
        loss = torchaudio.functional.rnnt_loss(logits.cpu(), *counts, blank=self.blank_id)
        return loss.to(logits.device)

    def with_gradients(self, loss):
        inputs = [self.frames, self.predictions, *self.joiner.parameters()]
        return loss, *torch.autograd.grad(loss, inputs, materialize_grads=True)


def case_of(lengths, target_lengths, durations=None, blank_id=0, device="cpu", seed=0, **joiner):
    torch.manual_seed(seed)
    batch, tokens = len(lengths), max(target_lengths)
    return Case(
        Joiner(WIDTH, WIDTH, durations, size=SIZE, **joiner).to(device),
        (3 * torch.randn(batch, max(lengths), WIDTH)).to(device).requires_grad_(),
        torch.tensor(lengths, device=device),
        (3 * torch.randn(batch, tokens + 1, WIDTH)).to(device).requires_grad_(),
        ((torch.randint(1, SIZE, (batch, tokens)) + blank_id) % SIZE).to(device),
        torch.tensor(target_lengths, device=device),
        blank_id,
    )


def assert_same(ours, theirs, tolerance=2e-4):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance, check_device=False)
