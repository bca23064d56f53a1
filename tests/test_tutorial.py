import json
import os
import random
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
from tests.core.inference import tones
from tests.harness import Cluster
from tests.recipes import tiny
from tests.sources import ROOT


def write_talks(folder):
    """Talks in a language of tones, and a model that knows it."""
    rng, texts = random.Random(0), {}
    for name in "anna/monday", "anna/friday", "ben/monday", "cleo/monday":
        lines = [" ".join(rng.choices(list(tones.PITCH), k=5)) for _ in range(10)]
        pauses = [0.1 + (number % 5 == 0) for number in range(50)]
        (stem := folder / "talks" / name).parent.mkdir(parents=True, exist_ok=True)
        texts[name] = " ".join(lines)
        soundfile.write(stem.with_suffix(".wav"), tones.say(texts[name], 22050, pauses)[0], 22050)
        stem.with_suffix(".txt").write_text("\n".join(lines))
    (folder / "scratch").mkdir()
    tones.export_tones(folder / "scratch", folder / "tones")
    return texts


def blocks(kind):
    """The tutorial's code, in which the model of tones stands in for the one that aligns."""
    page = re.sub(r"--model \S+", "--model tones", (ROOT / "docs/tutorial.md").read_text())
    return re.findall(f"```{kind}\n(.*?)```", page, re.DOTALL)


def run_in_shell(commands, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.long
def test_the_tutorials_commands_lead_to_a_model_that_transcribes(tmp_path):
    texts = write_talks(tmp_path)
    [program] = blocks("python")
    (tmp_path / "use.py").write_text(program)
    done = run_in_shell("".join(blocks("sh")) + "python use.py", tmp_path)

    assert len(read_manifest(tmp_path / "utterances.csv")) == 40
    test = json.loads((tmp_path / "results/first/metrics.jsonl").read_text().splitlines()[-1])
    assert f"{test['WER']:.2f}" in done.stdout.rpartition("Exported")[2]
    assert (tmp_path / "report.html").exists()
    assert done.stdout.splitlines()[-1] == texts["anna/monday"]


@pytest.mark.long
def test_the_tutorials_tuned_model_runs_where_motet_and_torch_are_not_installed(tmp_path):
    """A tiny model stands in for the download, and links to the packages for installing them."""
    write_talks(tmp_path)
    tiny.make_wav2vec2(tmp_path / "tiny", num_hidden_layers=1, initializer_range=0.5)
    segment, _, prepare, *_ = blocks("sh")
    tune, export, elsewhere = blocks("bash")
    tune = re.sub(r"--source \S+", "--source tiny --epochs 1", tune)
    create, _, use = elsewhere.splitlines()
    speech = read_manifest(demo.FOLDER / "test.csv")["wav"][0].as_py()
    soundfile.write(tmp_path / use.split()[-1], read_audio(speech, 22050).numpy(), 22050)
    run_in_shell(f"{segment}{prepare}{tune}{export}{create} --without-pip", tmp_path)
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
