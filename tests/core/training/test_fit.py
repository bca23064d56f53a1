import json
from functools import partial

import pytest
import torch
from torch.optim import lr_scheduler

from motet.core import Brain, Checkpointer, EpochCounter, Stage, WarmupCosine
from motet.core.metrics import Mean
from motet.core.nn import SpeechBrainAdapter
from motet.utils.errors import InputError
from tests.core.training.toys import SGD, Regression, fitted, network, points, weights


def test_hooks_run_in_order_with_their_counters():
    calls = []

    class Watched(Regression):
        def on_fit_start(self):
            super().on_fit_start()
            calls.append("fit")

        def on_stage_start(self, stage, epoch=None):
            calls.append(("start", stage.value, epoch, self.modules.training))

        def compute_forward(self, batch, stage):
            calls.append((self.step, self.optimizer_step, torch.is_grad_enabled()))
            return super().compute_forward(batch, stage)

        def on_stage_end(self, stage, stage_loss, epoch=None):
            calls.append(("end", stage.value, epoch))

    brain = fitted(Watched, batch_size=6, valid=points(3))
    brain.evaluate(points(1))
    assert calls == [
        "fit",
        *[("start", "train", 1, True), (1, 0, True), (2, 1, True), ("end", "train", 1)],
        *[("start", "valid", 1, False), (1, 2, False), ("end", "valid", 1)],
        *[("start", "test", None, False), (1, 2, False), ("end", "test", None)],
    ]


def test_the_stage_loss_is_a_mean_over_utterances_not_batches():
    brain = Regression(network())
    losses = [brain.evaluate(points(), test_loader_kwargs={"batch_size": n}) for n in (12, 11, 1)]
    assert losses == pytest.approx([losses[0]] * 3)


def test_scores_are_recorded_and_the_best_checkpoint_is_evaluated(tmp_path):
    at_epoch = {}

    class Scored(Regression):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            if stage is Stage.VALID:
                at_epoch[epoch] = weights(self.modules)
                return {"score": torch.tensor(abs(epoch - 2.0))}
            return None

    checkpointer = Checkpointer(tmp_path / "checkpoints", min_keys=["score"])
    brain = Scored(network(), SGD, {"output_folder": tmp_path}, None, checkpointer)
    brain.fit(EpochCounter(5), points(), points(3), train_loader_kwargs={"batch_size": 6})
    brain.evaluate(points(3))
    assert torch.equal(weights(brain.modules), at_epoch[2])
    records = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [record["stage"] for record in records] == ["train", "valid"] * 5 + ["test"]
    assert records[1] | {"loss": 0} == {
        "stage": "valid", "epoch": 1, "optimizer_step": 2, "loss": 0, "score": 1.0
    }  # fmt: skip
    assert records[-1]["loss"] == records[3]["loss"]


def test_early_stopping_counts_epochs_since_the_best():
    class Worsening(Regression):
        def compute_objectives(self, predictions, batch, stage):
            loss = super().compute_objectives(predictions, batch, stage)
            return loss if stage is Stage.TRAIN else torch.tensor(abs(self.optimizer_step - 2.0))

    brain = fitted(Worsening, 20, 12, points(2), early_stopping_patience=3)
    assert brain.optimizer_step == 5


def test_a_step_limit_and_a_request_both_end_training_with_a_validation():
    ends = []

    class Stopping(Regression):
        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            if self.optimizer_step == 7:
                self.request_stop()

        def on_stage_end(self, stage, stage_loss, epoch=None):
            ends.append((stage, self.optimizer_step))

    fitted(Stopping, 9, valid=points(2), optimizer_step_limit=4)
    assert ends[-2:] == [(Stage.TRAIN, 4), (Stage.VALID, 4)]
    fitted(Stopping, 9, valid=points(2))
    assert ends[-2:] == [(Stage.TRAIN, 7), (Stage.VALID, 7)]


def learning_rates(epochs, **hparams):
    rates = []

    class Noting(Regression):
        def on_fit_batch_start(self, batch, should_step):
            rates.append(self.optimizer.param_groups[0]["lr"])

        def evaluate_batch(self, batch, stage):
            return torch.tensor(1.0)

    fitted(Noting, epochs, 6, points(1), hparams=hparams)
    return rates


def test_schedulers_step_by_update_by_epoch_or_on_a_plateau():
    halving = partial(lr_scheduler.ExponentialLR, gamma=0.5)
    assert learning_rates(2, scheduler_class=halving) == [0.1, 0.05, 0.025, 0.0125]
    by_epoch = learning_rates(2, scheduler_class=halving, scheduler_interval="epoch")
    assert by_epoch == [0.1, 0.1, 0.05, 0.05]
    plateau = partial(lr_scheduler.ReduceLROnPlateau, factor=0.5, patience=0)
    assert learning_rates(3, scheduler_class=plateau) == [0.1] * 4 + [0.05] * 2


def test_a_schedule_is_told_the_length_of_the_run():
    rates = learning_rates(3, scheduler_class=partial(WarmupCosine, warmup=2))
    assert rates == pytest.approx([0.05, 0.1, 0.1, 0.08536, 0.05, 0.01464], abs=1e-5)
    one_cycle = learning_rates(5, scheduler_class=partial(lr_scheduler.OneCycleLR, max_lr=0.2))
    assert max(one_cycle) == pytest.approx(0.2) and one_cycle[-1] < 1e-5


def test_the_seed_alone_decides_dropout_and_order():
    class Dropping(Regression):
        def compute_forward(self, batch, stage):
            return torch.nn.functional.dropout(super().compute_forward(batch, stage))

    first, again, other = (
        weights(fitted(Dropping, 2, hparams={"seed": seed}).modules) for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_run_options_may_stand_among_the_hparams():
    assert fitted(epochs=9, hparams={"optimizer_step_limit": 2}).optimizer_step == 2


def test_debug_runs_a_few_batches_and_epochs():
    assert fitted(epochs=9, batch_size=1, debug=True).optimizer_step == 4


def test_the_first_log_lines_state_the_batch(caplog):
    fitted(batch_size=2, grad_accumulation_factor=2)
    assert "batch is 4 utterances" in caplog.text and "3 updates an epoch" in caplog.text


def test_profile_writes_a_trace_and_a_table(tmp_path):
    fitted(batch_size=1, hparams={"output_folder": tmp_path}, profile=True)
    assert "aten::" in (tmp_path / "profile.txt").read_text()
    assert json.loads((tmp_path / "profile.json").read_text())["traceEvents"]


def test_a_metric_that_cannot_merge_is_refused():
    class Tally:
        def summarize(self):
            return 0

    with pytest.raises(InputError, match=r"hparams\.stats\.1 is a Tally.*can't be merged"):
        fitted(hparams={"stats": [Mean(), Tally()]})


def test_a_hook_of_speechbrains_that_would_be_ignored_is_refused():
    with pytest.raises(InputError, match="optimizers_step, which Motet never calls"):
        type("Ported", (Brain,), {"optimizers_step": lambda self: None})


def test_a_module_of_speechbrains_is_refused_among_the_hparams_too():
    theirs = type("Drop", (torch.nn.Identity,), {"__module__": "speechbrain.augment"})()
    with pytest.raises(InputError, match="'augment' is SpeechBrain's Drop"):
        Regression(network(), hparams={"augment": theirs})
    assert Regression(network(), hparams={"inner": theirs, "augment": SpeechBrainAdapter(theirs)})
