import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from rapidfuzz.distance import Levenshtein

from motet.core import load_model
from motet.core.data import read_audio, read_manifest
from motet.templates import demo
from tests.harness import Cluster
from tests.recipes import tiny
from tests.sources import ROOT


def write_recordings(folder):
    rows = read_manifest(demo.FOLDER / "train.csv").to_pylist()[:30]
    for number, row in enumerate(rows):
        stem = folder / "recordings" / ("anna", "ben")[number % 2] / f"{number // 2:03}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(stem.with_suffix(".wav"), read_audio(row["wav"], 22050).numpy(), 22050)
        stem.with_suffix(".txt").write_text(row["text"])
    return rows


def run_in_shell(commands, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_tutorials_commands_lead_to_a_model_that_transcribes(tmp_path):
    rows = write_recordings(tmp_path)
    page = (ROOT / "docs/tutorial.md").read_text()
    [program] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "use.py").write_text(program)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)) + "python use.py"
    done = run_in_shell(commands, tmp_path)

    test = json.loads((tmp_path / "results/first/metrics.jsonl").read_text().splitlines()[-1])
    assert f"{test['WER']:.2f}" in done.stdout.rpartition("Exported")[2]
    assert (tmp_path / "report.html").exists()
    assert done.stdout.splitlines()[-1] == rows[2]["text"]


@pytest.mark.long
def test_the_tutorials_tuned_model_runs_where_motet_and_torch_are_not_installed(tmp_path):
    """A tiny model stands in for the download, and links to the packages for installing them."""
    write_recordings(tmp_path)
    tiny.make_wav2vec2(tmp_path / "tiny", num_hidden_layers=1, initializer_range=0.5)
    page = (ROOT / "docs/tutorial.md").read_text()
    tune, export, elsewhere = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    tune = re.sub(r"--source \S+", "--source tiny --epochs 1", tune)
    create, _, use = elsewhere.splitlines()
    run_in_shell(f"motet prepare recordings data\n{tune}{export}{create} --without-pip", tmp_path)
    [packages] = tmp_path.glob("elsewhere/lib/*/site-packages")
    for pattern in ("numpy*", "onnxruntime", "*soundfile*", "*cffi*", "soxr", "typing_extensions*"):
        for path in Path(soundfile.__file__).parent.glob(pattern):
            (packages / path.name).symlink_to(path)
    heard = run_in_shell(f"unset PYTHONPATH; {use}", tmp_path).stdout
    own = load_model(tmp_path / "results/tuned").transcribe(tmp_path / use.split()[-1])
    assert Levenshtein.normalized_distance(heard.strip(), own) < 0.4 and own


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
