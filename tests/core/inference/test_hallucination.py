"""The guards of long recordings, with a Whisper whose search is scripted by what it hears."""

import pytest
import torch

from motet.core import load_model
from motet.core.data import read_audio
from motet.core.inference.hallucination import is_hiss, is_silence
from motet.core.inference.seq2seq import Heard
from motet.core.inference.transcript import Word
from motet.core.pretrained.whisper import Transcription
from motet.templates.demo import FOLDER
from tests.recipes import tiny

RATE = 16000


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return tiny.make_whisper(tmp_path_factory.mktemp("whisper"), init_std=0.5)


def test_a_long_silence_has_no_text_and_tokens_have_probabilities(whisper):
    model = load_model(whisper)
    assert model.transcribe(torch.zeros(RATE))  # As transformers has it.
    assert model.transcribe(torch.zeros(10 * RATE)) == ""
    [pieces] = model.search(*model.encode(torch.zeros(1, RATE), torch.tensor([RATE])))
    assert pieces and all(0 < piece.confidence <= 1 for piece in pieces)


@pytest.mark.parametrize(
    ("tokens", "probability", "no_speech", "expected"),
    [(1, 0.6, 0.94, True), (40, 0.3, 0.7, True), (40, 0.7, 0.7, False), (1, 0.3, 0.5, False)],
)
def test_silence_is_where_the_model_says_so_and_has_little_else(
    tokens, probability, no_speech, expected
):
    found = Transcription([], [1] * tokens, [probability] * tokens, no_speech)
    assert is_silence(found) == expected


def test_quiet_speech_is_no_hiss():
    hiss = torch.randn(20 * RATE, generator=torch.Generator().manual_seed(0)) / 1000
    assert is_hiss(hiss, RATE) and is_hiss(torch.cat([torch.zeros(RATE), hiss]), RATE)
    for path in sorted((FOLDER / "audio").iterdir())[::50]:
        speech = read_audio(path, RATE)
        speech = torch.nn.functional.pad(speech / speech.std(), (RATE, 19 * RATE - len(speech)))
        assert not is_hiss(hiss + speech / 1000, RATE)


def transcribed(whisper, said, stuck):
    """A word is said each second. From `stuck` on, a chunk of over 20 s repeats one."""

    def recognize(signals):
        for signal in signals:
            start, end = float(signal[0]), float(signal[-1])
            seconds = [s for s in range(len(said)) if start <= s and s + 0.5 <= end]
            heard = Heard(Word(f" {said[s]}", s - start, s - start + 0.5) for s in seconds)
            if stuck in seconds and end - start > 20:
                place = seconds.index(stuck)
                heard[place:] = [heard[place]] * 200
            yield heard

    model = load_model(whisper)
    model.chunk_seconds, model._recognize = 30, lambda signals: list(recognize(signals))
    return model.transcribe(torch.arange(len(said) * RATE) / RATE).split()


def test_what_a_loop_hid_is_heard_again(whisper):
    said = [f"w{second}" for second in range(50)]
    assert transcribed(whisper, said, stuck=8) == said


def test_a_repetition_that_was_said_stays(whisper):
    said = ["one", "two", "three"] * 18
    assert transcribed(whisper, said, stuck=None) == said
