import json
import os
import re
import subprocess
import sys
from pathlib import Path

import soundfile

from motet.core.data import read_audio, read_manifest
from motet.templates import demo
from tests.harness import Cluster
from tests.sources import ROOT


def test_the_tutorials_commands_lead_to_a_model_that_transcribes(tmp_path):
    rows = read_manifest(demo.FOLDER / "train.csv").to_pylist()[:30]
    for number, row in enumerate(rows):
        stem = tmp_path / "recordings" / ("anna", "ben")[number % 2] / f"{number // 2:03}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(stem.with_suffix(".wav"), read_audio(row["wav"], 22050).numpy(), 22050)
        stem.with_suffix(".txt").write_text(row["text"])

    page = (ROOT / "docs/tutorial.md").read_text()
    [program] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "use.py").write_text(program)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)) + "python use.py"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    test = json.loads((tmp_path / "results/first/metrics.jsonl").read_text().splitlines()[-1])
    assert f"{test['WER']:.2f}" in done.stdout.rpartition("Exported")[2]
    assert (tmp_path / "report.html").exists()
    assert done.stdout.splitlines()[-1] == rows[2]["text"]


def test_the_training_pages_brain_trains_and_keeps_its_record_when_refused(tmp_path):
    page = (ROOT / "docs/training.md").read_text()
    for name, kind in ("own.py", "python"), ("own.yaml", "yaml"):
        (tmp_path / name).write_text(re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1])
    data = demo.FOLDER / "valid.csv"
    command = [tmp_path / "own.py", tmp_path / "own.yaml", "--epochs", 1]
    command += ["--train_data", data, "--valid_data", data]
    with Cluster(tmp_path, [1], mounts=False) as cluster:
        cluster.run(*command, launcher=None).succeeded()
        run = cluster.disk() / "results/own"
        assert "accuracy" in json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
        refused = cluster.run(*command, "--opt_class.lr", 0.5, launcher=None)
        assert "no training is left" in refused.stopped()
        assert "0.5" not in (run / "hyperparams.yaml").read_text()
        cluster.run(*command, "--opt_class.lr", 0.5, "--epochs", 2, launcher=None).succeeded()
        assert "0.5" in (run / "hyperparams.yaml").read_text()
