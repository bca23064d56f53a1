"""A whole training script that takes a fraction of a second. Its settings are in toy.yaml.

Faults strike at "start", "prepare", "step N" (before the Nth update), "valid E" (in epoch E's first
validation batch), "epoch E" (in its last hook) and "test". It notes "train" as (epoch, step, ids),
and "weights" after training.
"""

import random
from pathlib import Path

import numpy as np
import torch
from torch import nn

from motet.core import Brain, Stage, start_experiment
from motet.core.data import DynamicItemDataset
from motet.core.metrics import Mean
from motet.utils.distributed import run_on_main
from tests.harness.inside import form_under_test, note, reach

RECIPE = Path(__file__).with_name("toy.yaml")
FRAMES, FEATURES = 3, 4


class Toy(Brain):
    def compute_forward(self, batch, stage):
        if stage is Stage.TRAIN:
            reach(f"step {self.optimizer_step + 1}")
            note("train", (self.epoch, self.step, list(batch.id)))
        else:
            reach(f"valid {self.epoch}" if stage is Stage.VALID else "test")
        return self.modules.net(batch.x.data.flatten(0, 1)).view(-1, FRAMES).mean(1)

    def compute_objectives(self, predictions, batch, stage):
        errors = predictions - batch.y
        self.error.append(errors.detach().abs())
        return errors.square().mean()

    def on_stage_start(self, stage, epoch=None):
        self.epoch, self.error = epoch, Mean()

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is Stage.VALID:
            reach(f"epoch {epoch}")
        return {"error": self.error.summarize()}


def network(width, dropout, batch_norm):
    norm = nn.BatchNorm1d(width) if batch_norm else nn.Identity()
    layers = nn.Linear(FEATURES, width), norm, nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1)
    return nn.Sequential(*layers)


def features(id, augment=0.0):
    generator = np.random.default_rng(list(id.encode()))
    clean = torch.from_numpy(generator.normal(size=(FRAMES, FEATURES))).float()
    noise = torch.randn(FRAMES, FEATURES) + np.random.normal() + random.gauss(0, 1)
    return clean + augment * noise, float(clean.sum() / FRAMES)


def dataset(split, size, augment=0.0):
    rows = [{"id": f"{split}-{n}", "duration": 1 + n % 5 / 4} for n in range(size)]
    data = DynamicItemDataset(rows)
    data.add_dynamic_item(lambda id: features(id, augment), takes="id", provides=["x", "y"])
    data.set_output_keys(["id", "x", "y"])
    return data


def prepare(folder):
    reach("prepare")
    (folder / "ready.txt").write_text("ready")


def start(*flags, brain_class=Toy):
    """The Brain, ready to fit."""
    flags += tuple(f"--{name}={value}" for name, value in form_under_test().items())
    hparams, options = start_experiment([str(flag) for flag in flags], default_recipe=RECIPE)
    reach("start")
    modules, opt_class = hparams["modules"], hparams["opt_class"]
    return brain_class(modules, opt_class, hparams, options, hparams["checkpointer"])


def fit(brain, train_set=None):
    """Returns the weights."""
    h = brain.hparams
    train_set = train_set or dataset("train", h.train_size, h.augment)
    brain.fit(h.epochs, train_set, dataset("valid", h.valid_size), False, h.loader, h.eval_loader)
    return {name: value.cpu().clone() for name, value in brain.modules.state_dict().items()}


def main(*flags, brain_class=Toy):
    brain = start(*flags, brain_class=brain_class)
    folder = Path(brain.hparams.output_folder, "prepared")
    run_on_main(prepare, [folder], output=folder)
    note("weights", fit(brain))
    brain.evaluate(dataset("test", 5), test_loader_kwargs=brain.hparams.eval_loader)


if __name__ == "__main__":
    import sys

    main(*sys.argv[1:])
