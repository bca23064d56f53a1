"""`motet segment`: by text on a language of tones, and by the detector on the demo's speech."""

import random
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from motet.core import load_model
from motet.core.data import read_audio, read_manifest, write_manifest
from motet.core.decoding import BeamSearch
from motet.core.segmenting import detector
from motet.core.segmenting.cache import ResultCache
from motet.core.segmenting.cuts import Lengths, Sound, cut
from motet.templates import demo
from tests.core.inference.tones import PITCH, say
from tests.recipes import tiny

SENTENCES = [" ".join(random.Random(seed).choices(list(PITCH), k=8)) for seed in range(6)]
WRITTEN = [f"{text.capitalize()}." for text in SENTENCES]


def record(path, sentences, pause=0.5):
    pauses = [0.1 if n else pause for text in sentences for n in range(len(text.split()))]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, say(" ".join(sentences), pauses=pauses)[0], 16000)


def rows_in(path="out.csv"):
    return read_manifest(path).to_pylist()


def assert_true_to_their_audio(rows, model):
    heard = model.transcribe([row["wav"] for row in rows])
    assert heard == [row["text"].lower().replace(".", "") for row in rows]


@pytest.fixture
def segment(motet, exported):
    record("talks/ann/a.wav", SENTENCES[:4])
    Path("talks/ann/a.txt").write_text(" ".join(WRITTEN[:4]))
    return lambda source="talks", *more: motet(
        "segment", source, "out.csv", "--model", exported, *more
    )


def test_sentences_become_utterances_and_no_audio_is_copied(segment, model):
    record("talks/bob/b.flac", SENTENCES[4:])
    Path("talks/bob/b.txt").write_text("\r\n".join(SENTENCES[4:]))
    assert segment() == (0, "out.csv: 6 utterances, 0:00:16 of 0:00:17 in 2 recordings.\n", "")
    rows = rows_in()
    assert [row["text"] for row in rows] == WRITTEN[:4] + SENTENCES[4:]
    assert [row["speaker"] for row in rows] == ["ann"] * 4 + ["bob"] * 2
    assert {(row["text_source"], float(row["mismatch"])) for row in rows} == {("aligned", 0)}
    assert {Path(row["wav"]["file"]).name for row in rows} == {"a.wav", "b.flac"}
    assert_true_to_their_audio(rows, model)


@pytest.mark.parametrize(("shortest", "longest"), [(0.5, 1.5), (4, 7)])
def test_utterances_keep_to_the_lengths(segment, model, shortest, longest):
    assert segment("talks/ann/a.wav", "--min_seconds", shortest, "--max_seconds", longest)[0] == 0
    rows = rows_in()
    assert all(shortest <= row["duration"] <= longest for row in rows)
    assert " ".join(row["text"] for row in rows) == " ".join(WRITTEN[:4])
    assert_true_to_their_audio(rows, model)


def test_what_aligns_badly_is_left_out_and_counted(segment):
    record("talks/ann/a.wav", [*SENTENCES[:4], "do re mi fa do re mi fa", SENTENCES[4]])
    texts = [WRITTEN[0], WRITTEN[2], WRITTEN[5], WRITTEN[3], "Do re mi do do re do fa.", WRITTEN[4]]
    Path("talks/ann/a.txt").write_text(" ".join(texts))
    _, out, _ = segment("talks", "--max_mismatch", 0.1)
    assert [row["text"] for row in rows_in()] == [WRITTEN[n] for n in (0, 2, 3, 4)]
    assert [" ".join(line.split()) for line in out.splitlines()[2:5]] == [
        "speech that the text omits 0:00:02 - a at 0:00:03",
        f"text that wasn't heard - 8 a at 0:00:08: '{WRITTEN[5]}'",
        f"text that fits badly 0:00:02 8 a at 0:00:12: '{texts[4]}'",
    ]
    segment("talks", "--max_mismatch", 0.5)
    assert len(rows_in()) == 5


@pytest.mark.parametrize("source", ["subs", "subs/b.wav", "subs/b.vtt", "."])
def test_subtitles_are_timed_anew_and_cut_where_the_speaker_changes(segment, model, source):
    record("subs/b.wav", SENTENCES[:3], pause=0.2)
    cues = zip(["Ann", "Ann", "Bob"], SENTENCES, strict=False)
    lines = (f"00:0{n}.000 --> 00:0{n}.500\n<v {who}>{text}" for n, (who, text) in enumerate(cues))
    Path("subs/b.vtt").write_text("WEBVTT\n\n" + "\n\n".join(lines))
    assert segment(source)[0] == 0
    rows = [row for row in rows_in() if row["id"].startswith("b-0")]
    assert (rows[-1]["speaker"], rows[-1]["text"]) == ("Bob", SENTENCES[2])
    assert {row["speaker"] for row in rows[:-1]} == {"Ann"}
    assert " ".join(row["text"] for row in rows[:-1]) == " ".join(SENTENCES[:2])
    assert_true_to_their_audio(rows, model)


@pytest.mark.parametrize("stray", ["\n12\n", "\n♪\n", " 5.\n"])
def test_a_number_or_a_note_does_not_pass_for_the_speech_that_the_text_omits(segment, model, stray):
    record("talks/ann/a.wav", [SENTENCES[0], " ".join(SENTENCES[1:4]), SENTENCES[4]])
    Path("talks/ann/a.txt").write_text(f"{SENTENCES[0]}{stray}{SENTENCES[4]}")
    assert "left out" in segment()[1]
    rows = rows_in()
    assert SENTENCES[4] in rows[-1]["text"]
    for row in rows:
        assert len(model.transcribe(row["wav"]).split()) <= len(row["text"].split()) + 1
        assert any(map(str.isalpha, row["text"]))


def test_an_abbreviation_is_judged_with_its_sentence(segment):
    record("talks/ann/a.wav", [f"do re mi {SENTENCES[0]}", SENTENCES[1]])
    Path("talks/ann/a.txt").write_text(f"Do-mi. {WRITTEN[0]} {WRITTEN[1]}")
    assert segment()[0] == 0
    assert [row["text"] for row in rows_in()] == [f"Do-mi. {WRITTEN[0]}", WRITTEN[1]]


def subtitle(path, text):
    Path(path).write_text(f"1\n00:00:00,000 --> 00:00:02,000\n{text}\n")


def test_each_recording_of_a_folder_is_read_in_its_own_way(segment, caplog):
    record("talks/ann/a.flac", SENTENCES[:4])
    for name in "b.wav", "c.wav", "d.wav":
        record(f"talks/ann/{name}", SENTENCES[4:5])
    subtitle("talks/ann/b.srt", WRITTEN[4])
    subtitle("talks/ann/c.srt", "do\n\nre")
    status, out, err = segment()
    assert status == 1 and "in 3 recordings" in out and "c.srt" in err and not caplog.text
    aligned = [row for row in rows_in() if row["text_source"] == "aligned"]
    assert [row["text"] for row in aligned] == WRITTEN[:5]
    status, out, _ = segment("talks", "--ignore_text")
    assert "in 4 recordings" in out


@pytest.mark.parametrize("source", ["talks", "talks/ann/a.wav"])
def test_spans_from_prefers_the_annotation_to_the_transcript(segment, source):
    subtitle("talks/ann/a.srt", WRITTEN[1])
    segment(source, "--spans_from", "srt")
    assert [row["text"] for row in rows_in()] == WRITTEN[1:2]


def test_a_transcript_in_a_folder_of_its_own_keeps_its_lines(segment):
    Path("talks/ann/a.txt").unlink()
    Path("talks/text").mkdir()
    Path("talks/text/a.txt").write_text("\n".join(SENTENCES[:4]))
    segment()
    assert [row["text"] for row in rows_in()] == SENTENCES[:4]


def test_a_models_text_stays_marked_when_it_is_cut_again(segment):
    marks = {"text_source": "model-labelled", "language": "tones"}
    write_manifest("in.jsonl", [{"id": "x", "wav": "talks/ann/a.wav", "text": WRITTEN[0], **marks}])
    segment("in.jsonl")
    assert rows_in()[0].items() >= marks.items()


def test_a_hub_model_that_lacks_its_mask_embedding_is_known_again(segment):
    tiny.make_wav2vec2(Path("hub"), num_hidden_layers=1, mask_time_prob=0.05)
    weights = load_file("hub/model.safetensors")
    del weights["wav2vec2.masked_spec_embed"]
    save_file(weights, "hub/model.safetensors")
    for reused in 0, 1:
        (cache := ResultCache(load_model("hub"))).result("talks/ann/a.wav", None, list)
        assert cache.reused == reused


def test_another_decoder_or_word_list_is_not_served_from_the_cache(segment, model):
    def reused(**settings):
        model.assets = {**model.assets, "decoder": BeamSearch(words="words.txt", **settings)}
        (cache := ResultCache(model)).result("talks/ann/a.wav", None, list)
        return cache.reused

    Path("words.txt").write_text("do")
    assert [reused(), reused(), reused(beam_size=3)] == [0, 1, 0]
    Path("words.txt").write_text("do\nre")
    assert not reused()


def test_a_manifests_segment_of_one_channel_is_cut_in_its_files_time(segment, model):
    samples, rate = soundfile.read("talks/ann/a.wav")
    soundfile.write("two.wav", np.stack([samples[::-1], samples], 1), rate)
    wav = {"file": "two.wav", "start": 3 * rate, "stop": len(samples), "channel": 1}
    write_manifest("in.jsonl", [{"id": "x", "wav": wav, "text": " ".join(WRITTEN[1:4])}])
    assert segment("in.jsonl")[0] == 0
    assert [row["text"] for row in rows_in()] == WRITTEN[1:4]
    assert_true_to_their_audio(rows_in(), model)


def test_a_bad_recording_loses_no_other_and_the_next_run_does_only_what_changed(segment):
    Path("talks/ann/b.wav").write_text("not audio")
    Path("talks/ann/b.txt").write_text(WRITTEN[4])
    status, _, err = segment()
    assert (status, len(rows_in())) == (1, 4) and err.startswith("motet: b: ")
    record("talks/ann/b.wav", SENTENCES[4:5])
    assert segment()[::2] == (0, "motet: took 1 recording from an earlier run.\n")
    whole = Path("out.csv").read_bytes()
    assert "took 2 recordings" in segment()[2] and Path("out.csv").read_bytes() == whole
    Path("talks/ann/a.txt").write_text(" ".join(WRITTEN[:3]))
    assert "took 1 recording" in segment()[2] and len(rows_in()) == 4
    assert segment("talks", "--chunk_seconds", 9)[2] == ""


def test_bad_arguments_and_an_edited_manifest(segment, motet):
    for result, message in [
        (motet("segment", "talks", "out.csv"), "needs a CTC model"),
        (motet("segment", "talks", "data"), "OUT is a manifest's name"),
        (segment("talks", "--min_seconds", 30), "--min_seconds"),
        (segment("talks", "--max_mismatch", 30), "--max_mismatch"),
        (segment("tlaks"), "Did you mean 'talks'"),
    ]:
        assert result[0] == 2 and message in result[2]
    Path("out.csv").write_text("mine")
    assert segment()[0] == 2 and Path("out.csv").read_text() == "mine"
    assert segment("talks", "--force")[0] == 0


def test_a_wrong_text_writes_nothing(segment):
    record("talks/ann/a.wav", ["do do do do do do"])
    Path("talks/ann/a.txt").write_text("re mi fa re mi fa")
    status, out, err = segment()
    assert status == 1 and "a.wav gave no utterance" in err and not Path("out.csv").exists()
    assert out.startswith("Nothing was written")


@given(
    st.lists(st.tuples(st.floats(0, 2), st.floats(0.02, 3), *[st.booleans()] * 3), max_size=12),
    st.floats(0, 3),
    st.floats(1, 6),
    st.booleans(),
)
def test_pieces_hold_whole_wanted_sounds_and_never_overlap(parts, shortest, more, may_lose):
    sounds, now = [], 0
    for pause, seconds, *flags in parts:
        sounds.append(Sound(now + pause, now := now + pause + seconds, *flags))
    pieces = cut(sounds, now, Lengths(shortest, shortest + more), may_lose)
    assert all(a.end <= b.start for a, b in pairwise(pieces))
    for own, start, end in pieces:
        assert (
            shortest - 1e-9 <= end - start <= shortest + more + 1e-9
            and 0 <= start < end <= now + 1e-9
        )
        assert [s for s in sounds if s.end > start + 0.002 and s.start < end - 0.002] == sounds[own]
        assert all(s.is_wanted for s in sounds[own]) and not any(
            s.is_final for s in sounds[own][:-1]
        )


def test_a_long_sentence_is_cut_at_its_longest_pause():
    sounds = [Sound(0, 3), Sound(3.3, 6), Sound(6.6, 9), Sound(9.2, 12)]
    assert [piece[1:] for piece in cut(sounds, 12, Lengths(1, 10))] == [(0, 6.2), (6.4, 12)]


@pytest.fixture
def spoken(motet):
    """Four utterances of synthetic speech, each after 3 s of silence."""
    rows = read_manifest(demo.FOLDER / "test.csv").to_pylist()[::18]
    signals = [torch.cat([torch.zeros(48000), read_audio(row["wav"], 16000)]) for row in rows]
    soundfile.write("long.wav", torch.cat(signals).numpy(), 16000)
    ends = np.cumsum([len(signal) / 16000 for signal in signals])
    return [(end - row["duration"], end) for row, end in zip(rows, ends, strict=True)]


def test_without_text_the_detector_finds_the_speech_in_several_threads(motet, spoken, monkeypatch):
    monkeypatch.setattr(detector, "WINDOW_FRAMES", 125)
    monkeypatch.setattr(detector, "WINDOWS_A_TASK", 2)
    monkeypatch.setattr(detector, "TASK_SECONDS", 8)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert motet("segment", "long.wav", "out.jsonl")[::2] == (0, "")
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    rows = rows_in("out.jsonl")
    assert rows[0].keys() == {"id", "wav", "duration"}
    found = [(row["wav"]["offset"], row["wav"]["offset"] + row["duration"]) for row in rows]
    assert np.abs(np.subtract(found, spoken)).max() < 0.4


def test_speech_without_a_pause_is_divided_and_none_is_lost(motet, spoken):
    _, out, _ = motet("segment", "long.wav", "out.csv", "--min_seconds", 0, "--max_seconds", 1)
    assert max(row["duration"] for row in rows_in()) <= 1 and "left out" not in out


def test_a_models_transcripts_are_marked_and_transcribe_skips_the_rest(
    motet, spoken, exported, model
):
    Path("long.txt").write_text("not this")
    _, out, _ = motet("segment", "long.wav", "out.csv", "--model", exported, "--ignore_text")
    rows = rows_in()
    assert {row["text_source"] for row in rows} == {"model-labelled"} and "Model-labelled" in out
    assert_true_to_their_audio(rows, model)

    with soundfile.SoundFile("long.wav", "r+") as file:
        file.seek(0, soundfile.SEEK_END)
        file.write(say("fa", pauses=[3])[0])
    starts = []
    for flags in [], ["--vad"]:
        status, out, _ = motet(
            "transcribe", exported, "long.wav", "gone.wav", "--format", "ctm", *flags
        )
        starts.append([float(line.split()[2]) for line in out.splitlines()])
        assert status == 1
    assert starts[0][-1] > spoken[-1][1] > starts[1][-1] > spoken[-1][0]
    assert all(any(a - 0.1 < start < b for a, b in spoken) for start in starts[1])


def test_a_missing_detector_is_named(motet, spoken, monkeypatch):
    monkeypatch.setitem(sys.modules, "silero_vad", None)
    status, _, err = motet("segment", "long.wav", "out.csv")
    assert status == 2 and "motet[vad]" in err
