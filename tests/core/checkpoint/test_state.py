"""What a Brain's checkpoints hold, and what they refuse."""

import json
import math
from collections import defaultdict
from enum import IntEnum
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam
from torch.optim.lr_scheduler import ReduceLROnPlateau

from motet.core import Checkpointer, Stage
from motet.core.checkpoint.contents import Stored
from motet.core.metrics import Mean
from motet.utils.errors import InputError, JobError
from tests.core.checkpoint.small import Crash, Small, crash, fit, layers, make, points, weights


class Box:
    def __init__(self, value=0):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def test_objects_are_found_once_each_and_can_be_excluded(tmp_path, caplog):
    box, skipped, modules = Box(), Box(), layers()
    hparams = {
        "boxes": [box, {"deep": Box()}],
        "again": box,
        "model": nn.ModuleList(modules.values()),
        "a_class": Box,
        "by_name": Box(),
        "by_object": skipped,
    }
    keeping = {"exclude": ["by_name", skipped], "recoverables": {"listed": Box()}}
    fit(make(tmp_path, modules=modules, hparams=hparams, keeping=keeping), 1)
    assert (
        "Checkpoints hold modules.hidden, modules.out, optimizers.optimizer, listed, "
        "hparams.boxes.0, hparams.boxes.1.deep and self.state."
    ) in caplog.messages


@pytest.mark.parametrize("where", ["hparams.box/value", "state/callback"])
def test_unstorable_state_is_an_error_before_the_first_step(tmp_path, where):
    brain = make(tmp_path, hparams={"box": Box(print if "box" in where else 0)})
    brain.state["callback"] = print
    with pytest.raises(InputError, match=f"^{where} is a builtin_function_or_method, which can't"):
        fit(brain)
    assert brain.rates == []


def test_state_that_turns_unstorable_is_an_error_at_the_first_step(tmp_path):
    class Keeping(Small):
        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            self.state["batch"] = batch

    with pytest.raises(InputError, match="state/batch is a PaddedBatch"):
        fit(brain := make(tmp_path, Keeping))
    assert brain.optimizer_step == 1


@pytest.mark.long
def test_speechbrains_schedulers_are_refused_unless_excluded(tmp_path):
    schedulers = pytest.importorskip("speechbrain.nnet.schedulers")
    hparams = {"annealing": schedulers.NewBobScheduler(0.1)}
    with pytest.raises(InputError, match=r"hparams\.annealing is SpeechBrain's NewBobScheduler"):
        fit(make(tmp_path, hparams=hparams))
    fit(make(tmp_path, hparams=hparams, keeping={"exclude": "annealing"}))


@pytest.mark.parametrize(
    "change",
    [
        lambda brain: setattr(brain, "box", Box()),
        lambda brain: brain.optimizers_dict.update(optimizer=SGD(brain.modules.parameters())),
        lambda brain: brain.optimizers_dict.update(optimizer=Adam(brain.modules.out.parameters())),
    ],
    ids=["new", "another class", "other weights"],
)
def test_an_object_that_turns_up_late_is_an_error(tmp_path, change):
    class Late(Small):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            change(self)

    with pytest.raises(InputError, match=r"^\S+ \(\w+\) has state, but turned up or was rebuilt"):
        fit(make(tmp_path, Late))


class Renewing(Small):
    def on_stage_start(self, stage, epoch=None):
        if stage is Stage.TRAIN:
            self.box = Box()
            if epoch == 2:
                self.optimizer = Adam(self.modules.parameters(), lr=0.01)
                self.optimizers_dict["optimizer"] = self.optimizer
            self.modules.hidden.requires_grad_(False)

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.box.value += 1
        self.state["sum"] = self.state.get("sum", 0) + self.box.value
        self.modules.hidden.requires_grad_(True)


@pytest.mark.parametrize("step", [3, 5, 7, 9, 11])
def test_what_hooks_make_anew_or_toggle_resumes_exactly(tmp_path, step):
    unbroken = fit(make(tmp_path / "unbroken", Renewing), 3)
    crash(make(tmp_path, Renewing, ckpt_interval_steps=2), step, 3)
    resumed = fit(make(tmp_path, Renewing), 3)
    assert resumed.rates == unbroken.rates[step - 1 :]
    assert (weights(resumed), resumed.state) == (weights(unbroken), unbroken.state)


def test_a_validation_whose_metrics_were_made_late_begins_again(tmp_path):
    class ByParity(Small):
        def on_stage_start(self, stage, epoch=None):
            self.means = defaultdict(Mean)

        def evaluate_batch(self, batch, stage):
            if self.crash_before and self.step == 3:
                raise Crash
            self.means[self.step % 2].append(batch.x)
            return super().evaluate_batch(batch, stage)

    unbroken = fit(make(tmp_path / "unbroken", ByParity), 1)
    crash(make(tmp_path, ByParity, ckpt_interval_minutes=1e-9), 99, 1)
    resumed = fit(make(tmp_path, ByParity), 1)
    assert resumed.rates == []
    assert [resumed.means[k].summarize() for k in (0, 1)] == [
        unbroken.means[k].summarize() for k in (0, 1)
    ]


def test_the_loss_scale_comes_back(tmp_path):
    def scale(brain):
        return Stored(brain.checkpointer.list_checkpoints()[-1].path).read("loss_scale")

    unbroken = fit(make(tmp_path / "unbroken", precision="fp16"), 3)
    fit(make(tmp_path, precision="fp16"), 2)
    resumed = fit(make(tmp_path, precision="fp16"), 3)
    assert scale(resumed) == scale(unbroken)
    assert scale(resumed)["scale"] < 2**16
    assert weights(resumed) == weights(unbroken)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_weights_that_are_not_finite_are_never_saved(tmp_path, value):
    class Diverging(Small):
        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            if self.optimizer_step == 8:
                self.modules.out.bias.data.fill_(value)

    with pytest.raises(JobError, match=r"modules\.out/bias are no longer finite"):
        fit(make(tmp_path, Diverging))
    assert len(fit(make(tmp_path)).rates) == 4


def test_a_save_just_before_a_crash_is_not_lost(tmp_path):
    crash(make(tmp_path), 5)
    assert len(fit(make(tmp_path)).rates) == 4


def test_a_second_fit_goes_on_from_the_newest_and_not_from_the_best(tmp_path):
    settings = {"hparams": {"errors": [1, 2, 3]}, "keeping": {"min_keys": "error"}}
    unbroken = fit(make(tmp_path / "unbroken", **settings), 3)
    brain = fit(make(tmp_path, **settings), 2)
    brain.evaluate(points())
    assert weights(fit(brain, 3)) == weights(unbroken)


def test_speechbrains_way_of_recovering_in_on_fit_start_changes_nothing(tmp_path):
    class Ported(Small):
        def on_fit_start(self):
            super().on_fit_start()
            self.checkpointer.add_recoverable("optimizer", self.optimizer)
            self.checkpointer.recover_if_possible()

    fit(make(tmp_path, Ported), 1)
    assert fit(make(tmp_path, Ported, lr=0.03)).rates == [0.03] * 4


def test_a_hook_may_go_back_to_the_best_weights(tmp_path):
    class Backtracking(Small):
        def on_stage_start(self, stage, epoch=None):
            if (stage, epoch) == (Stage.TRAIN, 3):
                self.checkpointer.recover_if_possible(min_key="error")
                self.state["weights"] = weights(self)

    settings = {"hparams": {"errors": [1, 2, 3]}, "keeping": {"min_keys": "error"}}
    brain = fit(make(tmp_path, Backtracking, **settings), 3)
    assert brain.optimizer_step == 12
    assert brain.state["weights"] == weights(fit(make(tmp_path / "first"), 1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_tensors_in_self_state_come_back_on_their_device(tmp_path):
    def brain():
        checkpointer = Checkpointer(tmp_path)
        return Small(layers(), Adam, {}, {"device": "cuda"}, checkpointer)

    first = brain()
    first.state.update(near=torch.ones(2).cuda(), far=torch.ones(2))
    fit(first, 1)
    state = fit(brain()).state
    assert (state["near"].device.type, state["far"].device.type) == ("cuda", "cpu")


class Annealed(nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
        self.calls, self._hidden_calls, self.phase = 0, 0, "early"

    def forward(self, x):
        self.calls += self.training
        self._hidden_calls += 1
        self.phase = "late" if self.calls == 2 else self.phase
        return super().forward(x) / (self.calls + self._hidden_calls + len(self.phase))


class Counting(Small):
    shadowed = 0

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.count, self.best, self.warm = 0, None, False

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.count += 1
        self.shadowed += 2
        self.best = min(self.best or math.inf, loss.item())
        self.warm |= self.count == 2

    def on_stage_start(self, stage, epoch=None):
        self.means = {"error": Mean()}


@pytest.mark.parametrize("step", [3, 5, 7])
def test_counters_on_the_brain_and_in_modules_resume(tmp_path, step):
    def brain(folder):
        return make(folder, Counting, modules=layers() | {"out": Annealed()}, ckpt_interval_steps=1)

    unbroken = fit(brain(tmp_path / "unbroken"))
    crash(brain(tmp_path), step)
    resumed = fit(brain(tmp_path))
    assert (resumed.count, resumed.shadowed, resumed.warm) == (8, 16, True)
    assert (resumed.best, weights(resumed)) == (unbroken.best, weights(unbroken))


def test_a_length_that_describes_a_cache_is_not_restored_without_it(tmp_path, caplog):
    class Cached(nn.Linear):
        def __init__(self):
            super().__init__(3, 1)
            self.length, self.table = 0, None

        def forward(self, x):
            if len(x) > self.length:
                self.length, self.table = len(x), torch.arange(len(x))[:, None]
            return super().forward(x) + self.table[: len(x)]

    for epochs in (1, 2):
        brain = fit(make(tmp_path, modules=layers() | {"out": Cached()}), epochs)
    assert brain.optimizer_step == 8
    assert "modules.out.length" in caplog.text


def test_a_change_that_no_checkpoint_holds_gets_one_warning(tmp_path, caplog):
    class Decaying(Small):
        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            self.hparams.weights["ctc"] *= 0.9
            self.hparams.helper.calls += 1

    hparams = {"weights": {"ctc": 1.0}, "helper": SimpleNamespace(calls=0), "steady": [1, 2]}
    fit(make(tmp_path, Decaying, hparams=hparams, keeping={"exclude": "rates"}))
    [warning] = [message for message in caplog.messages if "no checkpoint holds" in message]
    assert warning.startswith("hparams.helper, hparams.weights changed in training")


def test_a_plateau_watches_a_score_of_its_own_direction(tmp_path):
    plateau = partial(ReduceLROnPlateau, mode="max", patience=0)
    brain = make(tmp_path, scheduler=plateau, keeping={"min_keys": "error"})
    with pytest.raises(InputError, match=r"mode 'max'.*max_keys"):
        fit(brain)
    assert brain.rates == []
    # The accuracy is 1, 2 and 0, while the error and the loss fall.
    keeping, hparams = {"min_keys": "error", "max_keys": "accuracy"}, {"errors": [4, 3, 2, 1]}
    brain = fit(make(tmp_path, scheduler=plateau, keeping=keeping, hparams=hparams), 4)
    assert brain.rates[::4] == pytest.approx([0.1, 0.1, 0.1, 0.01])


def test_a_second_fit_keeps_what_the_first_has_changed(tmp_path):
    def fit_twice(brain):
        return fit(fit(brain, 1), 3)

    brain = make(tmp_path, Counting, ckpt_interval_steps=1)
    brain.crash_before = 10
    with pytest.raises(Crash):
        fit_twice(brain)
    assert fit_twice(make(tmp_path, Counting)).count == 12


def test_a_hook_that_goes_back_takes_the_average_along(tmp_path):
    class Backtracking(Small):
        def on_stage_start(self, stage, epoch=None):
            if (stage, epoch) == (Stage.VALID, 2):
                self.checkpointer.recover_if_possible(min_key="loss")

    fit(make(tmp_path, Backtracking, ema_decay=0.5))
    records = list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    assert records[1]["loss"] == records[3]["loss"]


def test_what_a_hook_sets_in_place_of_a_plain_value_survives_a_resume(tmp_path, caplog):
    Phase = IntEnum("Phase", "EARLY LATE")

    class Lazy(Small):
        means, phase = None, 0

        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.mode = Phase.EARLY

        def on_stage_start(self, stage, epoch=None):
            self.means, self.mode, self.phase = {}, Phase.LATE, Phase.LATE

        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            self.means.setdefault("loss", Mean()).append(loss)

    crash(make(tmp_path, Lazy, ckpt_interval_steps=1), 3)
    assert fit(make(tmp_path, Lazy)).optimizer_step == 8
    assert "self.mode changed in training" in caplog.text
