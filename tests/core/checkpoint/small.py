"""A Brain that trains in milliseconds, in the test's own process."""

from functools import partial

import torch
from torch import nn

from motet.core import Brain, Checkpointer, Stage
from motet.core.data import DynamicItemDataset

STEPS_AN_EPOCH = 4


class Crash(Exception):
    pass


class Small(Brain):
    """`rates` lists the learning rate of each step that this instance took."""

    crash_before = None

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.rates = []

    def compute_forward(self, batch, stage):
        if stage is Stage.TRAIN:
            if self.optimizer_step + 1 == self.crash_before:
                raise Crash
            self.rates.append(self.optimizer.param_groups[0]["lr"])
        return self.modules.out(self.modules.hidden(batch.x.float()[:, None]).tanh())[:, 0]

    def compute_objectives(self, predictions, batch, stage):
        return (predictions - batch.y).square().mean()

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is Stage.VALID and (errors := getattr(self.hparams, "errors", None)):
            return {"error": errors[epoch - 1], "accuracy": epoch % 3}
        return None


def points(count=8, slope=2.0):
    rows = [{"id": str(n), "x": n / count, "y": slope * n / count} for n in range(count)]
    return DynamicItemDataset(rows, output_keys=["id", "x", "y"])


def layers(width=3, seed=0):
    torch.manual_seed(seed)
    return {"hidden": nn.Linear(1, width), "out": nn.Linear(width, 1)}


def make(
    folder,
    kind=Small,
    *,
    modules=None,
    lr=0.1,
    optimizer=torch.optim.Adam,
    scheduler=None,
    hparams=None,
    keeping=None,
    **options,
):
    return kind(
        modules or layers(),
        partial(optimizer, lr=lr),
        {"output_folder": folder, **(hparams or {})},
        {"device": "cpu", **options},
        Checkpointer(folder / "checkpoints", **{"exclude": "rates", **(keeping or {})}),
        scheduler_class=scheduler,
    )


def fit(brain, epochs=2, *, train=None, batch_size=2, valid_batch_size=2):
    loaders = {"batch_size": batch_size}, {"batch_size": valid_batch_size}
    brain.fit(epochs, train or points(), points(6), False, *loaders)
    return brain


def crash(brain, before_step, *args, **kwargs):
    brain.crash_before = before_step
    try:
        fit(brain, *args, **kwargs)
    except Crash:
        return
    raise AssertionError(f"Training ended before step {before_step}.")


def weights(brain):
    return {name: tensor.tolist() for name, tensor in brain.modules.state_dict().items()}


def kept_epochs(brain):
    return [checkpoint.meta["epoch"] for checkpoint in brain.checkpointer.list_checkpoints()]
