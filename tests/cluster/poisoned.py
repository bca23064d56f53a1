"""A Brain whose loss or gradient is not finite on one rank."""

import math

from motet.core import Stage
from motet.utils.distributed import rank
from tests.harness import note, toy


class Poisoned(toy.Toy):
    """Rank 1 spoils its `part` in the `steps` of the first epoch."""

    part, steps = "loss", ()

    def compute_forward(self, batch, stage):
        is_due = stage is Stage.TRAIN and self.epoch == 1 and self.step in self.steps
        if stage is Stage.TRAIN:
            note("before", {k: v.clone() for k, v in self.modules.state_dict().items()})
        if is_due and rank() == 1 and self.part == "loss":
            batch.x.data.fill_(math.nan)
        predictions = super().compute_forward(batch, stage)
        if is_due and rank() == 1 and self.part == "gradient":
            predictions.register_hook(lambda gradient: gradient * math.inf)
        return predictions

    def on_stage_end(self, stage, stage_loss, epoch=None):
        note("loss", stage_loss)


def train(part, steps, *flags):
    Poisoned.part, Poisoned.steps = part, steps
    brain = toy.start("--batch_norm", "true", *flags, brain_class=Poisoned)
    return toy.fit(brain), brain.optimizer_step
