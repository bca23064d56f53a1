"""Promise 24: weights go with the front end and the labels that they were trained with."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest

from motet.core.cli import main
from motet.core.data import write_manifest
from motet.core.inference import load_model
from tests.core.tasks.voices import ROOT, SMALL_ECAPA, hum, write_corpus
from tests.harness import Cluster

long = partial(pytest.param, marks=pytest.mark.long)
PITCHES = {"low": 170, "high": 850}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A finished classifier, and its corpus with `low` renamed so that the labels swap places."""
    folder = tmp_path_factory.mktemp("finished")
    rows = write_corpus(folder / "all.csv", [150, 200, 800, 900], 6, 16000)
    renamed = [row | {"label": row["label"].replace("low", "deep")} for row in rows]
    write_manifest(folder / "renamed.csv", renamed)
    write_manifest(folder / "few.csv", rows[:3])
    with Cluster(folder / "job", [1], mounts=False) as cluster:
        start(cluster, folder).succeeded()
        return folder, cluster.disk() / "run"


def start(cluster, corpus, *flags, data="all.csv"):
    common = [*SMALL_ECAPA, "--epochs", 8, "--loader.batch_size", 8, "--device", "cpu"]
    common += ["--output_folder", "run", "--train_data", corpus / data, "--augment", "null"]
    return cluster.run(ROOT / "templates/classification/train.py", *common, *flags, launcher=None)


@pytest.fixture
def again(finished, tmp_path, monkeypatch):
    """Starts a copy of the finished run with more flags."""
    with Cluster(tmp_path, [1], mounts=False) as cluster:
        monkeypatch.chdir(cluster.disk())
        shutil.copytree(finished[1], "run")
        yield lambda *flags, **options: start(cluster, finished[0], *flags, **options)


def state_of(run="run"):
    logs = ("log.txt", "metrics.jsonl", "timings.jsonl")
    files = (path for path in Path(run).rglob("[!.]*") if path.is_file() and path.name not in logs)
    return {path: path.read_bytes() for path in files}


def labels_by(model):
    return load_model(model, device="cpu").classify([hum(f, 0.7, 16000) for f in PITCHES.values()])


@pytest.mark.parametrize(
    "flags",
    [
        ["--test_only", "--sample_rate", 8000],
        long(["--test_only", "--encoder.dilations", "[1, 1, 1]"]),
        long(["--epochs", 9, "--modules.features.hop_length", 20]),
        long(["--accept_changes", "--modules.features.normalize", "false"]),
        long(
            ["--test_only", "--init_from", "run", "--output_folder", "new", "--sample_rate", 8000]
        ),
    ],
    ids=lambda flags: " ".join(map(str, flags)),
)
def test_another_front_end_stops_and_changes_nothing(again, flags):
    before = state_of()
    assert f"{flags[-2][2:]} was" in again(*flags).stopped()
    assert {**state_of(), Path("run/status.json"): b""} == {**before, Path("run/status.json"): b""}
    assert json.loads(Path("run/status.json").read_text())["state"] == "finished"


@pytest.mark.long
def test_settings_of_training_alone_are_no_change_of_the_model(again):
    flags = ["--encoder.dropout", 0.3, "--modules.masks.freq_width", 2, "--epochs", 9]
    again(*flags, "--augment", "!new:motet.core.nn.Gain").succeeded()
    assert main(["export", "run", "-o", "exported"]) == 0


@pytest.mark.parametrize("flags", [["--test_only"], long([])])
def test_a_second_test_writes_beside_the_first(again, finished, flags):
    before = state_of()
    again(*flags, "--test_data", finished[0] / "few.csv").succeeded()
    assert before.items() <= state_of().items()
    assert len(Path("run/tests/1/predictions_test.jsonl").read_text().splitlines()) == 3


def test_a_preempted_run_stays_so_when_it_is_tested(again):
    assert again("--epochs", 9, "--max_minutes", 0).codes == [75]
    before = state_of()
    again("--test_only").succeeded()
    assert before.items() <= state_of().items()
    assert json.loads(Path("run/status.json").read_text())["state"] == "preempted"


def test_after_a_renamed_label_each_checkpoint_is_exported_with_its_own(again):
    for flags in ["--accept_changes"], ["--accept_changes", "--test_only"]:
        assert "labels has changed" in again(*flags, data="renamed.csv").stopped()
    old = max(Path("run/checkpoints").glob("ckpt-*"))
    shutil.copytree(old, "old")
    again("--accept_changes", "--epochs", 12, data="renamed.csv").succeeded()
    assert main(["export", "run", "-o", "best"]) == 0
    assert main(["export", "run", "-o", "earlier", "--checkpoint", "old"]) == 0
    assert labels_by("run") == labels_by("best") == ["deep", "high"]
    assert labels_by("earlier") == ["low", "high"]
    assert json.loads(Path("run/status.json").read_text())["best"]["epoch"] > 8
    assert any(Path("run/checkpoints").glob("ckpt-0001-*")), "The former best is kept."


@pytest.mark.parametrize("source", [long("run"), "run/model"])
def test_init_from_keeps_the_rows_of_the_labels_that_both_have(again, source):
    flags = ["--init_from", source, "--output_folder", "new", "--epochs", 1, "--lr", 0]
    again(*flags, data="renamed.csv").succeeded()
    old, new = (load_model(run, device="cpu") for run in ("run", "new"))
    assert (old.labels, new.labels) == (["high", "low"], ["deep", "high"])
    trained, (deep, high) = old.modules.output.weight.tolist(), new.modules.output.weight.tolist()
    assert high == trained[0] and deep not in trained
