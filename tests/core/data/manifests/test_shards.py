"""Shards as other libraries write them, and as people make them with `tar`."""

import io
import json
import shutil
import subprocess

import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

from motet.core.cli import main
from motet.core.data import AudioError, audio_info, read_audio, read_manifest
from motet.core.data.manifests.shards import index
from motet.core.data.members import Member
from motet.utils.errors import InputError
from tests.core.data import shards
from tests.core.data.shards import heard, write_tar


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return shards.make_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def flac(corpus):
    return (corpus / "u000.flac").read_bytes()


def pieces_in(source):
    return {Member.parse(wav).piece for wav in read_manifest(source)["wav"].to_pylist()}


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_webdataset_by_folder_pattern_range_and_file(corpus, tmp_path, ending):
    folder, expected = shards.with_webdataset(corpus, tmp_path, ending), heard(corpus)
    for name in "", f"*.{ending}", f"part-{{000..002}}.{ending}", f"part-_OP_000..002_CL_.{ending}":
        assert heard(folder / name) == expected
    assert heard(folder / f"part-{{002,000}}.{ending}") == expected[10:] + expected[:5]
    assert heard(folder / f"part-001.{ending}") == expected[5:10]
    assert pieces_in(folder) == {None if ending == "tar" else "gz"}
    with pytest.raises(InputError, match=r"part-003.* doesn't exist, although"):
        read_manifest(folder / f"part-{{000..003}}.{ending}")
    with pytest.raises(InputError, match="No file matches"):
        read_manifest(folder / "other-*.tar")


def test_lhotse_shar(corpus, tmp_path):
    folder, expected = shards.with_lhotse(corpus, tmp_path / "shar"), heard(corpus)
    for name in "", "cuts.*.jsonl.gz", "recording.{000000..000002}.tar", "*":
        assert heard(folder / name) == expected
    assert heard(folder / "cuts.000001.jsonl.gz") == expected[5:10]
    assert set(read_manifest(folder)["origin"].to_pylist()) == {"here"}


@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}, {"compression": "none"}], ids=str)
def test_hugging_face_parquet(corpus, tmp_path, options):
    folder = shards.with_datasets(corpus, tmp_path, **options)
    assert heard(folder) == heard(folder / "data/train-*.parquet") == heard(corpus)
    assert (pieces_in(folder) == {None}) == (options != {"compression": "zstd"})


def test_omnilingual_parquet(corpus, flac, tmp_path):
    audio = pa.array([memoryview(flac).cast("b").tolist()] * 2, pa.list_(pa.int8()))
    for split in "train", "dev":
        (folder := tmp_path / f"corpus=own/split={split}").mkdir(parents=True)
        table = pa.table({"text": ["a", "b"], "audio_bytes": audio, "audio_size": [4800] * 2})
        parquet.write_table(table, folder / "part-0.parquet")
    rows = heard(tmp_path, ["split", "text", "duration"])
    assert rows == [(s, t, 0.3, heard(corpus)[0][-1]) for s in ("dev", "train") for t in "ab"]


def test_nemos_tarred_set(corpus, tmp_path):
    folder, expected = shards.as_nemo_does(corpus, tmp_path), heard(corpus)
    names = "", "tarred_audio_manifest.json", "audio__OP_0..2_CL_.tar", "sharded_manifests/*.json"
    for name in names:
        assert heard(folder / name) == expected
    assert heard(folder / "audio_1.tar") == expected[4:8]

    part = {"audio_filepath": "u004-sub1.flac", "offset": 0.1, "duration": 0.2, "shard_id": 1}
    (folder / "parts.json").write_text(json.dumps(part))
    [wav] = read_manifest(folder / "parts.json")["wav"].to_pylist()
    assert read_audio(wav).equal(read_audio(corpus / "u004.flac")[1600:4800])
    (folder / "audio_2.tar").unlink()
    with pytest.raises(InputError, match=r"line 9: audio_2.tar is missing"):
        read_manifest(folder)


def test_a_folder_that_was_packed_with_tar(corpus, flac, tmp_path):
    for name in "anna/take.1", "anna/take.2", "ben/" + "long" * 40:
        (path := tmp_path / "mine" / f"{name}.flac").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(flac)
        path.with_suffix(".txt").write_bytes("\ufeffvoilà  \r\n".encode())
    (tmp_path / "mine/anna/._take.1.flac").write_bytes(b"Finder's own")
    subprocess.run(["tar", "czf", "mine.tgz", "-C", "mine", "."], cwd=tmp_path, check=True)
    rows = sorted(heard(tmp_path / "mine.tgz", ["id", "text"]))
    assert [row[0] for row in rows] == ["anna/take.1", "anna/take.2", "ben/" + "long" * 40]
    assert {row[1:] for row in rows} == {("voilà", heard(corpus)[0][-1])}
    assert not any("#" in wav for wav in read_manifest(tmp_path)["wav"].to_pylist())


def test_fields_pairs_splits_and_keys_that_start_again(flac, tmp_path):
    for name in "train.0", "test.0":
        sample = {"0.clean.flac": flac, "0.noisy.flac": flac, "0.cls": "3", "0.npy": b"\x93\0"}
        write_tar(tmp_path / f"{name}.tar", sample)
    table = read_manifest(tmp_path)
    assert table.drop_columns(["clean", "noisy"]).to_pylist() == [
        {"id": f"{split}.0/0", "duration": 0.3, "label": "3", "split": split}
        for split in ("test", "train")
    ]
    assert audio_info(table["noisy"][0].as_py()).frames == 4800


@pytest.mark.parametrize("keys", [["a.mic1", "b.mic1"], ["a.u1", "a.u2"], ["1.5", "1.6"]], ids=str)
def test_keys_with_dots_keep_their_texts(flac, tmp_path, keys):
    members = {
        f"{key}.{end}": flac if end == "flac" else key for key in keys for end in ("flac", "txt")
    }
    table = read_manifest(write_tar(tmp_path / "a.tar", members))
    assert table["id"].to_pylist() == table["text"].to_pylist() == keys


def test_a_sample_that_lacks_one_of_its_recordings_is_named(flac, tmp_path):
    members = dict.fromkeys(["a.clean.flac", "a.noisy.flac", "b.clean.flac"], flac)
    with pytest.raises(InputError, match="b lacks the 'noisy' audio"):
        read_manifest(write_tar(tmp_path / "a.tar", members | {"a.txt": "a", "b.txt": "b"}))


@pytest.mark.parametrize("kept", [100, 3000, 10240 - 512 * 3, "a member"])
def test_a_tar_that_is_cut_short_says_so(flac, tmp_path, kept):
    path = write_tar(tmp_path / "a.tar", {"a.flac": flac, "b.flac": flac}, format=0)
    kept = 512 + -(-len(flac) // 512) * 512 if kept == "a member" else kept
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"a\.tar is a damaged tar, or is cut short"):
        read_manifest(path)


def test_what_is_wrong_inside_a_tar_is_named(flac, tmp_path, capsys):
    with pytest.raises(InputError, match=r"a\.json in .*j\.tar is not valid JSON"):
        read_manifest(write_tar(tmp_path / "j.tar", {"a.flac": flac, "a.json": "{"}))
    with pytest.raises(InputError, match=r"holds no audio, but files such as a\.jpg"):
        read_manifest(write_tar(tmp_path / "p.tar", {"a.jpg": "x"}))
    with pytest.raises(InputError, match="Unpack"):
        read_manifest(write_tar(tmp_path / "a.tar.bz2", {"a.flac": flac}, "w:bz2"))
    bad = write_tar(tmp_path / "b.tar", {"a.flac": flac, "a.txt": "a", "b.wav": "no", "b.txt": "b"})
    assert main(["check", str(bad)]) == 1
    assert "/b.wav can't be read as audio" in capsys.readouterr().out


def test_shards_are_indexed_once_and_again_when_they_change(flac, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTET_CACHE", str(tmp_path / "cache"))
    paths, read = [write_tar(tmp_path / f"{n}.tar", {f"{n}.flac": flac}) for n in "ab"], []

    def reader(path):
        read.append(path.name)
        return pa.table({"name": [path.name]})

    for _ in range(2):
        assert [table[0][0].as_py() for table in index.indexes_of(paths, reader)] == [
            "a.tar",
            "b.tar",
        ]
    write_tar(paths[1], {"c.flac": flac})
    list(index.indexes_of(paths, reader))
    assert sorted(read) == ["a.tar", "b.tar", "b.tar"]


def test_a_manifest_of_shards_outlasts_a_copy_but_not_a_change(corpus, flac, tmp_path):
    folder = shards.with_webdataset(corpus, tmp_path / "one")
    assert main(["prepare", str(folder), str(tmp_path / "all.csv")]) == 0
    folder.rename(tmp_path / "old")
    with pytest.raises(AudioError, match=r"part-000\.tar doesn't exist"):
        heard(tmp_path / "all.csv")
    shutil.copytree(tmp_path / "old", folder, copy_function=shutil.copyfile)
    assert heard(tmp_path / "all.csv") == heard(corpus)
    write_tar(folder / "part-001.tar", {f"{n}.flac": flac for n in range(9)})
    with pytest.raises(
        InputError, match=r"part-001\.tar has changed since it was indexed"
    ) as found:
        heard(tmp_path / "all.csv")
    assert not isinstance(found.value, AudioError)  # Which --on_bad_audio skip would pass over.


def test_a_long_member_is_read_in_segments(tmp_path):
    corpus = shards.make_corpus(tmp_path, count=1, seconds=100)
    path = write_tar(tmp_path / "a.tar", {"a.flac": (corpus / "u000.flac").read_bytes()})
    [wav], window = read_manifest(path)["wav"].to_pylist(), {"offset": 90, "duration": 2}
    assert read_audio(wav, **window).equal(read_audio(corpus / "u000.flac", **window))


def test_audio_from_bytes_and_file_objects(corpus, flac):
    path, written = corpus / "u000.flac", io.BytesIO()
    written.write(flac)
    with path.open("rb") as file, subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        for source in (
            flac,
            bytearray(flac),
            file,
            written,
            cat.stdout,
            {"bytes": flac, "path": None},
        ):
            torch.testing.assert_close(read_audio(source, 8000), read_audio(path, 8000))
    assert read_audio({"file": flac, "start": 10, "stop": 20}).equal(read_audio(path)[10:20])
    with pytest.raises(AudioError, match="The audio can't be read as audio"):
        read_audio(b"no audio")
    with pytest.raises(InputError, match="binary mode"):
        read_audio(io.StringIO("text"))
