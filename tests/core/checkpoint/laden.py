"""A tiny training laden with every kind of state that a resumed run could get wrong.

Faults strike at "step N", "valid E batch N", "epoch E" and "test", as in `tests.harness.toy`.
"""

import json
import random
from pathlib import Path

import numpy as np
import torch
from torch import nn

from motet.core import Stage
from motet.core.checkpoint import catalog
from motet.core.data import DynamicItemDataset, read_audio
from motet.core.metrics import Mean
from tests.harness import note, reach, toy

RECIPE = Path(__file__).with_name("laden.yaml")
STEPS_AN_EPOCH = 4
# Validation within the epochs, averaged weights, and a curriculum of 3, 4 and 4 steps.
BY_STEPS = ("--valid_interval_steps", 5, "--ema_decay", 0.8, "--longest", "{1: 1.5, 2: 2.0}")


def modules():
    convolutions = nn.Sequential(
        nn.Conv2d(1, 3, 2), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 4, 2), nn.Flatten()
    )
    inner, outer = nn.Linear(8, 8), nn.Linear(8, 8)
    outer.weight = inner.weight
    return {
        "convolutions": convolutions.to(memory_format=torch.channels_last),
        "inner": inner,
        "dropout": nn.Dropout(0.3),
        "outer": outer,
        "head": nn.Linear(8, 1).requires_grad_(False),
    }


class Trail:
    """A moving average of some weights."""

    def __init__(self, device):
        self.weights = torch.zeros(8, 8, device=device)

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"]


class Laden(toy.Toy):
    def on_fit_batch_start(self, batch, should_step):
        reach(f"step {self.optimizer_step + 1}")
        note("train", (self.epoch, self.step, list(batch.id)))

    def evaluate_batch(self, batch, stage):
        reach(f"valid {self.epoch} batch {self.step}" if stage is Stage.VALID else "test")
        self.state["evaluated"] = self.state.get("evaluated", 0) + 1
        return super().evaluate_batch(batch, stage)

    def compute_forward(self, batch, stage):
        m = self.modules
        hidden = m.dropout(m.inner(m.convolutions(batch.x.data[:, None])).tanh())
        return m.head(m.outer(hidden))[:, 0]

    def compute_objectives(self, predictions, batch, stage):
        errors = predictions - batch.y
        (self.train_error if stage is Stage.TRAIN else self.error).append(errors.detach().abs())
        pull = (self.modules.inner.weight - self.trail.weights).square().mean()
        return errors.square().mean() + self.hparams.penalty * pull

    def on_fit_start(self):
        super().on_fit_start()
        note("started at", self.optimizer_step)

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.trail.weights = self.trail.weights.lerp(self.modules.inner.weight.detach(), 0.3)
        # Each rank draws numbers of its own.
        self.state["walk"] = self.state.get("walk", 0.0) + random.random() + np.random.rand()
        self.log(spread=outputs.std(unbiased=False))
        if self.optimizer_step == self.hparams.save_at_step:
            self.checkpointer.save_checkpoint(name="by a hook")
        if self.optimizer_step == self.hparams.stop_at_step:
            self.request_stop()

    def on_update_end(self):
        self.state["updates"] = self.state.get("updates", 0) + 1

    def on_stage_start(self, stage, epoch=None):
        self.epoch, self.error = epoch, Mean()
        self.state["starts"] = [*self.state.get("starts", []), (stage.value, epoch)]
        if stage is Stage.TRAIN:
            self.train_error = Mean()
            self.hparams.penalty *= 0.9
            if epoch == 1:
                self.trail = Trail(self.device)
            if epoch == 2:
                self.modules["head"].requires_grad_(True)
                self.modules["dropout"].p = 0.1

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is Stage.TRAIN:
            self.train_loss = stage_loss
            return {"error": self.train_error.summarize()}
        scores = {"error": self.error.summarize()}
        if stage is Stage.VALID:
            reach(f"epoch {epoch}")
            scores["gap"] = stage_loss - self.train_loss
            scores["train_error"] = self.train_error.summarize()
        return scores


def recorded(source):
    def features(wav):
        x = read_audio(wav)[-12:].view(3, 4) * 5
        return x + 0.3 * torch.randn(3, 4), float(x.sum() / 3)

    data = DynamicItemDataset.from_manifest(source, output_keys=["id", "x", "y"])
    data.add_dynamic_item(features, takes="wav", provides=["x", "y"])
    return data


def main(*flags, brain_class=Laden):
    """Returns all that must not depend on interruptions, in a form that `==` compares exactly."""
    brain = toy.start(RECIPE, *flags, brain_class=brain_class)
    train_set = brain.hparams.recordings and recorded(brain.hparams.recordings)
    weights = {name: tensor.tolist() for name, tensor in toy.fit(brain, train_set).items()}
    state = dict(brain.state)
    brain.evaluate(toy.dataset("test", 5), test_loader_kwargs={"batch_size": 2}, average=2)
    return {"weights": weights, "state": state, "test": brain.test_record}


def scores_on(cluster, node=0):
    lines = (cluster.disk(node) / "run/metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def outcome(cluster, job):
    """Of a job that has finished: each rank's results, and each node's `metrics.jsonl`.

    Each result gains the text of `steps.jsonl`.
    """
    nodes = range(len(cluster.nodes))
    [steps] = {(cluster.disk(node) / "run/steps.jsonl").read_text() for node in nodes}
    results, scores = [result | {"steps": steps} for result in job.results], scores_on(cluster)
    assert steps and all(scores_on(cluster, node) == scores for node in nodes)
    return results, scores


def newest_step(cluster, node=0):
    checkpoints = catalog.readable_in(cluster.disk(node) / "run/checkpoints")
    return max((checkpoint.meta["optimizer_step"] for checkpoint in checkpoints), default=0)


def resumed_step(job):
    [step] = {step for of_rank in job.notes("started at") for step in of_rank[-1:]}
    return step
