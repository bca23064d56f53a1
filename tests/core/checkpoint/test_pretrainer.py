from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from motet.core import Checkpointer, Pretrainer
from motet.utils.errors import InputError
from tests.core.checkpoint.small import fit, layers, make


def test_it_says_what_it_loaded_reshaped_skipped_and_left_unused(tmp_path, caplog):
    caplog.set_level("INFO")
    source = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Linear(2, 3), "old": nn.PReLU()})
    target = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Linear(2, 4), "new": nn.PReLU()})
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    fresh = target.b.weight.clone()
    Pretrainer({"model": target}, tmp_path / "weights.safetensors").load_collected()
    assert target.a.weight.equal(source.a.weight) and target.b.weight.equal(fresh)
    assert caplog.messages[-1].endswith(
        "loaded 2 tensors; reshaped, so left as new: 2 (b.weight, b.bias); skipped, since the "
        "source lacks them: 1 (new.weight); unused in the source: 1 (old.weight)."
    )


def test_every_kind_of_source(tmp_path):
    brain = fit(make(tmp_path / "run"), 1)
    trained = brain.modules.hidden
    torch.save(trained.state_dict(), tmp_path / "hidden.ckpt")
    Checkpointer(tmp_path / "alone", {"hidden": trained}).save_checkpoint()
    checkpoint = brain.checkpointer.list_checkpoints()[0].path
    for source in ("run", "run/checkpoints", checkpoint, "alone", "hidden.ckpt"):
        module = layers(seed=1)["hidden"]
        transfers = Pretrainer({"hidden": module}, {"hidden": tmp_path / source}).load_collected()
        assert transfers["hidden"].loaded == ["weight", "bias"]
        assert module.weight.equal(trained.weight)


def test_it_fails_if_no_weight_fits(tmp_path):
    save_file(nn.BatchNorm1d(2).state_dict(), tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match=r"Nothing in .* fits norm"):
        Pretrainer({"norm": nn.BatchNorm1d(3)}, tmp_path).load_collected()


def test_it_fails_on_missing_damaged_and_pickled_sources(tmp_path):
    torch.save({"weight": Path("an object")}, tmp_path / "objects.pt")
    path = Checkpointer(tmp_path / "damaged", layers()).save_checkpoint().path
    (path / "state.json").write_text("{}")
    complaints = {"gone": "no weights at", "objects.pt": "weights alone", "damaged": "is whole"}
    for source, complaint in complaints.items():
        with pytest.raises(InputError, match=complaint):
            Pretrainer(layers(), tmp_path / source).load_collected()
