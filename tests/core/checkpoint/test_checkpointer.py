"""A Checkpointer without a Brain."""

import math
from collections import Counter, deque

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from motet.core import Checkpointer, EpochCounter
from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError, JobError
from tests.core.checkpoint.small import fit, make


class Box:
    def __init__(self, value=None):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def saved(folder, *values, **keeping):
    checkpointer = Checkpointer(folder, {"box": (box := Box())}, **keeping)
    for box.value in values:
        checkpointer.save_checkpoint({"score": box.value})
    return checkpointer.list_checkpoints()


def recovered(folder, **keys):
    Checkpointer(folder, {"box": (box := Box())}).recover_if_possible(**keys)
    return box.value


def test_a_loop_of_ones_own_resumes(tmp_path):
    def train(folder, epochs):
        torch.manual_seed(0)
        model, counter = nn.Linear(2, 1), EpochCounter(epochs)
        optimizer = torch.optim.Adam(model.parameters())
        objects = {"model": model, "optimizer": optimizer, "counter": counter}
        checkpointer = Checkpointer(folder, objects)
        checkpointer.recover_if_possible()
        for epoch in counter:
            optimizer.zero_grad()
            model(torch.ones(2) * epoch).square().backward()
            optimizer.step()
            checkpointer.save_checkpoint()
        return model.weight.tolist()

    train(tmp_path / "run", 2)
    assert train(tmp_path / "run", 5) == train(tmp_path / "unbroken", 5)


def test_it_keeps_and_finds_the_best(tmp_path):
    assert recovered(tmp_path) is None
    kept = saved(tmp_path, 5, 1, 9, math.nan, 4, 3, min_keys="score", max_keys="score")
    assert [checkpoint.meta["score"] for checkpoint in kept] == [1, 9, 4, 3]
    found = [
        recovered(tmp_path, **keys) for keys in ({}, {"min_key": "score"}, {"max_key": "score"})
    ]
    assert found == [3, 1, 9]


def test_a_named_checkpoint_stays(tmp_path):
    named = Checkpointer(tmp_path).save_checkpoint(name="mine")
    assert saved(tmp_path, 1, 2, 3)[0] == named


VALUES = [
    {1: "integer keys", (2, 3): None, "$tensor": "no tag"},
    [math.inf, -math.inf, math.nan, 0.1, 2**70, 1 + 2j, b"\xff", "ünï\ud800"],
    (Counter({3: 1}), deque([1], maxlen=4), {1, 2}, torch.Size([2]), torch.float16),
    [np.float32(0.1), np.arange(6).reshape(2, 3).T, np.array(True), np.zeros((0, 2))],
    [torch.arange(6).view(2, 3).T, torch.tensor(1.5).bfloat16(), torch.ones(1).expand(3)],
    [torch.tensor([1j]), torch.tensor([True]), torch.empty(0), torch.arange(9)[2::3]],
]


@pytest.mark.parametrize("value", VALUES)
def test_values_come_back_with_their_types(tmp_path, value):
    Checkpointer(tmp_path, {"box": Box(value)}).save_checkpoint()
    assert repr(recovered(tmp_path)) == repr(value)


def test_tied_weights_are_stored_once_in_a_file_that_safetensors_reads(tmp_path):
    model = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 5, bias=False))
    model[1].weight = model[0].weight
    path = Checkpointer(tmp_path, {"model": model}).save_checkpoint().path
    tensors = load_file(path / "tensors.safetensors")
    assert {key: t.tolist() for key, t in tensors.items()} == {
        "model/0.weight": model[0].weight.tolist()
    }


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["checkpoint.json", "state.json", "tensors.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda path: path.write_bytes(b""), lambda path: path.unlink()],
    ids=["flipped", "emptied", "deleted"],
)
def test_a_damaged_checkpoint_is_passed_over_and_not_deleted(tmp_path, caplog, name, damage):
    _, newest = saved(tmp_path, 1, 2)
    damage(newest.path / name)
    checkpointer = Checkpointer(tmp_path, {"box": (box := Box())})
    checkpointer.recover_if_possible()
    assert box.value == 1
    assert f"{newest.path} is damaged: {name}" in caplog.text
    checkpointer.save_checkpoint()
    assert len(list(tmp_path.glob(f"damaged-{newest.path.name}-*"))) == 1


def test_none_whole_is_an_error(tmp_path):
    for checkpoint in saved(tmp_path, 1, 2):
        flip_a_bit(checkpoint.path / "state.json")
    with pytest.raises(JobError, match="is whole, and nothing was deleted"):
        recovered(tmp_path)


def test_misuse_is_named(tmp_path):
    saved(tmp_path / "checkpoints", 1)
    with pytest.raises(InputError, match="'steps' is a int, which can't be checkpointed"):
        Checkpointer(tmp_path, {"steps": 3})
    with pytest.raises(InputError, match="keep_best must be a whole number above 0"):
        Checkpointer(tmp_path, keep_best=0)
    with pytest.raises(InputError, match="holds no 'other'"):
        Checkpointer(tmp_path / "checkpoints", {"other": Box()}).recover_if_possible()
    with pytest.raises(InputError, match="save_checkpoint can't be called inside run_on_main"):
        run_on_main(Checkpointer(tmp_path).save_checkpoint)
    with pytest.raises(InputError, match="were saved outside fit"):
        fit(make(tmp_path))
