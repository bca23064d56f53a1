"""`model.align` and `motet align`, on a language of tones."""

import json
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from motet.core.alignment import anchors
from motet.core.data import read_manifest
from motet.core.inference import Recognizer
from motet.utils.errors import InputError
from tests.core.inference.tones import PITCH, SECONDS, say


def tune(count, seed):
    return random.Random(seed).choices(list(PITCH), k=count)


def assert_placed(words, starts):
    assert [word.start for word in words] == pytest.approx(starts, abs=0.04)
    assert [word.end - SECONDS for word in words] == pytest.approx(starts, abs=0.04)


def test_words_come_back_as_written(model):
    samples, starts = say("do re mi fa do")
    text = model.align(samples, '  “Do,  RÉ —\r\nmi-fa" do…\n')
    assert text == '“Do, RÉ — mi-fa" do…'
    do, re, dash, both, last = text.words
    assert [word.text for word in text.words] == text.split()
    assert_placed([do, re, last], [*starts[:2], starts[4]])
    assert both[1:] == pytest.approx((starts[2], starts[3] + SECONDS), abs=0.04)
    assert dash.start == dash.end == re.end
    assert min(word.confidence for word in (do, re, both, last)) > 0.9


@pytest.mark.parametrize("unwritable", ["1984", "&", "猫"])
def test_what_the_model_cannot_write_takes_the_speech_in_its_place(model, unwritable):
    samples, starts = say("do re mi mi fa do")
    *_, word, fa, _ = model.align(samples, f"do re {unwritable} fa do").words
    assert word[1:] == pytest.approx((starts[2], starts[3] + SECONDS), abs=0.04)
    assert word.confidence == 0
    assert_placed([fa], [starts[4]])


def test_a_misspelt_word_keeps_its_place_with_a_low_confidence(model):
    samples, starts = say("do re mi fa do")
    words = model.align(samples, "do re do fa do").words
    assert starts[2] - 0.1 <= words[2].start < words[2].end <= starts[3]
    assert [word.confidence > 0.5 for word in words] == [True, True, False, True, True]


@pytest.mark.parametrize("joint", [".\n", " "])
def test_omitted_speech_and_unspoken_text_are_passed_over_across_chunks(model, joint):
    sentences = [tune(30, seed) for seed in range(9)]
    said = [word for number in (0, 1, 2, 3, 4, 5, 6) for word in sentences[number]]
    samples, starts = say(" ".join(said), pauses=[0.1 + (n % 30 == 0) for n in range(len(said))])
    model.chunk_seconds = 11
    written = [1, 2, 7, 3, 5, 6, 8]
    words = model.align(samples, joint.join(" ".join(sentences[n]) for n in written)).words
    # Without the sentences' ends, a few tones beside a gap fit on either side of it.
    doubt = 0 if "." in joint else 3
    for place, number in enumerate(written):
        found = words[30 * place + doubt : 30 * place + 30 - doubt]
        if number < 7:
            assert_placed(found, starts[30 * number + doubt : 30 * number + 30 - doubt])
        else:
            assert {(word.end - word.start, word.confidence) for word in found} == {(0, 0)}
    times = [time for word in words for time in word[1:]]
    assert times == sorted(times)


def test_a_span_covers_the_sound_around_a_spike(model):
    model.modules["output"].bias.data[model.tokenizer.blank_id] = 32
    samples, starts = say("do re mi", pauses=[1, 0.05, 1])
    assert max(word.end - word.start for word in model.transcribe(samples).words) < SECONDS / 2
    assert_placed(model.align(samples, "do re mi").words, starts)


def test_a_recording_that_repeats_itself_is_aligned(model):
    text = " ".join(tune(12, 0) * 20)
    samples, starts = say(text)
    assert_placed(model.align(samples, text).words, starts)


def test_the_search_stays_small_when_nothing_agrees(model, monkeypatch):
    monkeypatch.setattr(anchors, "MOST_CELLS", 1 << 16)
    samples, _ = say("do " * 50)
    model.align(samples, "do")
    tracemalloc.start()
    words = model.align(samples, "re mi " * 750).words
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # One trellis for it all would take 27 MB.
    assert len(words) == 1500 and max(word.confidence for word in words) < 0.1


@pytest.mark.parametrize(
    ("said", "text"), [("", "do re mi fa"), ("do", ""), ("do", "…"), ("do", "do " * 500)]
)
def test_silence_no_text_and_too_much_text(model, said, text):
    samples = say(said)[0]
    words = model.align(samples, text).words
    assert [word.text for word in words] == text.split()
    assert all(0 <= word.start <= word.end <= len(samples) / 16000 for word in words)
    assert sum(word.confidence > 0.5 for word in words) <= len(said.split())


def test_bad_arguments(model):
    samples = say("do")[0]
    with pytest.raises(InputError, match="can't write most words of the text, such as 'да'"):
        model.align(samples, "да нет do")
    with pytest.raises(InputError, match="is a str, not PosixPath"):
        model.align(samples, Path("text.txt"))
    with pytest.raises(InputError, match="empty"):
        model.align(np.zeros(0), "do")
    with pytest.raises(InputError, match="needs a CTC model"):
        Recognizer._alignment(model, samples, "do")


@pytest.fixture
def talk(motet):
    soundfile.write("talk.wav", say("do re mi fa", 22050, [0.5, 0.1, 2, 0.1])[0], 22050)
    Path("talk.txt").write_text('"Do ré."\nFa fa re re do do.\nMi — fa!', encoding="utf-16")


def test_the_command_prints_every_word_and_warns_of_the_unspoken(motet, exported, talk):
    status, out, err = motet("align", exported, "talk.wav", "talk.txt")
    rows = [line.split() for line in out.splitlines()]
    assert (status, err) == (0, "motet: 6 of 11 words not heard, such as 'Fa' at 1.0 s.\n")
    assert [(row[4], round(float(row[2]), 1)) for row in rows if float(row[3])] == [
        *(('"Do', 0.5), ('ré."', 0.8), ("Mi", 3.0), ("fa!", 3.3))
    ]
    [found] = json.loads(motet("align", exported, "talk.wav", "talk.txt", "--format", "json")[1])
    assert [word["word"] for word in found["words"]] == [row[4] for row in rows]


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("talk.TextGrid", ['"Do', 'ré."', "Mi —", "fa!"]),
        ("talk.srt", ['"Do ré."', "Mi — fa!"]),
        ("talk.vtt", ['"Do ré."', "Mi — fa!"]),
    ],
)
def test_annotations_hold_what_was_spoken_and_serve_as_text(motet, exported, talk, name, texts):
    assert motet("align", exported, "talk.wav", "talk.txt", "-o", name)[:2] == (0, "")
    assert read_manifest(name)["text"].to_pylist() == texts
    again = motet("align", exported, "talk.wav", name, "--format", "text")
    assert again == (0, 'talk "Do ré." Mi — fa!\n', "")


def test_only_an_annotation_that_motet_wrote_is_replaced(motet, exported, talk):
    command = "align", exported, "talk.wav", "talk.txt", "-o", "talk.TextGrid"
    assert motet(*command)[0] == motet(*command)[0] == 0
    edited = Path("talk.TextGrid").read_text().replace("fa!", "fa?")
    Path("talk.TextGrid").write_text(edited, encoding="utf-16")
    assert motet(*command)[0] == 2 and Path("talk.TextGrid").read_text("utf-16") == edited


def test_the_command_names_a_bad_input(motet, exported, talk):
    Path("empty.txt").touch()
    soundfile.write("other.wav", say("do")[0], 16000)
    for audio, text, message in [
        ("talk.wav", "gone.txt", "gone.txt can't be read"),
        ("talk.wav", "empty.txt", "empty.txt holds no text"),
        ("talk.wav", "talk.wav", "talk.wav"),
        ("gone.wav", "talk.txt", "gone.wav"),
        (".", "talk.txt", "holds several recordings"),
    ]:
        status, out, err = motet("align", exported, audio, text)
        assert (status, out) == (2, "") and message in err
