"""`format_1/` is a run that was cut off in its second epoch. Every release must resume it.

Never write it again: a new format gets a new folder beside it.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch

from motet.core import WarmupCosine
from motet.utils.errors import MotetError
from tests.core.checkpoint.small import layers, make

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


@pytest.mark.parametrize("change", [{"format": 2}, {"layout": "sharded"}])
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
