"""From a real run to its model, with the run deleted."""

import json
import random
import shutil
import subprocess
import sys

import pytest
import soundfile

from motet.core.cli import main
from motet.core.data import write_manifest
from motet.core.inference import load_model
from tests.core.inference.tones import PITCH, say

RECIPE = """
sample_rate: 16000
epochs: 6
loader: {batch_size: 4, num_workers: 0}
train_data: train.csv
valid_data: test.csv
test_data: test.csv
tokenizer: {model_type: word}
modules:
    features: !new:motet.core.nn.Fbank {n_mels: 16}
    mask: !new:motet.core.nn.SpecAugment {freq_masks: 0}
    encoder: !new:motet.core.nn.ConvEncoder {input_size: 16, d_model: 16, num_layers: 1}
    output: !new:motet.core.nn.Output [16]
opt_class: !name:torch.optim.AdamW {lr: 0.01}
output_folder: run
checkpointer: !new:motet.core.Checkpointer {checkpoints_dir: run/checkpoints, min_keys: [WER]}
"""
SCRIPT = """
from motet.core import start_experiment
from motet.core.tasks import CTCBrain
CTCBrain.run(*start_experiment())
"""


def train(*flags):
    command = [sys.executable, "-c", SCRIPT, "ctc.yaml", "--device", "cpu", *flags]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw, rows = random.Random(0), []
    for index in range(32):
        text = " ".join(draw.choices(list(PITCH), k=30 if index == 31 else draw.randint(1, 4)))
        soundfile.write(f"{index}.wav", say(text, 22050)[0], 22050)
        rows.append({"id": f"u{index}", "wav": str(tmp_path / f"{index}.wav"), "text": text})
    write_manifest("train.csv", rows[:20])
    write_manifest("test.csv", rows[20:])
    (tmp_path / "ctc.yaml").write_text(RECIPE)
    done = train()
    assert done.returncode == 0, done.stderr
    return tmp_path / "run"


@pytest.mark.long
def test_a_moved_model_scores_what_training_printed(run, capsys):
    printed = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["WER"]
    predictions = map(json.loads, (run / "predictions_test.jsonl").read_text().splitlines())
    heard = {row["id"]: row["hypothesis"] for row in predictions}
    assert any(heard.values())
    assert main(["export", "run"]) == main(["export", "run", "-o", "from_checkpoint"]) == 0
    (run / "model").rename("moved")
    shutil.rmtree(run)
    assert load_model("moved").scores["test"]["WER"] == printed
    assert load_model("moved").chunk_seconds == 11
    for model in ("moved", "from_checkpoint"):
        assert main(["transcribe", model, "test.csv", "--device", "cpu", "-o", "heard.txt"]) == 0
        lines = (run.parent / "heard.txt").read_text().splitlines()
        assert dict(line.partition(" ")[::2] for line in lines) == heard
    capsys.readouterr()
    main(["score", "test.csv", "heard.txt", "--json"])
    assert json.loads(capsys.readouterr().out)["WER"] == pytest.approx(printed)


@pytest.mark.long
def test_a_start_that_is_refused_leaves_the_draft(run):
    before = {path.name: path.read_bytes() for path in (run / "model_draft").iterdir()}
    assert train("--tokenizer.model_type", "char", "--epochs", "7").returncode != 0
    assert {path.name: path.read_bytes() for path in (run / "model_draft").iterdir()} == before


@pytest.mark.long
def test_a_test_with_another_tokenizer_stops_and_leaves_the_runs_own(run):
    before = (run / "tokenizer/tokenizer.model").read_bytes()
    done = train("--tokenizer.model_type", "char", "--test_only", "--accept_changes")
    assert done.returncode == 1 and "tokenizer has changed" in done.stderr
    assert (run / "tokenizer/tokenizer.model").read_bytes() == before


@pytest.mark.long
def test_an_export_has_the_decoder_of_the_last_start_that_trained(run):
    pytest.importorskip("flashlight")
    (run.parent / "ctc.yaml").write_text(RECIPE + "decoder: {order: 2}\n")
    assert train("--epochs", "7", "--max_minutes", "0").returncode == 75
    assert main(["export", "run"]) == 0
    assert "decoder" in load_model("run").assets
