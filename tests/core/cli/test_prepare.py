import pytest

from motet.core.cli import main
from motet.core.data import read_manifest
from tests.core.data.corpus import cut_in_half, record


def prepare(*arguments):
    return main(["prepare", *map(str, arguments)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def sheet(tmp_path):
    rows = [(record(tmp_path / f"{n}.wav", 0.1 + n / 100).name, n % 10) for n in range(20)]
    lines = "".join(f"{name};NA;s{speaker};x\n" for name, speaker in rows)
    (path := tmp_path / "sheet.csv").write_text("File;Transcript;Speaker;Room\n" + lines)
    return path


def test_splits_share_no_speaker_and_come_out_the_same_again(sheet, tmp_path):
    out = tmp_path / "out"
    assert prepare(sheet, out) == prepare(sheet, out) == prepare(sheet, tmp_path / "again") == 0
    assert contents(out) == contents(tmp_path / "again")
    splits = [read_manifest(out / f"{name}.csv") for name in ("train", "valid", "test")]
    assert [len(split["speaker"].unique()) for split in splits] == [8, 1, 1]
    assert sum(map(len, splits)) == 20
    assert splits[0].column_names == ["id", "wav", "duration", "text", "speaker", "Room"]


def test_nothing_is_overwritten_unasked(sheet, tmp_path, capsys):
    prepare(sheet, out := tmp_path / "out")
    before = contents(out)
    assert prepare(sheet, out, "--seed", 5) == 2
    assert "--force" in capsys.readouterr().err
    assert prepare(sheet, out, "--test", 0, "--force") == prepare(sheet, sheet, "--force") == 2
    assert contents(out) == before
    assert prepare(sheet, out, "--seed", 5, "--force") == 0
    assert contents(out) != before


def test_converting_to_one_file_with_filters(sheet, tmp_path, capsys):
    cut_in_half(tmp_path / "1.wav")
    out = tmp_path / "all.jsonl.gz"
    assert prepare(sheet, out, "--skip_bad_audio", "--max-seconds", 0.135) == 0
    assert read_manifest(out)["id"].to_pylist() == ["0", "2", "3"]
    assert "1.wav is cut short" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["all.csv", "all.json", "all.parquet"])
def test_segments_survive(tmp_path, name):
    record(tmp_path / "a.wav", 2)
    (tmp_path / "wav.scp").write_text("rec a.wav\n")
    (tmp_path / "segments").write_text("u1 rec 0 0.5\nu2 rec 1.25 2\n")
    assert prepare(tmp_path, tmp_path / name) == 0
    converted, source = (read_manifest(path)["wav"] for path in (tmp_path / name, tmp_path))
    assert converted.to_pylist() == source.to_pylist()


@pytest.mark.parametrize("arguments", [["out", "--valid", 10], ["out.csv", "--test", 0.2]])
def test_bad_fractions(sheet, tmp_path, arguments):
    assert prepare(sheet, tmp_path / arguments[0], *arguments[1:]) == 2
    assert not (tmp_path / arguments[0]).exists()


def test_splits_that_the_source_states_are_kept(sheet, tmp_path):
    rows = (f"{n}.wav,s{n % 8},{'eval' if n < 4 else 'train'}\n" for n in range(20))
    sheet.write_text("file,speaker,Subset\n" + "".join(rows))
    prepare(sheet, out := tmp_path / "out")
    train, valid, test = (read_manifest(out / f"{name}.csv") for name in ("train", "valid", "test"))
    assert test["id"].to_pylist() == ["0", "1", "2", "3"]
    assert (len(train), len(valid)) == (14, 2)


def test_not_even_force_writes_over_an_input(tmp_path):
    record(tmp_path / "train/a.wav")
    (listing := tmp_path / "train/metadata.csv").write_text("a|so")
    (tmp_path / "link.csv").symlink_to(listing)
    for source in tmp_path, tmp_path / "train":
        for out in listing, tmp_path / "link.csv":
            assert prepare(source, out, "--force") == 2
    assert listing.read_text() == "a|so"
    assert prepare(tmp_path, tmp_path / "all.csv") == 0
    assert prepare(tmp_path, tmp_path / "all.csv", "--force", "--min_seconds", 5) == 0
