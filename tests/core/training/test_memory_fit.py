"""`--micro_batch_seconds auto`."""

import pytest
import torch
from torch import nn

from motet.core import Brain, Checkpointer
from motet.core.data import DynamicItemDataset
from motet.core.metrics import Mean
from motet.utils.errors import InputError, JobError
from tests.core.training.toys import SGD, fitted

DURATIONS = [1 + number % 9 / 2 for number in range(90)]


class Hungry(Brain):
    """A pass of more than `room` padded seconds asks for more memory than any machine has."""

    room, passes = 30, []

    def on_stage_start(self, stage, epoch=None):
        self.sizes = Mean()

    def fit_batch(self, batch):
        self.state["passes"] = self.state.get("passes", 0) + 1
        self.seen = getattr(self, "seen", 0) + len(batch)
        self.sizes.append(len(batch))
        self.modules.net[0].requires_grad_(self.optimizer_step > 0)
        room = self.room * (1 if self.optimizer_step else 10)  # Frozen, it needs less.
        outputs = self.modules.net(batch.x.data.flatten(0, 1))
        torch.empty(2**60 * (len(outputs) / 2 > room), dtype=torch.uint8)
        self.passes.append(len(outputs) / 2)
        self.update(outputs.sin().mean())

    def on_stage_end(self, stage, stage_loss, epoch=None):
        self.state["size"] = self.sizes.summarize()


def train(folder, room, epochs=1, **options):
    data = DynamicItemDataset({str(n): {"duration": each} for n, each in enumerate(DURATIONS)})
    data.add_dynamic_item(lambda seconds: torch.randn(int(2 * seconds), 3), "duration", "x")
    torch.manual_seed(0)
    Hungry.room, Hungry.passes = room, []
    modules = {"net": nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())}
    brain = Hungry(modules, SGD, None, options, Checkpointer(folder))
    brain.fit(epochs, data, train_loader_kwargs={"batch_seconds": 100})
    return brain


def outcome(brain):
    weights = {name: value.tolist() for name, value in brain.modules.state_dict().items()}
    return weights, brain.state, brain.seen, brain.optimizer_step


def test_it_trains_as_if_its_choice_had_been_given(tmp_path):
    with pytest.raises(JobError, match=r"Out of memory.* auto"):
        train(tmp_path / "whole", 30)
    found = train(tmp_path / "auto", 30, micro_batch_seconds="auto")
    choice = found._trainer.progress.micro_batch_seconds
    assert 30 / 2.5 < choice < 30
    assert outcome(found) == outcome(train(tmp_path / "given", 30, micro_batch_seconds=choice))


def test_with_room_for_all_nothing_is_cut(tmp_path, caplog):
    found = train(tmp_path / "auto", 1000, micro_batch_seconds="auto")
    assert outcome(found) == outcome(train(tmp_path / "whole", 1000))


def test_a_resume_keeps_the_choice_though_it_has_more_room(tmp_path):
    unbroken = train(tmp_path / "unbroken", 30, 2, micro_batch_seconds="auto")
    train(tmp_path / "broken", 30, 1, micro_batch_seconds="auto")
    resumed = train(tmp_path / "broken", 1000, 2, micro_batch_seconds="auto")
    assert max(resumed.passes) <= 30
    assert outcome(resumed) == outcome(unbroken)


def test_if_not_even_one_utterance_fits_the_step_says_so(tmp_path):
    with pytest.raises(JobError, match="Out of memory on a batch of"):
        train(tmp_path, 0.09, micro_batch_seconds="auto")


def test_it_needs_durations():
    with pytest.raises(InputError, match="needs the utterances' durations"):
        fitted(micro_batch_seconds="auto")
