import numpy as np
import pytest
import soundfile

from motet.core.data import read_audio, read_manifest
from motet.recipes.an4.prepare import prepare_an4
from motet.utils.errors import InputError

SAMPLES = (np.sin(np.arange(1600) / 9) * 3000).astype(np.int16)
WRITERS = {
    "wav": lambda stem: soundfile.write(f"{stem}.wav", SAMPLES, 16000),
    "sphere": lambda stem: soundfile.write(f"{stem}.sph", SAMPLES, 16000, format="NIST"),
    "little-endian": lambda stem: SAMPLES.astype("<i2").tofile(f"{stem}.raw"),
    "big-endian": lambda stem: SAMPLES.astype(">i2").tofile(f"{stem}.raw"),
}


def write_corpus(corpus, write):
    (corpus / "etc").mkdir(parents=True)
    for split, line in [("train", "<s> GO {} </s> ({})\n"), ("test", "GO {} ({})\n")]:
        names = [f"{split}/{split}{i}/an{i}-{split}-b" for i in range(8)]
        lines = [line.format(i, f"an{i}-{split}-b") for i in reversed(range(8))]
        (corpus / f"etc/an4_{split}.fileids").write_text("\n".join(names))
        (corpus / f"etc/an4_{split}.transcription").write_text("".join(lines))
        for name in names:
            (corpus / "wav" / name).parent.mkdir(parents=True)
            write(corpus / "wav" / name)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_archive_gives_the_same_words_and_samples(tmp_path, write):
    write_corpus(tmp_path / "an4", write)
    prepare_an4(tmp_path, tmp_path / "out")
    [row] = read_manifest(tmp_path / "out/valid.csv").to_pylist()
    assert (row["text"], row["speaker"], row["duration"]) == ("GO 6", "train6", 0.1)
    assert np.array_equal(read_audio(row["wav"]).numpy() * 32768, SAMPLES)


def test_a_wrong_folder_or_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="--data_folder"):
        prepare_an4(tmp_path, tmp_path / "out")
    write_corpus(tmp_path, lambda stem: None)
    with pytest.raises(InputError, match="an0-train-b is missing"):
        prepare_an4(tmp_path, tmp_path / "out")


def test_the_real_corpus(real_data, tmp_path):
    prepare_an4(real_data / "an4", tmp_path)
    train, valid, test = (read_manifest(tmp_path / f"{s}.csv") for s in ("train", "valid", "test"))
    assert (len(train) + len(valid), len(test)) == (948, 130)
    assert len(" ".join(test["text"].to_pylist()).split()) == 773
    assert [len(part["speaker"].unique()) for part in (train, valid, test)] == [67, 7, 10]
