"""`format_1/` is a run that was cut off in its second epoch. Every release must resume it.

`format_1_by_steps/` was cut off within an epoch, in the second of two validation sets, with
averaged weights. Never write either again: a new format gets a new folder beside them.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch

from motet.core import WarmupCosine
from motet.utils.errors import MotetError
from tests.core.checkpoint.small import Small, layers, make

FIXTURE = Path(__file__).with_name("format_1")


@pytest.fixture
def run(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "run"))


def resume(run, seed=1):
    rows = [{"x": n / 8, "y": n / 4} for n in range(8)]
    brain = make(run, modules=layers(seed=seed), scheduler=WarmupCosine, ckpt_interval_steps=1)
    # In order, so that the result doesn't depend on how an epoch is shuffled.
    brain.fit(2, rows, rows, False, {"batch_size": 2, "shuffle": False}, {"batch_size": 2})
    return brain


def test_a_run_of_format_1_resumes(run):
    brain = resume(run)
    assert (len(brain.rates), brain.optimizer_step) == (2, 8)
    assert brain.state == {"mixed": {1: (float("inf"), b"\0", {2})}}
    expected = torch.tensor([[-0.396113, 0.398749, -0.2118]])
    torch.testing.assert_close(brain.modules.out.weight, expected)
    lines = (run / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines]
    assert losses == pytest.approx([0.277491, 0.217587, 0.188283, 0.205389], rel=1e-4)


def fit_by_steps(run, seed, kind=Small):
    rows, loader = [{"x": n / 8, "y": n / 4} for n in range(8)], {"batch_size": 2, "shuffle": False}
    options = {"valid_interval_steps": 3, "ema_decay": 0.5, "ckpt_interval_minutes": 1e-9}
    brain = make(run, kind, modules=layers(seed=seed), **options)
    brain.fit(2, rows, {"all": rows, "some": rows[:6]}, False, loader, loader)
    return brain


def test_a_run_by_steps_of_format_1_resumes(tmp_path):
    run = Path(shutil.copytree(FIXTURE.with_name("format_1_by_steps"), tmp_path / "run"))
    assert len(fit_by_steps(run, seed=1).rates) == 2
    fit_by_steps(tmp_path / "unbroken", seed=0)
    for name in ("metrics.jsonl", "steps.jsonl"):
        texts = ((folder / name).read_text() for folder in (run, tmp_path / "unbroken"))
        resumed, unbroken = (list(map(json.loads, text.splitlines())) for text in texts)
        assert resumed == [pytest.approx(record, abs=1e-5) for record in unbroken]


@pytest.mark.parametrize("change", [{"format": 2}, {"layout": "striped"}])
def test_a_newer_format_is_refused_and_left_alone(run, change):
    path = max(run.glob("checkpoints/ckpt-*/checkpoint.json"))
    fields = {**json.loads(path.read_text()), **change}
    del fields["sha256"]
    fields["sha256"] = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    path.write_text(json.dumps(fields))
    before = sorted(run.glob("checkpoints/ckpt-*/*"))
    with pytest.raises(MotetError, match=r"written by a newer Motet.*Upgrade Motet"):
        resume(run)
    assert sorted(run.glob("checkpoints/ckpt-*/*")) == before
