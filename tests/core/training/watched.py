"""A small training that notes which rows its batches held."""

from collections import defaultdict

import torch

from motet.core import Checkpointer, WarmupCosine
from motet.core.data import DynamicItemDataset
from tests.core.training.toys import SGD, Regression, network, points


def data():
    """Row `i` lasts `i + 1` seconds."""
    rows = [{"duration": i + 1, "speaker": f"s{i % 3}"} for i in range(12)]
    dataset, values = DynamicItemDataset(rows), points()
    dataset.add_dynamic_item(lambda id: values[int(id)]["x"] + torch.rand(3), "id", "x")
    dataset.add_dynamic_item(lambda id: values[int(id)]["y"], "id", "y")
    return dataset


class Killed(Exception):
    pass


def fit(loader, epochs=3, folder=None, killed_at=None, **options):
    """The Brain, and the rows of the batches that each epoch and stage saw."""
    seen = defaultdict(list)

    class Watched(Regression):
        def on_stage_start(self, stage, epoch=None):
            self.state["epoch"] = epoch

        def compute_forward(self, batch, stage):
            if self.optimizer_step == killed_at:
                raise Killed
            seen[stage, self.state["epoch"]].append([int(id) for id in batch.id])
            return super().compute_forward(batch, stage)

    options |= {"ckpt_interval_steps": 1} if killed_at else {}
    hparams = {"scheduler_class": WarmupCosine}
    brain = Watched(network(), SGD, hparams, options, folder and Checkpointer(folder))
    brain.fit(epochs, data(), data(), None, *[{"batch_size": 2} | loader] * 2)
    return brain, seen
