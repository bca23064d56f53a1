from functools import partial

import pytest
import torch

from motet.core import Stage
from motet.utils.errors import InputError, JobError
from tests.core.training.toys import SGD, Regression, fitted, network, points, predict, weights

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def by_hand(steps, max_norm=None):
    modules, data = torch.nn.ModuleDict(network()), points()
    x, y = (torch.stack([point[key] for point in data]) for key in "xy")
    optimizer = SGD(modules.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        (predict(modules, x) - y).square().mean().backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(modules.parameters(), max_norm)
        optimizer.step()
    return weights(modules)


@pytest.mark.parametrize("max_norm", [0, 0.1])
@pytest.mark.parametrize(
    "cutting",
    [
        {"batch_size": 12},
        {"batch_size": 12, "micro_batch_size": 5},
        {"batch_size": 4, "grad_accumulation_factor": 3},
    ],
)
def test_the_update_is_that_of_a_plain_loop_however_the_batch_is_cut(cutting, max_norm):
    brain = fitted(epochs=3, max_grad_norm=max_norm, device="cpu", **cutting)
    assert brain.optimizer_step == 3
    torch.testing.assert_close(weights(brain.modules), by_hand(3, max_norm))


def test_clipping_covers_every_optimizer_and_group():
    brain = fitted(
        batch_size=12, opt_class={"first": SGD, "rest": SGD}, max_grad_norm=0.1, device="cpu"
    )
    torch.testing.assert_close(weights(brain.modules), by_hand(1, 0.1))


def test_a_negative_clipping_norm_is_refused():
    with pytest.raises(InputError, match="max_grad_norm"):
        fitted(max_grad_norm=-1)


def test_loss_weight_makes_a_mean_over_other_things_add_up():
    class PositiveOnly(Regression):
        def compute_objectives(self, predictions, batch, stage):
            return (predictions - batch.y)[batch.y > 1].square().mean()

        def loss_weight(self, batch):
            return (batch.y > 1).sum()

    # A GPU would multiply only the larger batch in TF32.
    whole, single = (
        fitted(PositiveOnly, 2, 12, micro_batch_size=size, device="cpu") for size in (12, 1)
    )
    torch.testing.assert_close(weights(single.modules), weights(whole.modules))


def test_an_update_touches_only_its_own_optimizer():
    class Opposed(Regression):
        def fit_batch(self, batch):
            for name, sign in ("first", 1), ("second", 0):
                predictions = self.compute_forward(batch, Stage.TRAIN)
                self.update(sign * self.compute_objectives(predictions, batch, Stage.TRAIN), name)

    brain = fitted(
        Opposed, opt_class={"first": SGD, "second": SGD}, micro_batch_size=3, device="cpu"
    )
    fresh = network()
    assert brain.optimizer_step == 3
    assert torch.equal(brain.modules.second.weight, fresh["second"].weight)
    assert not torch.equal(brain.modules.first.weight, fresh["first"].weight)


def test_a_step_around_update_is_refused_in_one_process_too():
    class Direct(Regression):
        def fit_batch(self, batch):
            self.compute_forward(batch, Stage.TRAIN).sum().backward()
            self.optimizer.step()

    with pytest.raises(InputError, match=r"self\.update\(loss, optimizer\)"):
        fitted(Direct)


def test_a_misspelt_optimizer_is_named():
    class Misspelt(Regression):
        def fit_batch(self, batch):
            self.update(self.compute_forward(batch, Stage.TRAIN).sum(), "secnd")

    with pytest.raises(InputError, match="Did you mean 'second'"):
        fitted(Misspelt, opt_class={"first": SGD, "second": SGD})


def test_a_loss_that_is_no_mean_is_refused():
    class Unreduced(Regression):
        def compute_objectives(self, predictions, batch, stage):
            return predictions - batch.y

    with pytest.raises(InputError, match=r"one number, a mean; got shape \[4\]"):
        fitted(Unreduced)


def test_a_nonfinite_step_is_skipped_and_its_utterances_are_named(caplog):
    class Poisoned(Regression):
        def compute_objectives(self, predictions, batch, stage):
            loss = super().compute_objectives(predictions, batch, stage)
            return loss * float("nan") if "p5" in batch.id else loss

    brain = fitted(Poisoned, batch_size=1)
    assert brain.optimizer_step == 11
    assert weights(brain.modules).isfinite().all()
    assert "Utterances: 5." in caplog.text
    with pytest.raises(JobError, match="3 in a row"):
        fitted(Poisoned, epochs=5, batch_size=12)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_half_precision_learns(device, precision, dtype):
    losses, dtypes = [], set()

    class Half(Regression):
        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            dtypes.add(outputs.dtype)

        def on_stage_end(self, stage, stage_loss, epoch=None):
            losses.append(stage_loss)

    # fp16 begins with overflows, and a patience of 1 shows that they don't count.
    fitted(Half, epochs=12, precision=precision, device=device, nonfinite_patience=1)
    assert dtypes == {dtype}
    assert losses[-1] < losses[0] / 4


def test_adam_is_fused_unless_the_user_chooses():
    assert fitted(opt_class=torch.optim.AdamW, device="cpu").optimizer.defaults["fused"]
    chosen = partial(torch.optim.AdamW, foreach=True)
    assert not fitted(opt_class=chosen).optimizer.defaults["fused"]


def test_running_out_of_memory_names_the_batch_and_the_flag():
    class Greedy(Regression):
        def compute_forward(self, batch, stage):
            return torch.empty(2**60, dtype=torch.uint8, device=self.device)

    with pytest.raises(JobError, match=r"batch of 4 utterances \(\d.*--micro_batch_seconds"):
        fitted(Greedy)


@pytest.mark.parametrize("good_steps", [0, 1999])
def test_a_step_has_one_loss_scale_for_all_its_updates(good_steps):
    class InTurn(Regression):
        def fit_batch(self, batch):
            for name in ("first", "second"):
                # The second's gradient doesn't depend on the first's step.
                output = self.modules[name](torch.ones(self.modules[name].in_features))
                self.update(output.float().square().mean(), name)

    def trained(precision):
        options = {"precision": precision, "micro_batch_size": 3, "device": "cpu"}
        brain = InTurn(network(), {"first": SGD, "second": SGD}, {}, options)
        brain._trainer.updater.loss_scale.load_state_dict({"scale": 8.0, "good_steps": good_steps})
        brain.fit(1, points(), train_loader_kwargs={"batch_size": 12})
        return weights(brain.modules)

    torch.testing.assert_close(trained("fp16"), trained("fp32"), rtol=0, atol=1e-3)
