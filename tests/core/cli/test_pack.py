import shutil

import numpy as np
import pytest
import soundfile

from motet.core.cli import main
from motet.core.data import DynamicItemDataset, read_audio, read_manifest, write_manifest
from tests.core.data.shards import heard, make_corpus

FORMATS = ["tar", "parquet"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"))


def pack(*arguments):
    return main(["pack", *map(str, arguments)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("form", FORMATS)
def test_the_shards_are_the_same_corpus_wherever_they_are_copied(corpus, tmp_path, form, capsys):
    assert pack(corpus, tmp_path / "out", "--format", form, "--shard_mb", 0.05) == 0
    assert "12 utterances" in capsys.readouterr().out
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    assert len(list(moved.glob(f"*.{form}"))) == 4
    sources = corpus, moved, moved / f"*.{form}"
    assert heard(sources[0]) == heard(sources[1]) == heard(sources[2])
    assert len({DynamicItemDataset.from_manifest(source).fingerprint for source in sources}) == 1


def test_their_own_libraries_read_them(corpus, tmp_path):
    import datasets
    import webdataset

    for form in FORMATS:
        pack(corpus, tmp_path / form, "--format", form)
    expected = [(row[0], row[2], (corpus / f"{row[0]}.flac").read_bytes()) for row in heard(corpus)]
    samples = webdataset.WebDataset(str(tmp_path / "tar/shard-000000.tar"), shardshuffle=False)
    assert [(s["__key__"], s["txt"].decode(), s["flac"]) for s in samples] == expected
    from pyarrow import parquet

    dataset = datasets.Dataset(parquet.read_table(tmp_path / "parquet/shard-000000.parquet"))
    assert isinstance(dataset.features["audio"], datasets.Audio)
    rows = dataset.cast_column("audio", datasets.Audio(decode=False))
    assert [(row["id"], row["text"], row["audio"]["bytes"]) for row in rows] == expected


@pytest.mark.parametrize("form", FORMATS)
def test_segments_pairs_and_odd_ids_survive(corpus, tmp_path, form):
    soundfile.write(tmp_path / "float.wav", np.linspace(-1, 1, 9000), 16000, "FLOAT")
    files = {"../a.b/c": corpus / "u004.flac", "__x%2E": tmp_path / "float.wav"}
    rows = [
        {"id": id, "wav": wav, "start_s": 0.1, "end_s": 0.3, "noise": corpus / "u000.flac"}
        for id, wav in files.items()
    ]
    write_manifest(tmp_path / "in.csv", rows)
    assert pack(tmp_path / "in.csv", tmp_path / "out", "--format", form) == 0
    for source in tmp_path / "out", tmp_path / f"out/shard-000000.{form}":
        assert heard(source) == heard(tmp_path / "in.csv")
        noise = read_manifest(source)["noise"][1].as_py()
        assert read_audio(noise).equal(read_audio(corpus / "u000.flac"))


def test_nothing_is_replaced_unasked_or_left_half_done(corpus, tmp_path, capsys):
    out, broken = tmp_path / "out", shutil.copytree(corpus, tmp_path / "broken")
    assert pack(corpus, out, "--shard_mb", 0.05) == 0
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    (broken / "u011.flac").write_text("no audio")
    assert pack(corpus, out, "--shard_mb", 0.05) == 0
    for arguments, words in [
        ((corpus, out), "--force replaces it"),
        ((broken, out, "--force"), "Utterance 'u011'"),
        ((out, out, "--force"), "Choose another OUT"),
        ((corpus, "s3://bucket/out"), "a folder on a disk"),
    ]:
        assert pack(*arguments) == 2
        assert words in capsys.readouterr().err and contents(out) == before
    assert pack(corpus, out, "--force", "--shuffle") == 0
    assert sorted(contents(out)) == ["metadata.jsonl.gz", "notes.txt", "shard-000000.tar"]
    assert heard(out) != sorted(heard(out)) == heard(corpus)
