import re

import pytest
import torch

from motet.core.inference import Transcript, Word, formats
from motet.core.inference.transcript import in_seconds
from motet.core.metrics.alignment import display_width


def timed(pieces, seconds=0.25):
    return Transcript.of(Word(p, i * seconds, (i + 1) * seconds) for i, p in enumerate(pieces))


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        (" 我|用|i|Ph|one|说|：|“|好|”|。", "我 用 iPhone 说： “好”。"),
        (" 「|コ|ー|ヒ|ー|」|を|ち|ょ|っ|と", "「コー ヒー」 を ちょっ と"),
        (" เ|ร|า|ก|ิ|น| น|้|ำ", "เรา กิ น น้ำ"),
        (" ខ|្|ញ|ុ|ំ|ទ|ៅ", "ខ្ញុំ ទៅ"),
        (" 안|녕| don|'|t", "안녕 don't"),
    ],
)
def test_pieces_are_the_words_of_a_script_without_spaces(pieces, words):
    transcript = timed(pieces.split("|"))
    assert transcript == pieces.replace("|", "").strip()
    assert [word.text for word in transcript.words] == words.split()


@pytest.mark.parametrize("seconds", [0.05, 0.25, 7])
@pytest.mark.parametrize("sentence", ["我们明天去公园散步。", "ฉันกินข้าว", "we walk "])
def test_subtitles_keep_to_six_seconds_and_two_lines_in_any_script(sentence, seconds):
    transcript = timed(sentence * 12, seconds)
    cues = [cue.split("\n") for cue in formats.as_vtt(transcript).strip().split("\n\n")[1:]]
    for times, *lines in cues:
        start, end = (60 * int(m) + float(s) for m, s in re.findall(r":(\d+):([\d.]+)", times))
        assert 0 < end - start <= 6.001
        assert len(lines) <= 2 and max(map(display_width, lines)) <= 42
    space = " " * (" " in sentence)
    assert space.join(line for _, *lines in cues for line in lines) == transcript


def test_a_word_takes_in_no_pause_through_a_stray_letter_or_punctuation():
    pieces = [
        (" “", 0, 0.1),
        ("I", 0.1, 0.2),
        ("t", 15, 15.2),
        (" is", 15.3, 15.5),
        (".", 15.5, 20),
    ]
    assert Transcript.of(pieces).words == [("“It", 15, 15.2), ("is.", 15.3, 15.5)]


def test_words_that_have_no_alignment_stay_out_of_the_silence(model):
    scores = torch.zeros(100, len(model.tokenizer))
    scores[:, model.tokenizer.blank_id] = 1
    scores[60:80, -1] = 2
    first, last = Transcript.of(model._align(scores, "so la")).words
    assert (first.text, last.text) == ("so", "la")
    assert 60 <= first.start < first.end <= last.start < last.end <= 80


def test_no_word_reaches_past_the_recording():
    pieces = [Word(" a", 1, 3, 0.5), Word(" b", 4, 8, 0.25)]
    timed = in_seconds(pieces, frame_seconds=0.25, duration=1.125)
    assert timed == [(" a", 0.25, 0.75), (" b", 1.0, 1.125)]
    assert [word.confidence for word in timed] == [0.5, 0.25]
