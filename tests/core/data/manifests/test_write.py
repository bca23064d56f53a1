import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.core.data import read_manifest, write_manifest
from motet.core.data.segment import Segment
from motet.utils.errors import InputError
from tests.core.data.corpus import record

awkward = st.sampled_from([*' \t\r\n",;|#=$\\\xa0\ufeff\x1aé', "NA", "007", "{data_root}", "text"])
text = st.lists(awkward | st.characters(codec="utf-8", min_codepoint=1), max_size=8).map("".join)
seconds = st.floats(0.001, 1e4)


@st.composite
def rows(draw):
    name, duration = draw(st.text('ab ,é"', min_size=1, max_size=4)), draw(seconds)
    start = draw(st.integers(0, 10**9))
    part = draw(
        st.sampled_from(
            [
                {},
                {"offset": duration * 3, "duration": duration},
                {"start": start, "stop": start + 5},
                {"channel": start % 3},
            ]
        )
    )
    return {
        "id": draw(text.filter(bool)),
        "wav": {"file": f"/{name}.wav", **part} if part else f"/{name}.wav",
        "duration": duration,
        "text": draw(text),
        "speaker": draw(text),
        "note": draw(text).replace("{data_root}", ""),
    }


@pytest.mark.parametrize("form", ["csv", "tsv.gz", "json", "jsonl", "parquet"])
@given(st.lists(rows(), min_size=1, max_size=4, unique_by=lambda row: row["id"]))
def test_what_is_written_is_read_back(tmp_path_factory, form, written):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{form}"
    write_manifest(path, written)
    for before, after in zip(written, read_manifest(path).to_pylist(), strict=True):
        assert Segment.of(after["wav"]) == Segment.of(before["wav"])
        assert {key: after[key] for key in before} | {"wav": ""} == before | {"wav": ""}


@pytest.mark.parametrize("form", ["csv", "json", "jsonl", "parquet"])
def test_no_rows(tmp_path, form):
    write_manifest(tmp_path / f"a.{form}", [])
    assert len(read_manifest(tmp_path / f"a.{form}")) == 0


def test_ids_and_durations_are_filled_in_and_names_are_kept(tmp_path):
    record(tmp_path / "a.wav", 0.5)
    write_manifest(tmp_path / "out.csv", iter([{"wav": "a.wav", "wrd": "well, no"}]))
    assert (tmp_path / "out.csv").read_text() == 'ID,wav,wrd,duration\na,a.wav,"well, no",0.5\n'


def test_paths_from_the_scripts_folder_still_lead_to_the_audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = record(tmp_path / "audio/a.wav")
    write_manifest("results/out.json", {"u": {"wav": path.relative_to(tmp_path)}})
    assert read_manifest("results/out.json")["wav"].to_pylist() == [str(path)]


@pytest.mark.parametrize(
    ("name", "written", "message"),
    [
        ("a.txt", [], "ends in .csv"),
        ("a.csv", [{"id": "a", "tags": [1]}], "'tags' holds lists"),
        ("a.csv", [{"id": "a"}, {"id": "a"}], "duplicate id"),
        ("a.csv", [{"wav": "gone.wav"}], "gone.wav doesn't exist"),
        ("a.json", [{"id": "a", "x": object()}], "only text, numbers"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, name, written, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=message):
        write_manifest(tmp_path / name, written)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
