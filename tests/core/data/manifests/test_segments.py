"""Which part of which channel of its file a row means."""

import json

import numpy as np
import pytest
import soundfile

from motet.core.data import DynamicItemDataset, read_manifest, write_manifest
from motet.core.data.audio import read_samples
from motet.core.data.manifests import headers
from motet.core.data.segment import Segment
from motet.utils.errors import InputError
from tests.core.data.corpus import RATE, read_written, record, tone


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def spans(columns, seconds=4):
    """Each row's start and end in seconds, as its audio will be read."""
    frames = (Segment.of(wav).span(RATE, seconds * RATE) for wav in columns["wav"])
    return [(start / RATE, stop / RATE) for start, stop in frames]


@pytest.fixture(autouse=True)
def talk(tmp_path):
    record(tmp_path / "talk.wav", 4)


@pytest.fixture
def stereo(tmp_path):
    soundfile.write(tmp_path / "two.wav", np.stack([tone(2), 0 * tone(2)], 1), RATE)


SECONDS, MILLISECONDS = ("0.5,1", "1,3.5"), ("500,1000", "1000,3500")
SAMPLES = "8000,16000", "16000,56000"


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        *(
            (names, SECONDS)
            for names in (
                "onset,offset",
                "tmin,tmax",
                "xmin,xmax",
                "From,To",
                "t1,t2",
                "seg_start,seg_end",
                "start,offset",
                "begin,finish",
                "time_start,time_end",
                "Begin Time - ss.msec,End Time - ss.msec",
            )
        ),
        ("Offset,Onset", ("1,0.5", "3.5,1")),
        ("in,out", ("0:00.5,0:01", "0:01,0:03.5")),
        ("onset,offset,duration", ("0.5,1,0.5", "1,3.5,2.5")),
        ("start,offset,duration", ("0.5,1,0.5", "1,3.5,2.5")),
        ("onset,duration", ("0.5,0.5", "1,2.5")),
        ("offset,duration,from,to", ("0.5,0.5,7,8", "1,2.5,8,9")),
        ("onset_ms,offset_ms", MILLISECONDS),
        ("start_ms,end", MILLISECONDS),
        ("start,end", MILLISECONDS),
        ("start,stop", MILLISECONDS),
        ("start,end,duration", ("500,1000,500", "1000,3500,2500")),
        ("offset,duration", ("500,500", "1000,2500")),
        ("start,end", SAMPLES),
        ("begin_sample,end_sample", SAMPLES),
        ("start_frame,end_frame", SAMPLES),
        ("start,stop,length", ("8000,16000,8000", "16000,56000,40000")),
        ("offset,length", ("8000,8000", "16000,40000")),
        ("start_sample,num_samples", ("8000,8000", "16000,40000")),
        ("start_sample,duration", ("8000,0.5", "16000,2.5")),
    ],
)
def test_spans_under_any_names_and_in_any_unit(tmp_path, caplog, names, cells):
    sheet = f"wav,text,{names}\ntalk.wav,so,{cells[0]}\ntalk.wav,well,{cells[1]}\n"
    columns = read_written(tmp_path, sheet, measure=True)
    write_manifest(tmp_path / "again.csv", read_manifest(tmp_path / "data.csv"))
    again = DynamicItemDataset.from_manifest(tmp_path / "again.csv").table.to_pydict()
    assert spans(columns) == spans(again) == [(0.5, 1), (1, 3.5)]
    assert columns["duration"] == again["duration"] == [0.5, 2.5]
    assert not caplog.text


@pytest.mark.parametrize(
    "wav", [{"start": 0.5, "end": 2}, {"start": 0.5, "stop": 2.0}, {"tmin": 0.5, "tmax": 2}]
)
def test_nested_times_in_seconds(tmp_path, wav):
    row = {"id": "u", "audio": {"path": "talk.wav", **wav}}
    assert spans(read_written(tmp_path, lines(row))) == [(0.5, 2)]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("from,to", "en,de"),
        ("word_start,word_end", "1,2"),
        ("tmin,tmax", "61.5,65.5"),
        ("start,end", "1000,5000"),
        ("start_sample,stop_sample", "16000,80000"),
    ],
)
def test_other_things_and_the_origin_of_a_cut_file_are_no_spans(tmp_path, names, cells):
    read_written(tmp_path, f"wav,{names}\ntalk.wav,{cells}\n")
    [row] = DynamicItemDataset.from_manifest(tmp_path / "data.csv")
    assert (row["wav"], row["duration"]) == (str(tmp_path / "talk.wav"), 4)


def test_times_that_fit_in_two_units_are_refused(tmp_path):
    record(tmp_path / "long.wav", 60, rate=8000)
    with pytest.raises(InputError, match="seconds, milliseconds or samples"):
        read_written(tmp_path, "wav,start,end\nlong.wav,0,8000\n")


@pytest.mark.parametrize("columns", ["text,a,b", "label,a,b", "text,start,b"])
def test_rows_that_differ_over_the_same_audio_get_a_warning(tmp_path, caplog, columns):
    read_written(tmp_path, f"id,wav,{columns}\nu,talk.wav,so,0,1\nv,talk.wav,well,1,2\n")
    assert "row 3: row 2 has the same audio" in caplog.text


@pytest.mark.parametrize(
    ("name", "value"), [("duration", 64000), ("duration", 4000), ("length", 400), ("length", 17)]
)
def test_durations_that_are_not_seconds(tmp_path, name, value):
    columns = read_written(tmp_path, f"wav,{name}\ntalk.wav,{value}\n", measure=True)
    assert (columns["duration"], spans(columns)) == ([4], [(0, 4)])


@pytest.mark.parametrize(
    ("fields", "span"),
    [
        ({"duration": 1.5}, (0, 1.5)),
        ({"duration": 3}, (0, 3)),
        ({"duration": 3.95}, (0, 4)),
        ({"duration": 0, "offset": 1}, (1, 4)),
    ],
)
def test_nemo_reads_only_the_duration(tmp_path, fields, span):
    columns = read_written(tmp_path, lines({"audio_filepath": "talk.wav", **fields}))
    assert spans(columns) == [span]


def test_nemo_durations_in_whole_seconds_cut_nothing(tmp_path):
    path = record(tmp_path / "a.wav", 1.4)
    row = {"audio_filepath": "a.wav", "duration": 1}
    assert read_written(tmp_path, lines(row))["wav"] == [str(path)]


def test_one_cut_row_in_the_sample_has_all_of_them_looked_at(tmp_path, monkeypatch):
    monkeypatch.setattr(headers, "SMALL_CORPUS", 2)
    monkeypatch.setattr(headers, "SAMPLE_OF_LARGE", 2)
    rows = [
        {"id": n, "audio_filepath": "talk.wav", "duration": seconds}
        for n, seconds in enumerate([1.5, 2, 4])
    ]
    assert spans(read_written(tmp_path, lines(*rows))) == [(0, 1.5), (0, 2), (0, 4)]


@pytest.mark.parametrize(
    ("selectors", "channels"),
    [(["average", 1, None, 0], [None, 1, None, 0]), ([[1], [0, 1]], [1, None])],
)
def test_nemo_channel_selectors(tmp_path, selectors, channels):
    rows = (
        {"audio_filepath": f"{n}.wav", "channel_selector": each} for n, each in enumerate(selectors)
    )
    assert [wav["channel"] for wav in read_written(tmp_path, lines(*rows))["wav"]] == channels


@pytest.mark.usefixtures("stereo")
@pytest.mark.parametrize("segments", ["", "a a 0 1\nb b 0 1\n"])
@pytest.mark.parametrize(("sides", "heard"), [("", [True, True]), ("a x A\nb x B", [True, False])])
def test_kaldi_reads_channel_0_or_the_side_of_a_call(tmp_path, segments, sides, heard):
    files = {"wav.scp": "a two.wav\nb two.wav\n", "segments": segments}
    for name, text in (files | {"reco2file_and_channel": sides}).items():
        if text:
            (tmp_path / name).write_text(text)
    samples = [read_samples(wav)[0] for wav in read_manifest(tmp_path)["wav"].to_pylist()]
    assert [(each.shape[1], each.any()) for each in samples] == [(1, each) for each in heard]


def test_a_supervision_in_several_lhotse_windows_is_one_row(tmp_path):
    def window(start, *supervisions):
        sources = [{"type": "file", "channels": [0], "source": "talk.wav"}]
        keys = "id", "start", "duration", "text"
        return {
            "id": f"at{start}",
            "start": start,
            "duration": 2,
            "recording": {"sources": sources, "duration": 4},
            "supervisions": [dict(zip(keys, each, strict=True)) for each in supervisions],
        }

    first = window(0, ("whole", 1.1, 2, "so"), ("parted", 1.5, 0.5, "well"))
    second = window(2, ("whole", -0.9, 2, "so"), ("parted", 0, 1, "then"))
    columns = read_written(tmp_path, lines(first, second))
    assert columns["id"] == ["whole", "parted", "at2/parted"]
    assert spans(columns) == [(1.1, 3.1), (1.5, 2), (2, 3)]
