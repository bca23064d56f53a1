"""`--run_ahead` trains as a run that reads each update's results at once."""

import json
import math
from functools import partial

import pytest
import torch
from torch import nn

from motet.core import Checkpointer, Stage, WarmupCosine
from motet.core.training.state.saver import CheckpointSaver
from motet.utils.errors import JobError
from tests.core.training.toys import SGD, Regression, fitted, network, points, weights

ADAM = partial(torch.optim.AdamW, lr=0.05)


class Spoilt(Regression):
    """Some steps have a loss that is not finite, some such a gradient, and one has no weight."""

    def compute_forward(self, batch, stage):
        is_training = stage is Stage.TRAIN
        x = batch.x.data * (math.nan if is_training and self.step in (1, 4) else 1)
        predictions = self.modules.second(self.modules.first(self.modules.norm(x)).tanh())[:, 0]
        if is_training and self.step == 5:
            predictions.register_hook(lambda gradient: gradient * math.inf)
        self.log(size=predictions.detach().abs().mean())
        return predictions

    def loss_weight(self, batch):
        return 0 if self.step == 7 else len(batch)


class TwoUpdates(Spoilt):
    def fit_batch(self, batch):
        for name in ("first", "rest")[: self.step % 3]:
            predictions = self.compute_forward(batch, Stage.TRAIN)
            self.update(self.compute_objectives(predictions, batch, Stage.TRAIN), name)


class Curious(Spoilt):
    def on_fit_batch_start(self, batch, should_step):
        self.state.setdefault("seen", []).append(self.optimizer_step)

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.optimizer.param_groups[0]["lr"] *= 0.9
        if self.step % 2:
            self.state["seen"].append(self.optimizer_step)


class WarmingUp(Spoilt):
    def on_fit_batch_start(self, batch, should_step):
        if self.step < 4:
            self.optimizer.param_groups[0]["lr"] = 0.001


class Clamping(Spoilt):
    def on_update_end(self):
        self.modules.first.weight.data.clamp_(-0.3, 0.3)
        self.state.setdefault("seen", []).append(self.optimizer_step)


def train(folder, kind, **options):
    modules = network() | {"norm": nn.BatchNorm1d(3)}
    opt_class = {"first": ADAM, "rest": ADAM} if kind is TwoUpdates else ADAM
    scheduler_class = None if kind in (TwoUpdates, Curious) else WarmupCosine
    hparams = {"output_folder": folder, "scheduler_class": scheduler_class}
    brain = kind(modules, opt_class, hparams, options, Checkpointer(folder / "checkpoints"))
    brain.fit(2, points(40), points(4), train_loader_kwargs={"batch_size": 4})
    return brain


def lines_of(path):
    records = map(json.loads, path.read_text().splitlines())
    return [{k: v for k, v in each.items() if isinstance(v, int | float)} for each in records]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Spoilt, {}),
        (Spoilt, {"max_grad_norm": 0, "micro_batch_size": 2, "log_interval_steps": 2}),
        (Spoilt, {"ema_decay": 0.9, "valid_interval_steps": 4, "ckpt_interval_steps": 3}),
        (Spoilt, {"optimizer_step_limit": 3, "max_grad_norm": 0.5}),
        (TwoUpdates, {"nonfinite_patience": 4}),
        (Curious, {}),
        (WarmingUp, {}),
        (Clamping, {"ema_decay": 0.9}),
    ],
)
def test_weights_records_and_saves_are_the_same(tmp_path, caplog, monkeypatch, kind, options):
    save, runs = CheckpointSaver.save, []

    def watched(saver, meta, *arguments):
        saves.append((meta["optimizer_step"], saver.state.progress.train_batch))
        save(saver, meta, *arguments)

    monkeypatch.setattr(CheckpointSaver, "save", watched)
    for run_ahead in False, True:
        saves, folder = [], tmp_path / str(run_ahead)
        caplog.clear()
        brain = train(folder, kind, run_ahead=run_ahead, **options)
        skipped = [message for message in caplog.messages if "not finite" in message]
        exact = brain.optimizer_step, brain.state, saves, skipped
        lines = lines_of(folder / "steps.jsonl") + lines_of(folder / "metrics.jsonl")
        runs.append((exact, brain.modules.state_dict(), lines))
    (exact, state, lines), (exact_ahead, state_ahead, lines_ahead) = runs
    assert ("Despite" in caplog.text) == (kind is WarmingUp)
    assert exact_ahead == exact and all(exact[2:])
    torch.testing.assert_close(state_ahead, state)
    assert lines_ahead == [pytest.approx(line, rel=1e-4) for line in lines]


def test_too_many_skipped_in_a_row_stop_the_run(tmp_path, caplog):
    with pytest.raises(JobError, match="batch 5, which makes 2 in a row"):
        train(tmp_path, Spoilt, run_ahead=True, nonfinite_patience=2)
    assert "The batch that failed" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"opt_class": SGD}, "not SGD"), ({"opt_class": ADAM, "precision": "fp16"}, "use bf16")],
)
def test_where_a_step_must_wait_it_says_why(caplog, settings, reason):
    ahead = fitted(run_ahead=True, **settings)
    assert reason in caplog.text
    assert torch.equal(weights(ahead.modules), weights(fitted(**settings).modules))
