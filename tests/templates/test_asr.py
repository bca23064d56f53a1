import json
import subprocess
import sys

import pytest

from motet.core.cli import main
from motet.core.data import read_manifest
from motet.templates import demo
from motet.templates.asr.train import is_open_ended

OWN = demo.FOLDER / "valid.csv"


def train(folder, *flags):
    script = [sys.executable, "-m", "motet.templates.asr.train", "--output_folder", folder]
    done = subprocess.run([*script, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_the_demo_corpus_is_small_and_its_splits_share_no_voice():
    assert sum(path.stat().st_size for path in demo.FOLDER.rglob("*")) < 3e6
    splits = [read_manifest(demo.FOLDER / f"{name}.csv") for name in ("train", "valid", "test")]
    voices = [voice for split in splits for voice in split["speaker"].unique().to_pylist()]
    assert len(voices) == len(set(voices))
    listed = {wav for split in splits for wav in split["wav"].to_pylist()}
    assert len(listed) == len(list(demo.FOLDER.glob("audio/*")))


def test_the_demo_fills_in_only_the_splits_that_are_not_named():
    hparams = {"train_data": None, "valid_data": None, "test_data": "mine.csv"}
    assert demo.fill_in(hparams)
    assert list(hparams.values()) == [
        demo.FOLDER / "train.csv",
        demo.FOLDER / "valid.csv",
        "mine.csv",
    ]


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    """A run that was given a training set alone, and its records."""
    folder = tmp_path_factory.mktemp("own")
    return folder, train(folder, "--train_data", OWN, "--epochs", "1")


def test_own_data_is_never_mixed_with_the_demos(own_run):
    folder, records = own_run
    assert [record["stage"] for record in records] == ["train", "valid", "test"]
    predictions = (folder / "predictions_test.jsonl").read_text().splitlines()
    scored = {json.loads(line)["id"] for line in predictions}
    assert set() < scored < set(read_manifest(OWN)["id"].to_pylist())


def test_validation_scores_never_pass_for_a_tests(own_run, tmp_path, capsys):
    run, page = str(own_run[0]), tmp_path / "report.html"
    assert "Final valid: loss" in (own_run[0] / "log.txt").read_text()
    assert main(["status", run]) == main(["compare", run]) == 0
    printed = " ".join(capsys.readouterr().out.replace(run, "").split())
    assert "final valid loss" in printed and "final valid WER" in printed and "test" not in printed
    assert main(["report", run, "-o", str(page), "--no-audio"]) == 0
    assert "final valid WER" in page.read_text() and "validation utterances" in page.read_text()


@pytest.mark.long
@pytest.mark.parametrize("ranks", ["1", "2"])
def test_the_demo_learns(tmp_path, ranks):
    assert train(tmp_path, "--nproc", ranks)[-1]["WER"] < 10


def test_open_ended_speech_is_told_from_a_small_vocabulary():
    sentences = [f"the word{n} and word{n // 2}" for n in range(300)]
    assert is_open_ended([*sentences, None])
    assert not is_open_ended(sentences * 2) and not is_open_ended(sentences[:50])
