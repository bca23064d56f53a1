import json
import subprocess
import sys

import pytest

from motet.core.data import read_manifest
from motet.templates import demo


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


def test_own_data_is_never_mixed_with_the_demos(tmp_path):
    own = demo.FOLDER / "valid.csv"
    records = train(tmp_path, "--train_data", own, "--epochs", "1")
    assert [record["stage"] for record in records] == ["train", "valid", "test"]
    predictions = (tmp_path / "predictions_test.jsonl").read_text().splitlines()
    scored = {json.loads(line)["id"] for line in predictions}
    assert set() < scored < set(read_manifest(own)["id"].to_pylist())


@pytest.mark.long
@pytest.mark.parametrize("ranks", ["1", "2"])
def test_the_demo_learns(tmp_path, ranks):
    assert train(tmp_path, "--nproc", ranks)[-1]["WER"] < 10
