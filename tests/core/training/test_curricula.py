import itertools
import random
from collections import Counter

import pytest
import torch

from motet.core import Stage
from motet.core.data import GroupWeights, SpeakerBatches
from motet.utils.errors import InputError, JobError
from tests.core.training.toys import weights
from tests.core.training.watched import Killed, fit


def rows(batches):
    return sorted(itertools.chain(*batches))


def total_steps(brain):
    return next(iter(brain.schedulers.values())).total_steps


@pytest.mark.parametrize("longest", [{1: 4, 2: 8, 3: None}, lambda epoch: 4 * epoch])
def test_limits_follow_the_epoch_in_training_alone(longest):
    brain, seen = fit({"max_seconds": longest, "min_seconds": {1: 0, 3: 3}})
    expected = [list(range(4)), list(range(8)), list(range(2, 12))]
    assert [rows(seen[Stage.TRAIN, epoch]) for epoch in (1, 2, 3)] == expected
    assert rows(seen[Stage.VALID, 1]) == list(range(12))
    assert total_steps(brain) == brain.optimizer_step == 2 + 4 + 5


def test_weights_follow_the_epoch_within_the_limits():
    shares = {"s0": {1: 1, 2: 0}, "s1": 0, "s2": {1: 0, 2: 1}}
    _, seen = fit({"weights": GroupWeights("speaker", shares), "max_seconds": 6}, epochs=2)
    assert Counter(rows(seen[Stage.TRAIN, 1])) == {0: 3, 3: 3}
    assert Counter(rows(seen[Stage.TRAIN, 2])) == {2: 3, 5: 3}


def test_a_plan_is_followed_and_accumulation_joins_its_batches():
    def plan(epoch):
        return ([row, 11] for row in range(epoch + 1))

    brain, seen = fit({"plan": plan}, epochs=2)
    assert seen[Stage.TRAIN, 2] == [[0, 11], [1, 11], [2, 11]]
    assert seen[Stage.VALID, 2] == [[row, row + 1] for row in range(0, 12, 2)]
    assert total_steps(brain) == brain.optimizer_step == 5
    brain, seen = fit({"plan": plan}, epochs=2, grad_accumulation_factor=2)
    assert total_steps(brain) == brain.optimizer_step == 3
    assert rows(seen[Stage.TRAIN, 2]) == [0, 1, 2, 11, 11, 11]


def test_epochs_beyond_the_step_limit_are_not_planned():
    brain, _ = fit({"plan": lambda epoch: [[0]] * (3 - epoch)}, epochs=50, optimizer_step_limit=3)
    assert total_steps(brain) == brain.optimizer_step == 3


@pytest.mark.parametrize(
    "loader",
    [
        {"max_seconds": {1: 4, 2: 9}, "weights": lambda dataset, epoch: dataset.durations**epoch},
        {"plan": SpeakerBatches(2, 2)},
        {"plan": lambda epoch: [random.sample(range(12), 3) for _ in range(epoch + 1)]},
    ],
)
def test_a_run_killed_within_an_epoch_resumes_to_the_bit(tmp_path, loader):
    with pytest.raises(Killed):
        fit(loader, folder=tmp_path, killed_at=4)
    (resumed, seen), (unbroken, _) = fit(loader, folder=tmp_path), fit(loader)
    assert (Stage.TRAIN, 1) not in seen
    assert torch.equal(weights(resumed.modules), weights(unbroken.modules))


@pytest.mark.parametrize("changed", [{}, {"max_seconds": {1: 4, 2: 10}}])
def test_a_plan_that_changed_under_a_half_done_epoch_stops_the_run(tmp_path, changed):
    with pytest.raises(Killed):
        fit({"max_seconds": {1: 4, 2: 8}}, folder=tmp_path, killed_at=4)
    with pytest.raises(JobError, match="plan of an epoch that is half done has changed"):
        fit(changed, folder=tmp_path)
    _, seen = fit(changed, folder=tmp_path, accept_changes=True)
    assert rows(seen[Stage.TRAIN, 2]) == list(range(10 if changed else 12))


def test_later_epochs_of_a_curriculum_may_be_edited(tmp_path):
    with pytest.raises(Killed):
        fit({"max_seconds": {1: 4, 2: 8}}, folder=tmp_path, killed_at=4)
    brain, _ = fit({"max_seconds": {1: 4, 2: 8, 3: 12}}, folder=tmp_path)
    assert total_steps(brain) == brain.optimizer_step == 2 + 4 + 6


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ({"max_seconds": {1: 4, 3: 0.5}}, "Epoch 3 is empty: no utterance lasts from 0 to 0.5 s"),
        ({"max_seconds": {1: 4, 2: 1}, "drop_last": True}, "Epoch 2 is smaller than one batch"),
        ({"max_seconds": {2: 4}}, "begin at epoch 1"),
        ({"max_seconds": [4, 8]}, "must be a number"),
        ({"max_seconds": lambda e: e}, "takes any of: epoch. It takes: e"),
        ({"weights": [1] * 12}, "weights must be a function"),
        ({"weights": lambda: [1, 2]}, "one number for each of the 12 rows"),
        ({"weights": lambda epoch: [2 - epoch] * 12}, "Epoch 2 is empty"),
        ({"weights": lambda: [float("nan")] * 12}, "NaN weight in epoch 1"),
        ({"weights": GroupWeights("speaker", {"s0": 1})}, "shares lacks the speaker 's1'"),
        ({"plan": lambda epoch: [[0], [4 * epoch]]}, "Batch 2 .* epoch 3 has row 12"),
        ({"plan": lambda: [[-1]]}, "has row -1"),
        ({"plan": lambda: None}, "no batches for epoch 1"),
        ({"plan": lambda: [[0], []]}, r"Batch 2 .* is \[\]"),
        ({"plan": lambda: range(12)}, "A batch is a list"),
        ({"plan": SpeakerBatches}, "write !new:"),
        ({"plan": SpeakerBatches(4, 2)}, "has only 3"),
        ({"plan": lambda: [[0]], "max_seconds": 3}, "decides the batches alone"),
        ({"plan": lambda calls=itertools.count(): [[next(calls)]]}, "epoch 1 twice"),  # noqa: B008
    ],
)
def test_a_bad_curriculum_or_plan_is_refused_before_the_first_step(loader, message):
    with pytest.raises(InputError, match=message):
        fit(loader, killed_at=0)
