"""The port in docs/speechbrain.md: the edits that its first start lists make it train correctly."""

import json
import random
import re
import runpy
import subprocess
import sys

import pytest
import torch
from hyperpyyaml import load_hyperpyyaml

from motet.core.config import load_recipe
from tests.core.porting.example import DEMO, ORIGINAL, PAGE, write_port

sb = pytest.importorskip("speechbrain")
pytestmark = pytest.mark.long


def start(folder, *flags, data=DEMO):
    command = [sys.executable, "train.py", "train.yaml", "--data_folder", data, *flags]
    return subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)


def losses(folder, *flags, output="run", data=DEMO):
    result = start(folder, "--output_folder", output, *flags, data=data)
    assert result.returncode == 0, result.stderr
    assert "needs th" not in result.stdout + result.stderr
    records = map(json.loads, (folder / output / "metrics.jsonl").read_text().splitlines())
    return {(record["stage"], record.get("epoch")): record["loss"] for record in records}


@pytest.fixture
def few(tmp_path):
    """A corpus of 25 utterances, whose last batch leaves a second rank without any."""
    (folder := tmp_path / "few").mkdir()
    (folder / "audio").symlink_to(DEMO / "audio")
    for name in ("train.csv", "valid.csv", "test.csv"):
        (folder / name).write_text("\n".join((DEMO / name).read_text().splitlines()[:26]))
    return folder


def test_the_first_start_lists_the_edits_of_the_page(tmp_path):
    write_port(tmp_path, is_finished=False)
    result = start(tmp_path)
    [shown] = re.findall(r"^To run under Motet.*?(?=```)", PAGE, re.DOTALL | re.MULTILINE)
    assert result.returncode == 1
    assert [line for line in shown.splitlines() if line.rstrip(".") not in result.stderr] == []
    assert not (tmp_path / "results").exists()


def test_loss_and_gradients_equal_speechbrains(tmp_path):
    write_port(tmp_path)
    settings = {"data_folder": str(DEMO), "output_folder": str(tmp_path / "run")}
    ours = load_recipe(tmp_path / "train.yaml", settings).build()
    theirs = load_hyperpyyaml((ORIGINAL / "train.yaml").read_text(), settings)
    results = []

    def train_one_batch(folder, hparams, run_opts):
        script = runpy.run_path(str(folder / "train.py"))

        class Seeded(script["Digits"]):
            def compute_forward(self, batch, stage):
                random.seed(0)
                torch.manual_seed(0)
                return super().compute_forward(batch, stage)

            def compute_objectives(self, predictions, batch, stage):
                loss = super().compute_objectives(predictions, batch, stage)
                weights = list(self.modules.parameters())
                gradients = torch.autograd.grad(loss, weights, retain_graph=True)
                results.append((len(predictions[0]), loss.detach(), gradients))
                return loss

        data = script["read_dataset"](hparams, "train")
        brain = Seeded(hparams["modules"], hparams["opt_class"], hparams, run_opts)
        loader = {"batch_size": 1, "collate_fn": lambda _: collate([data[i] for i in range(5)])}
        brain.fit([1], data.filtered_sorted(select_n=1), train_loader_kwargs=loader)

    collate = sb.dataio.batch.PaddedBatch
    train_one_batch(ORIGINAL, theirs, {"device": "cpu"})
    train_one_batch(tmp_path, ours, {"device": "cpu"})
    assert [rows for rows, _, _ in results] == [10, 10]
    torch.testing.assert_close(results[1], results[0])


def test_it_learns(tmp_path):
    write_port(tmp_path)
    loss = losses(tmp_path, "--number_of_epochs", 6)
    assert loss["valid", 6] < 0.6 * loss["valid", 1]


def test_it_resumes_to_the_bit(tmp_path, few):
    write_port(tmp_path)
    unbroken = losses(tmp_path, "--number_of_epochs", 3, output="unbroken", data=few)
    losses(tmp_path, "--number_of_epochs", 1, data=few)
    resumed = losses(tmp_path, "--number_of_epochs", 3, data=few)
    assert unbroken.items() <= resumed.items()


def test_its_scores_cover_all_ranks(tmp_path, few):
    write_port(tmp_path)
    flags = "--number_of_epochs", 1, "--normalize.norm_type", "sentence"
    losses(tmp_path, *flags, "--nproc", 2, data=few)
    losses(tmp_path, *flags, "--test_only", data=few)
    _, on_two, on_one = (tmp_path / "run/train_log.txt").read_text().splitlines()
    assert on_two == on_one
