import pytest
import soundfile

from motet.core.data import read_manifest
from motet.recipes.librispeech.prepare import find_parts, prepare_librispeech
from motet.utils.errors import InputError
from tests.recipes.tiny import make_librispeech


def test_parts_are_joined_from_the_folder_above(tmp_path):
    make_librispeech(tmp_path / "LibriSpeech", utterances=3)
    wanted = {"train": "train-clean-*", "valid": ["dev-other"], "test": "absent*"}
    manifests = prepare_librispeech(find_parts(tmp_path, wanted), tmp_path / "out")
    train, valid = (read_manifest(path).to_pylist() for path in manifests.values())
    assert [row["speaker"] for row in train] == ["1000", "1001", "1002", "1010"]
    [row] = valid
    assert (row["id"], row["text"]) == ("1040-104-0000", "TWO ZERO TWO SEVEN ZERO SIX")
    assert row["duration"] == pytest.approx(2.2087, abs=1e-3)
    with pytest.raises(InputError, match=r"no test-other.*--parts.test to some of dev-clean"):
        find_parts(tmp_path, {"test": "test-other"})
    with pytest.raises(InputError, match="holds no part"):
        find_parts(tmp_path / "out", wanted)


def test_a_subset_in_plain_folders_of_another_format(tmp_path):
    make_librispeech(tmp_path / "whole", utterances=3)
    (corpus := tmp_path / "subset").mkdir()
    for part in "train-clean-100", "dev-other":
        (tmp_path / "whole" / part).rename(corpus / part.partition("-")[0])
    for flac in list(corpus.rglob("*.flac")):
        soundfile.write(flac.with_suffix(".opus"), *soundfile.read(flac), "OPUS", format="OGG")
        flac.unlink()
    parts = find_parts(corpus, {"train": "train-clean-*", "valid": "dev-clean*", "test": "test-*"})
    assert parts == {"train": [corpus / "train"], "valid": [corpus / "dev"]}
    [row] = read_manifest(prepare_librispeech(parts, tmp_path / "out")["valid_data"]).to_pylist()
    assert row["wav"].endswith("dev/1040/104/1040-104-0000.opus")
    assert row["duration"] == pytest.approx(2.2087, abs=1e-3)
    with pytest.raises(InputError, match=r"no train-clean-100.*some of dev, train"):
        find_parts(corpus, {"train": "train-clean-100"})


def test_the_real_layout(real_data, tmp_path):
    parts = find_parts(real_data / "LibriSpeech", {"train": "train-*"})
    table = read_manifest(prepare_librispeech(parts, tmp_path)["train_data"])
    assert (len(table), len(set(table["speaker"].to_pylist()))) == (168, 28)
