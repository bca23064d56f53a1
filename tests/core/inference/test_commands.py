"""`motet transcribe` and `motet export`."""

import json
import sys
from pathlib import Path

import pytest
import soundfile
import torch

from motet.core.checkpoint.checkpointer import Checkpointer
from motet.core.cli import main
from motet.core.inference import Transcript, Word, export_model, formats, load_model
from tests.benchmarks.transcription import measure, tone_utterances
from tests.core.inference.tones import say, tone_model


@pytest.fixture
def motet(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("more").mkdir()
    for name, text in {"a": "do re", "my take": "fa", "silent": "", "more/a": "mi"}.items():
        soundfile.write(f"{name}.wav", say(text)[0], 16000)

    def motet(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return motet


def test_files_give_id_and_text_lines(motet, exported):
    Path("my take.wav").rename("my take.take")
    result = motet("transcribe", exported, "my take.take", "a.wav", "silent.wav", "a.wav")
    assert result == (0, "my_take fa\na do re\nsilent\n", "")


def test_manifests_and_folders(motet, exported):
    Path("list.csv").write_text("id,wav\nfirst,a.wav\ngone,gone.wav\nlast,more/a.wav\n")
    status, out, err = motet("transcribe", exported, "list.csv", "more")
    assert (status, out) == (1, "first do re\nlast mi\na mi\n")
    assert err.startswith("motet: gone: ")


def test_bad_files_do_not_lose_the_others(motet, exported):
    Path("noise.wav").write_text("not audio")
    Path("empty.csv").touch()
    status, out, err = motet("transcribe", exported, "noise.wav", "empty.csv", "no.wav", "a.wav")
    assert (status, out) == (1, "a do re\n")
    assert all(name in err for name in ("noise.wav", "empty.csv", "no.wav"))


def test_files_with_one_stem_are_told_apart(motet, exported):
    status, out, err = motet("transcribe", exported, "a.wav", "more/a.wav")
    assert (status, out) == (0, "a.wav do re\nmore/a.wav mi\n")
    assert "share an id" in err


def test_word_times(motet, exported):
    (found,) = json.loads(motet("transcribe", exported, "a.wav", "--format", "json")[1])
    assert (found["id"], found["text"]) == ("a", "do re")
    words = [
        (word["word"], round(word["start"], 1), round(word["end"], 1)) for word in found["words"]
    ]
    assert words == [("do", 0.1, 0.3), ("re", 0.4, 0.6)]
    assert motet("transcribe", exported, "a.wav", "-o", "out.ctm") == (0, "", "")
    rows = [line.split() for line in Path("out.ctm").read_text().splitlines()]
    rounded = [(*row[:2], round(float(row[2]), 1), round(float(row[3]), 1), row[4]) for row in rows]
    assert rounded == [("a", "1", 0.1, 0.2, "do"), ("a", "1", 0.4, 0.2, "re")]


def test_subtitles_go_one_to_a_file_and_stay_in_their_folder(motet, exported):
    Path("list.csv").write_text("id,wav\n../up,a.wav\nb,more/a.wav\n")
    command = "transcribe", exported, "list.csv", "--format", "vtt"
    status, _, err = motet(*command)
    assert (status, "Pass --output FOLDER" in err) == (2, True)
    assert motet(*command, "--output", "subtitles")[0] == 0
    assert sorted(path.name for path in Path("subtitles").iterdir()) == ["..%2Fup.vtt", "b.vtt"]
    assert Path("subtitles/b.vtt").read_text().endswith("\nmi\n\n")


def test_an_input_is_never_overwritten(motet, exported):
    assert motet("transcribe", exported, "a.wav", "-o", "a.wav")[0] == 2
    Path("list.csv").write_text("id,wav\nfirst,a.wav\n")
    for output in "a.wav", "list.csv":
        assert "is one of the inputs" in motet("transcribe", exported, "list.csv", "-o", output)[2]
    assert motet("transcribe", exported, "a.wav")[1] == "a do re\n"


def test_subtitles_break_at_pauses_and_keep_text_as_text():
    words = [Word(" <b>", 0.5, 1), Word(" R&D", 1.2, 1.5), Word(" -->", 3600, 3601.25)]
    assert formats.as_vtt(Transcript.of(words)) == (
        "WEBVTT\n\n00:00:00.500 --> 00:00:01.900\n&lt;b&gt; R&amp;D\n\n"
        "01:00:00.000 --> 01:00:01.650\n--&gt;\n\n"
    )
    assert formats.as_srt(Transcript.of(words)) == (
        "1\n00:00:00,500 --> 00:00:01,900\n<\u200bb> R&D\n\n"
        "2\n01:00:00,000 --> 01:00:01,650\n--\u200b>\n\n"
    )


def test_a_subtitle_has_at_most_two_short_lines():
    words = [Word(f" word{index}", index / 5, index / 5 + 0.1) for index in range(100)]
    cues = [
        cue.split("\n")[2:] for cue in formats.as_srt(Transcript.of(words)).strip().split("\n\n")
    ]
    assert all(len(cue) <= 2 and max(map(len, cue)) <= 42 for cue in cues)
    assert " ".join(line for cue in cues for line in cue) == Transcript.of(words)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_hour_takes_the_memory_of_six_minutes(exported, tmp_path):
    short, long = (measure(exported, tone_utterances(), minutes, tmp_path) for minutes in (6, 60))
    assert long.megabytes < 1.2 * short.megabytes
    assert short.errors == long.errors == 0


def test_an_unfinished_run_exports_its_best_checkpoint(motet, tmp_path):
    assert "has no model_draft" in motet("export", tmp_path)[2]
    arguments = tone_model(tmp_path)
    export_model("run/model_draft", **arguments, weights=False)
    assert "There is no checkpoint in run yet" in motet("export", "run")[2]

    modules = {f"modules.{name}": module for name, module in arguments["modules"].items()}
    modules["modules.only_for_training"] = torch.nn.Linear(1, 1)
    checkpointer = Checkpointer("run/checkpoints", modules, min_keys=["WER"])
    checkpointer.save_checkpoint({"epoch": 1, "optimizer_step": 9, "WER": 0.0})
    modules["modules.output"].weight.zero_()
    newest = checkpointer.save_checkpoint({"epoch": 2, "optimizer_step": 18, "WER": 100.0})

    status, out, _ = motet("export", "run")
    assert (status, out.endswith("(epoch 1, update 9).\n")) == (0, True)
    assert motet("transcribe", "run", "a.wav")[1] == "a do re\n"
    motet("export", "run", "--checkpoint", newest.path, "-o", "late")
    assert load_model("late").scores["valid"]["WER"] == 100
    assert motet("transcribe", "late", "a.wav")[1] == "a\n"


@pytest.mark.parametrize("index", ["config.json", "export.json"])
def test_a_model_in_another_format_is_never_overwritten(motet, exported, index):
    Path("other").mkdir()
    Path("other", index).write_text('{"files": {"tokens.txt": ""}}')
    Path("other/tokens.txt").write_text("a 1")
    model = "other" if index == "config.json" else exported
    status, _, err = motet("transcribe", model, "a.wav", "-o", "other/tokens.txt")
    assert (status, "tokens.txt" in err) == (2, True)
    assert Path("other/tokens.txt").read_text() == "a 1"
