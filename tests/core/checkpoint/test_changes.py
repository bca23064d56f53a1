"""Promise 22: a change takes effect, or the run stops and says what changed."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from motet.core import EpochCounter, Stage, WarmupCosine
from motet.core.text import CategoricalEncoder
from motet.utils.errors import InputError, JobError
from tests.core.checkpoint.small import Crash, Small, crash, fit, layers, make, points, weights

WAYS_ON = "--accept_changes.*--restart"


def test_a_new_learning_rate_takes_effect_and_stays(tmp_path):
    fit(make(tmp_path), 1)
    assert fit(make(tmp_path, lr=0.03), 2).rates == [0.03] * 4
    assert fit(make(tmp_path, lr=0.03), 3).rates == [0.03] * 4


def test_a_new_learning_rate_with_no_training_left_stops(tmp_path):
    fit(make(tmp_path), 1)
    with pytest.raises(JobError, match=r"lr was 0\.1 and is 0\.03, but no training is left"):
        fit(make(tmp_path, lr=0.03), 1)


def test_other_settings_of_the_optimizer_take_effect(tmp_path):
    fit(make(tmp_path), 1)
    brain = fit(make(tmp_path, optimizer=partial(torch.optim.Adam, weight_decay=0.5)), 2)
    assert brain.optimizer.param_groups[0]["weight_decay"] == 0.5
    assert {int(state["step"]) for state in brain.optimizer.state.values()} == {8}


def cosine(epochs, lr):
    return partial(lr_scheduler.CosineAnnealingLR, T_max=4 * epochs)


def one_cycle(epochs, lr):
    return partial(lr_scheduler.OneCycleLR, max_lr=lr)


def warmup_cosine(epochs, lr):
    return partial(WarmupCosine, warmup=0.25)


def milestones(epochs, lr):
    return partial(lr_scheduler.MultiStepLR, milestones=[2, 3 * epochs])


def sequence(epochs, lr):
    def build(optimizer):
        parts = [lr_scheduler.LinearLR(optimizer), cosine(epochs, lr)(optimizer)]
        return lr_scheduler.SequentialLR(optimizer, parts, [3])

    return build


@pytest.mark.parametrize("schedule", [cosine, one_cycle, warmup_cosine, milestones, sequence])
@pytest.mark.parametrize(("epochs", "lr"), [(2, 0.1), (4, 0.1), (2, 0.03)])
def test_a_schedule_goes_on_as_if_it_had_been_so_from_the_start(tmp_path, schedule, epochs, lr):
    def brain(folder, epochs, lr):
        return make(tmp_path / folder, lr=lr, scheduler=schedule(epochs, lr), ckpt_interval_steps=1)

    unbroken = fit(brain("unbroken", epochs, lr), epochs).rates
    crash(brain("run", 2, 0.1), 6, 2)
    crash(resumed := brain("run", epochs, lr), 8, epochs)
    assert resumed.rates + fit(brain("run", epochs, lr), epochs).rates == unbroken[5:]


def test_more_epochs_after_a_finished_cosine_train_again(tmp_path):
    unbroken = fit(make(tmp_path / "unbroken", scheduler=WarmupCosine), EpochCounter(4))
    fit(make(tmp_path, scheduler=WarmupCosine), EpochCounter(2))
    assert fit(make(tmp_path, scheduler=WarmupCosine), EpochCounter(4)).rates == unbroken.rates[8:]


def test_a_larger_batch_between_epochs_keeps_the_point_of_the_schedule(tmp_path):
    unbroken = fit(make(tmp_path / "unbroken", scheduler=WarmupCosine), 4, batch_size=4)
    crash(make(tmp_path, scheduler=WarmupCosine), 9, 4)
    assert fit(make(tmp_path, scheduler=WarmupCosine), 4, batch_size=4).rates == unbroken.rates[4:]


def test_a_plateau_scheduler_remembers_its_best_and_its_cuts(tmp_path):
    def brain():
        return make(
            tmp_path,
            scheduler=partial(lr_scheduler.ReduceLROnPlateau, patience=0, factor=0.5),
            hparams={"errors": [3, 4, 5, 1]},
            keeping={"min_keys": "error"},
            ckpt_interval_steps=1,
        )

    crash(brain(), 3, 4)  # Its best is still infinite.
    rates = [fit(brain(), epochs).rates[-1] for epochs in (1, 2, 3, 4)]
    assert rates == [0.1, 0.1, 0.05, 0.025]


def test_another_optimizer_stops_unless_accepted(tmp_path):
    fit(make(tmp_path), 1)
    with pytest.raises(JobError, match=f"(?s)was Adam and is SGD.*{WAYS_ON}"):
        fit(make(tmp_path, optimizer=torch.optim.SGD))
    assert fit(make(tmp_path, optimizer=torch.optim.SGD, accept_changes=True)).optimizer_step == 8


def test_an_added_scheduler_stops_unless_accepted(tmp_path):
    scheduler = one_cycle(2, 0.5)
    fit(make(tmp_path), 1)
    with pytest.raises(JobError, match=r"schedulers\.optimizer is new"):
        fit(make(tmp_path, scheduler=scheduler))
    fresh = fit(make(tmp_path / "fresh", scheduler=scheduler))
    assert fit(make(tmp_path, scheduler=scheduler, accept_changes=True)).rates == fresh.rates[:4]


def test_another_shape_stops_and_keeps_the_checkpoints(tmp_path):
    kept = fit(make(tmp_path), 1).checkpointer.list_checkpoints()
    wider = make(tmp_path, modules=layers(width=5), accept_changes=True)
    with pytest.raises(InputError, match=r"weight had shape \[3, 1\] and now has \[5, 1\].*--init"):
        fit(wider)
    assert wider.checkpointer.list_checkpoints() == kept


def test_modules_in_another_order_keep_their_own_moments(tmp_path):
    unbroken = fit(make(tmp_path / "unbroken", max_grad_norm=0))
    fit(make(tmp_path, max_grad_norm=0), 1)
    reordered = dict(reversed(layers().items()))
    assert weights(fit(make(tmp_path, modules=reordered, max_grad_norm=0))) == weights(unbroken)


def test_an_added_or_removed_module_stops_unless_accepted(tmp_path):
    more = {"extra": nn.Linear(2, 2), **layers()}
    unbroken = weights(fit(make(tmp_path / "unbroken")))
    fit(make(tmp_path), 1)
    with pytest.raises(JobError, match=r"modules\.extra is new"):
        fit(make(tmp_path, modules=more))
    assert (
        unbroken.items() < weights(fit(make(tmp_path, modules=more, accept_changes=True))).items()
    )
    with pytest.raises(JobError, match=r"modules\.extra is gone"):
        fit(make(tmp_path), 3)


def with_table(value):
    modules = layers()
    modules["hidden"].register_buffer("table", torch.full([3], value))
    return modules


def test_a_buffer_that_the_constructor_decides_is_not_overwritten_in_silence(tmp_path):
    fit(make(tmp_path, modules=with_table(1.0)), 1)
    with pytest.raises(JobError, match=r"modules\.hidden computes table otherwise"):
        fit(make(tmp_path, modules=with_table(2.0)))
    brain = fit(make(tmp_path, modules=with_table(2.0), accept_changes=True))
    assert brain.modules.hidden.table.tolist() == [2.0] * 3


def test_buffers_from_init_from_are_no_change(tmp_path):
    source = str(tmp_path / "source")
    fit(make(tmp_path / "source", modules=with_table(5.0)), 1)
    fit(make(tmp_path, modules=with_table(1.0), init_from=source), 1)
    brain = fit(make(tmp_path, modules=with_table(1.0), init_from=source))
    assert (brain.optimizer_step, brain.modules.hidden.table.tolist()) == (8, [5.0] * 3)


def test_other_labels_stop_training_and_evaluation(tmp_path):
    fit(make(tmp_path, hparams={"labels": CategoricalEncoder(["a", "b"])}), 1)
    other = {"labels": CategoricalEncoder(["a", "c"])}
    with pytest.raises(JobError, match=r"hparams\.labels has changed"):
        fit(make(tmp_path, hparams=other))
    with pytest.raises(JobError, match=r"hparams\.labels has changed"):
        make(tmp_path, hparams=other).evaluate(points())


@pytest.mark.parametrize("other", [points(10), points(slope=3.0)], ids=["size", "targets"])
def test_other_data_stops_unless_accepted_and_then_begins_the_epoch_again(tmp_path, other):
    crash(make(tmp_path, ckpt_interval_steps=1), 7)
    with pytest.raises(JobError, match=f"(?s)training data has changed: it was 8 utt.*{WAYS_ON}"):
        fit(make(tmp_path), train=other)
    assert len(fit(make(tmp_path, accept_changes=True), train=other).rates) == len(other) / 2


def test_another_batch_size_stops_in_the_middle_of_training_only(tmp_path):
    crash(make(tmp_path, ckpt_interval_steps=1), 7)
    with pytest.raises(JobError, match="batch_size was 2 and is 4"):
        fit(make(tmp_path), batch_size=4)
    assert len(fit(make(tmp_path, micro_batch_size=1), valid_batch_size=3).rates) == 4
    assert len(fit(make(tmp_path), 3, batch_size=4).rates) == 2


def test_another_validation_batch_size_scores_each_utterance_once(tmp_path):
    class Counting(Small):
        def on_stage_start(self, stage, epoch=None):
            self.state["seen"] = []

        def evaluate_batch(self, batch, stage):
            if self.crash_before and self.step == 2:
                raise Crash
            self.state["seen"] += batch.id
            return super().evaluate_batch(batch, stage)

    crash(make(tmp_path, Counting, ckpt_interval_minutes=1e-9), 99, 1)
    brain = fit(make(tmp_path, Counting), 1, valid_batch_size=3)
    assert (brain.rates, sorted(brain.state["seen"])) == ([], list("012345"))


class Annealer:
    def __init__(self, value, factor):
        self.value, self.factor = value, factor

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


class Annealing(Small):
    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is Stage.VALID:
            self.hparams.annealer.value *= self.hparams.annealer.factor
            self.hparams.weight /= 2


def test_settings_of_the_users_own_objects(tmp_path):
    def run(epochs, value=8, factor=0.5, weight=8):
        hparams = {"annealer": Annealer(value, factor), "weight": weight}
        hparams = fit(make(tmp_path, Annealing, hparams=hparams), epochs).hparams
        return hparams.annealer.value, hparams.weight

    assert run(1) == (4, 4)
    assert run(2, factor=0.25) == (1, 2)
    assert run(3, factor=0.25, weight=100) == (0.25, 50)
    with pytest.raises(JobError, match=r"value was 8 and is 9, but training had moved it to 0\.25"):
        run(4, value=9)


def test_freezing_a_module_takes_effect(tmp_path):
    before = weights(fit(make(tmp_path), 1))
    modules = layers()
    modules["hidden"].requires_grad_(False)
    after = weights(fit(make(tmp_path, modules=modules)))
    assert [name for name in before if before[name] != after[name]] == ["out.weight", "out.bias"]


def test_a_higher_step_limit_goes_on_inside_the_epoch(tmp_path):
    unbroken = fit(make(tmp_path / "unbroken"))
    assert fit(make(tmp_path, optimizer_step_limit=6)).optimizer_step == 6
    assert fit(make(tmp_path, optimizer_step_limit=6)).rates == []
    assert weights(fit(make(tmp_path))) == weights(unbroken)


def test_a_moved_run_resumes(tmp_path):
    unbroken = fit(make(tmp_path / "unbroken"))
    fit(make(tmp_path / "here"), 1)
    (tmp_path / "here").rename(tmp_path / "there")
    assert weights(fit(make(tmp_path / "there"))) == weights(unbroken)
