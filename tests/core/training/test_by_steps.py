"""Validation within an epoch, the log of updates, averaged weights and named sets."""

import json
from functools import partial

import pytest
import torch
from torch.optim import lr_scheduler

from motet.core import Stage, WarmupCosine
from motet.core.checkpoint.pretrainer import find_weights, read_weights
from motet.core.metrics import Mean
from motet.utils.errors import InputError
from tests.core.checkpoint.small import Crash, Small, crash, fit, make, points, weights


def lines(folder, name="metrics.jsonl", stage=None):
    records = map(json.loads, (folder / name).read_text().splitlines())
    return [record for record in records if stage in (None, record.get("stage"))]


class Scripted(Small):
    """Its validation error is looked up by the update."""

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is Stage.TRAIN:
            self.train_loss = stage_loss
            return None
        return {"error": abs(self.optimizer_step - 3), "gap": stage_loss - self.train_loss}


RANKED = {"keeping": {"min_keys": "error"}}


def test_validating_by_steps_leaves_the_training_as_it_is(tmp_path):
    by_epoch = partial(lr_scheduler.ExponentialLR, gamma=0.5)
    settings = {"scheduler": by_epoch, "hparams": {"scheduler_interval": "epoch"}, **RANKED}
    plain = fit(make(tmp_path / "plain", Scripted, **settings), 3)
    brain = fit(make(tmp_path, Scripted, valid_interval_steps=3, **settings), 3)
    assert weights(brain) == weights(plain)
    assert lines(tmp_path, "steps.jsonl") == lines(tmp_path / "plain", "steps.jsonl")
    places = [(each["epoch"], each["optimizer_step"]) for each in lines(tmp_path, stage="valid")]
    assert places == [(1, 3), (1, 4), (2, 6), (2, 8), (3, 9), (3, 12)]
    brain.evaluate(points())
    assert brain.test_record["optimizer_step"] == 3


def test_the_log_tells_an_epochs_validations_apart(tmp_path, caplog):
    caplog.set_level("INFO")
    fit(make(tmp_path, Scripted, valid_interval_steps=3, **RANKED), 1).evaluate(points())
    for words in ("1 valid, update 3: ", "1 valid, update 4: ", "of epoch 1 (update 3)"):
        assert words in caplog.text


@pytest.mark.parametrize("debug", [False, True])
def test_too_few_epochs_for_the_updates_are_noted_except_in_debugging(tmp_path, caplog, debug):
    caplog.set_level("INFO")
    fit(make(tmp_path, optimizer_step_limit=50, debug=debug))
    assert ("The epochs end after" in caplog.text) != debug


def test_early_stopping_and_plateaus_follow_those_validations(tmp_path):
    plateau = partial(lr_scheduler.ReduceLROnPlateau, patience=0, factor=0.5)
    options = {"valid_interval_steps": 1, "early_stopping_patience": 3}
    brain = fit(make(tmp_path, Scripted, scheduler=plateau, **options, **RANKED), 9)
    assert brain.rates == [0.1, 0.1, 0.1, 0.1, 0.05, 0.025]


@pytest.mark.parametrize("epochs", [None, float("inf"), "inf"])
def test_a_run_can_be_given_in_updates_alone(tmp_path, epochs):
    with pytest.raises(InputError, match="The run has no end"):
        fit(make(tmp_path), epochs)
    schedule = partial(WarmupCosine, warmup=0)
    brain = fit(make(tmp_path, scheduler=schedule, optimizer_step_limit=10), epochs)
    assert (len(brain.rates), brain.rates[5]) == (10, pytest.approx(0.05))


class Logging(Small):
    def compute_objectives(self, predictions, batch, stage):
        self.log(x=batch.x.mean(), constant=2)
        return super().compute_objectives(predictions, batch, stage) / self.state.get("by", 1)

    def on_update_end(self):
        self.state["updates"] = [*self.state.get("updates", []), self.optimizer_step]
        self.log(bias=self.modules.out.bias)


@pytest.mark.parametrize("micro_batch_size", [None, 3])
def test_each_update_is_logged_as_a_mean_over_its_micro_batches(tmp_path, micro_batch_size):
    brain = make(tmp_path, Logging, micro_batch_size=micro_batch_size, max_grad_norm=0.01)
    x = torch.arange(8.0)[:, None] / 8
    loss = (brain.modules.out(brain.modules.hidden(x).tanh()) - 2 * x).square().mean()
    gradients = torch.autograd.grad(loss, list(brain.modules.parameters()))
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
    fit(brain, 2, batch_size=8, valid_batch_size=4)

    first, second = lines(tmp_path, "steps.jsonl")
    assert first.pop("bias") != second["bias"] == brain.modules.out.bias.item()
    figures = {
        "loss": loss.item(),
        "lr": 0.1,
        "grad_norm": norm.item(),
        "x": 3.5 / 8,
        "constant": 2,
    }
    assert first == pytest.approx({"optimizer_step": 1, "epoch": 1, **figures})
    assert brain.state["updates"] == [1, 2]
    assert lines(tmp_path, stage="valid")[0]["x"] == pytest.approx(2.5 / 6)
    assert lines(tmp_path, "speed.jsonl")[-1]["memory_bytes"] > 0


def test_a_skipped_step_is_no_update_and_a_stop_counts_at_once(tmp_path):
    class Skipping(Logging):
        def on_fit_batch_start(self, batch, should_step):
            self.state["by"] = 0 if self.step == 2 else 1

        def on_update_end(self):
            super().on_update_end()
            if self.optimizer_step == 5:
                self.request_stop()

    brain = fit(make(tmp_path, Skipping, log_interval_steps=2), 3)
    assert brain.state["updates"] == [1, 2, 3, 4, 5]
    assert [line["optimizer_step"] for line in lines(tmp_path, "steps.jsonl")] == [2, 4]


@pytest.mark.parametrize(
    ("values", "words"),
    [({"loss": 1}, "logs 'loss' itself"), ({"x": torch.ones(2)}, r"x is shape \[2\]")],
)
def test_what_cannot_be_logged_is_refused(tmp_path, values, words):
    class Wrong(Small):
        def on_fit_batch_start(self, batch, should_step):
            self.log(**values)

    with pytest.raises(InputError, match=words):
        fit(make(tmp_path, Wrong))


def test_the_average_is_validated_tested_and_stored(tmp_path):
    class Tracing(Small):
        def on_update_end(self):
            self.state["trace"] = [*self.state.get("trace", []), self.modules.out.bias.item()]

        def evaluate_batch(self, batch, stage):
            self.state[stage.value] = self.modules.out.bias.item()
            return super().evaluate_batch(batch, stage)

    brain = fit(make(tmp_path, Tracing, ema_decay=0.75))
    assert weights(brain) == weights(fit(make(tmp_path / "plain")))
    shares = 0.75 ** torch.arange(7, -1, -1)
    mean = (torch.tensor(brain.state["trace"]) @ shares / shares.sum()).item()
    later = make(tmp_path, Tracing, test_only=True)
    later.evaluate(points())
    stored = read_weights(find_weights(tmp_path))["out.bias"].item()
    assert [brain.state["valid"], later.state["test"], stored] == pytest.approx([mean] * 3)
    assert stored != pytest.approx(brain.state["trace"][-1])
    plain = make(tmp_path, Tracing, test_only=True, ema_decay=0)
    plain.evaluate(points())
    assert plain.state["test"] == brain.state["trace"][-1]

    unsaved = Tracing(
        make(tmp_path).modules, partial(torch.optim.Adam, lr=0.1), {"ema_decay": 0.75}
    )
    fit(unsaved).evaluate(points())
    assert unsaved.state["test"] == pytest.approx(mean)


class BySet(Logging):
    crash_in = None

    def on_stage_start(self, stage, epoch=None):
        if stage is Stage.TRAIN:
            self.inputs = {}
        self.inputs[self.current_split] = Mean()

    def evaluate_batch(self, batch, stage):
        self.inputs[self.current_split].append(batch.x)
        if (self.optimizer_step, self.current_split, self.step) == self.crash_in:
            raise Crash
        return super().evaluate_batch(batch, stage)

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is Stage.VALID:
            error = abs(self.optimizer_step - 6) + (5 if self.current_split == "near" else -epoch)
            self.checkpointer.save_and_keep_only({"error": error}, min_keys="error")
            return {"near": self.inputs["near"].summarize()}
        return {"step": self.step}


def fit_on_named_sets(folder, crash_in=None, crash_before=None):
    options = {"valid_interval_steps": 3, "ema_decay": 0.5, "ckpt_interval_minutes": 1e-9}
    brain, loader = make(folder, BySet, **options), {"batch_size": 2}
    brain.crash_in, brain.crash_before = crash_in, crash_before
    brain.fit(2, points(), {"near": points(4), "far": points(4, -1)}, False, loader, loader)
    brain.evaluate({"clean": points(3), "other": points(3, -1)})
    return brain


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return fit_on_named_sets(folder), folder


def test_named_sets_have_their_own_records_and_the_first_ranks(unbroken):
    brain, folder = unbroken
    valid = [(each["split"], each["error"]) for each in lines(folder, stage="valid")]
    assert valid[4:] == [("near", 5), ("far", -2), ("near", 7), ("far", 0)]
    assert lines(folder, stage="test") == list(brain.test_records.values())
    clean, other = brain.test_records.values()
    assert (clean["split"], other["split"], other["optimizer_step"]) == ("clean", "other", 6)
    assert clean["loss"] != other["loss"]


@pytest.mark.parametrize(
    "crash_at",
    [
        ((3, "near", 1),),
        ((3, "near", 2),),
        ((4, "far", 1),),
        ((6, "far", 2),),
        (None, 4),
        (None, 6),
    ],
)
def test_all_of_it_resumes_to_the_bit(unbroken, tmp_path, crash_at):
    with pytest.raises(Crash):
        fit_on_named_sets(tmp_path, *crash_at)
    assert weights(fit_on_named_sets(tmp_path)) == weights(unbroken[0])
    for name in ("metrics.jsonl", "steps.jsonl"):
        assert (tmp_path / name).read_text() == (unbroken[1] / name).read_text()


def test_an_epoch_whose_data_changed_during_a_validation_begins_again(tmp_path):
    class Dying(Small):
        def evaluate_batch(self, batch, stage):
            if self.crash_before and self.step == 2:
                raise Crash
            return super().evaluate_batch(batch, stage)

    options = {"valid_interval_steps": 3, "ckpt_interval_minutes": 1e-9}
    crash(make(tmp_path, Dying, **options), 99, 1)
    brain = fit(make(tmp_path, Dying, accept_changes=True, **options), 1, train=points(10))
    assert brain.optimizer_step == 3 + 5


def test_a_metric_made_once_an_epoch_resumes_between_two_stages(tmp_path):
    class Whole(Small):
        def on_stage_start(self, stage, epoch=None):
            if stage is Stage.TRAIN and self.step == 0:
                self.inputs = Mean()

        def on_fit_batch_start(self, batch, should_step):
            self.inputs.append(batch.x)

    crash(make(tmp_path, Whole, valid_interval_steps=3), 4, 1)
    brain = fit(make(tmp_path, Whole, valid_interval_steps=3), 1)
    assert (len(brain.rates), brain.inputs.summarize()) == (1, 3.5 / 8)
