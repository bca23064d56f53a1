"""Folders in the shapes of public corpora."""

import pytest

from motet.core.data import read_manifest
from motet.core.data.split import stated_splits
from motet.utils.errors import InputError
from tests.core.data.corpus import record


@pytest.fixture
def read(tmp_path):
    def read(audio, files=None):
        for name in audio.split():
            record(tmp_path / name, 1)
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return read_manifest(tmp_path).to_pydict()

    return read


@pytest.mark.parametrize(
    ("audio", "labels", "splits"),
    [
        ("test/owl/a.wav train/fox/b.wav", ["owl", "fox"], ["test", "train"]),
        ("fox/val/a.wav owl/Training/b.wav", ["fox", "owl"], ["valid", "train"]),
        ("data/dev-clean/a.wav data/train-100/b.wav", None, ["valid", "train"]),
        ("test/bus/a.wav train/train/b.wav", ["bus", "train"], ["test", "train"]),
        ("bus/a.wav train/b.wav", ["bus", "train"], None),
        ("a/1.wav b/2.wav c/3.wav test/4.wav train/5.wav", [*"abc", "test", "train"], None),
    ],
)
def test_split_folders_are_no_labels(read, audio, labels, splits):
    columns = read(audio)
    assert (columns.get("label"), columns.get("split")) == (labels, splits)


@pytest.mark.parametrize(
    "files",
    [
        {"test/metadata.csv": "file_name,text\n1.wav,so", "train/metadata.csv": "1|well"},
        {"metadata.csv": "file_name,text\ntest/1.wav,so\ntrain/1.wav,well"},
        {"test/metadata.jsonl": '{"file_name": "1.wav", "text": "so"}', "train/1.txt": "well"},
        {"test/transcripts.txt": "1\tso", "train/transcripts.txt": "1\twell"},
        {
            "data/test/wav.scp": "u test/1.wav",
            "data/test/text": "u so",
            "data/train/wav.scp": "u train/1.wav",
            "data/train/text": "u well",
        },
    ],
)
def test_splits_with_their_own_transcripts(read, tmp_path, caplog, files):
    columns = read("test/1.wav train/1.wav", files)
    assert not {"label", "speaker"} & columns.keys() and not caplog.text
    parts = stated_splits(read_manifest(tmp_path))
    assert {
        name: (part["wav"].to_pylist(), part["text"].to_pylist()) for name, part in parts.items()
    } == {
        "train": ([f"{tmp_path}/train/1.wav"], ["well"]),
        "test": ([f"{tmp_path}/test/1.wav"], ["so"]),
    }


def test_a_faulty_manifest_stops_the_reading_only_in_a_split(read, caplog):
    assert read("fox/a.wav owl/b.wav", {"fox/metadata.json": '{"legs": 4}'})["label"] == [
        "fox",
        "owl",
    ]
    assert "not used" in caplog.text
    with pytest.raises(InputError, match="row 2 has 3 cells"):
        read("test/c.wav", {"test/metadata.csv": "file,text\nc.wav,well, no"})


def test_speech_commands(read):
    lists = {"testing_list.txt": "go/b.wav\n", "validation_list.txt": "up/a.wav\n"}
    columns = read("_background_noise_/hum.wav go/a.wav go/b.wav up/a.wav", lists)
    assert (columns["label"], columns["split"]) == (["go", "go", "up"], ["train", "test", "valid"])


@pytest.mark.parametrize(
    ("audio", "files"),
    [
        (
            "wav48/p1/a_mic1.flac wav48/p2/b_mic1.flac",
            {"txt/p1/a.txt": "so", "txt/p2/b.txt": "é ha"},
        ),
        (
            "audio/p1/5/p1_5_0.flac audio/p2/6/p2_6_0.flac",
            {"transcripts.txt": "p1_5_0\tso\np2_6_0\té ha"},
        ),
        ("p1/5/p1_5_0.wav p2/6/p2_6_0.wav", {"p1/5/p1_5_0.lab": "so", "p2/6/p2_6_0.lab": "é ha"}),
        ("wav/p1/a.wav wav/p2/b.wav", {"transcript/all_transcript_v1.txt": "a so\nb é  ha"}),
        ("p1/a.wav p2/a.wav", {"line_index.tsv": "p1/a.wav\tso\np2/a.wav\té ha"}),
        ("p1/a.wav p2/a.wav", {"p1/etc/txt.done.data": '( a "so" )', "p2/prompts.txt": "a:é ha"}),
    ],
)
def test_transcripts_that_lie_elsewhere(read, caplog, audio, files):
    columns = read(audio, files)
    assert (columns["text"], columns["speaker"]) == (["so", "é ha"], ["p1", "p2"])
    assert not caplog.text


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("0 15872 Rain is due.", "Rain is due."),
        ("0 8000 Rain is due.", "Rain is due."),
        ("0 4000000 so\n4000000 10000000 well", "so well"),
        ("0.10\t0.85\tRain is due.", "Rain is due."),
        ("1 2 buckle my shoe", None),
        ("0 800 555 is free", None),
        ("1999 2000 were dry", None),
        ("7.5 9.5 is the score", None),
    ],
)
def test_times_before_a_transcript_are_dropped_and_numbers_are_kept(read, written, text):
    assert read("A.WAV", {"A.TXT": written})["text"] == [text or written]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.TextGrid", "File type"),
        ("etc/all.transcription", "<s> so </s> (a)"),
        ("docs/said.csv", "name,said\na,so"),
        ("transcripts.txt", "a\tmia\tso"),
        ("transcripts.txt", "a 0.0 0.5 so\na 0.5 1.0 well"),
    ],
)
def test_transcripts_that_were_not_used_are_named(read, caplog, name, content):
    assert "text" not in read("a.wav", {name: content, "README.txt": "Birds, by ear"})
    assert f"were not used: {name}." in caplog.text


def test_a_run_inside_its_corpus_is_no_part_of_it(read, caplog):
    files = {"run/env.json": "{}", "run/wer.txt": "a 1 error"}
    audio = "a.wav run/examples/1-noisy.wav run/tests/2/examples/1-clean.wav"
    assert read(audio, files).keys() == {"id", "wav", "duration"}
    assert read("")["id"] == ["a"] and not caplog.text


def test_a_folder_name_that_all_share_is_passed_over(read, caplog):
    assert read("fox/audio/a.wav owl/audio/b.wav")["label"] == ["fox", "owl"]
    assert not caplog.text


def test_two_levels_that_could_be_the_label_get_a_warning(read, caplog):
    assert read("ann/talk/a.wav bob/song/b.wav")["label"] == ["talk", "song"]
    assert "such as 'talk' in ann/talk" in caplog.text


def test_a_transcript_loses_its_id_but_not_a_word_that_names_its_file(read):
    texts = {"u1.txt": "u1\tgo on", "go.txt": "go on", "12.txt": "12 eggs"}
    assert read("12.wav go.wav u1.wav", texts)["text"] == ["12 eggs", "go on", "go on"]
