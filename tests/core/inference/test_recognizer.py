import pickle
import random

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from motet.core.decoding import BeamSearch, write_arpa
from motet.core.inference import Transcript, Word, export_model, load_model
from motet.core.inference.transcript import join
from motet.core.nn import ctc_greedy_decode
from motet.core.text import SentencePiece
from motet.utils.errors import InputError
from tests.core.inference.tones import PITCH, SECONDS, say, tone_model

TEXT = "do re re fa mi"


def test_paths_arrays_and_tensors_at_any_rate(model, tmp_path):
    signal, fast = say(TEXT)[0], say(TEXT, 44100)[0]
    soundfile.write(tmp_path / "a.flac", np.stack([fast, fast], 1), 44100)
    inputs = [
        tmp_path / "a.flac",
        str(tmp_path / "a.flac"),
        signal,
        signal.astype(np.float64)[::-1][::-1],
        (signal * 32767).astype(">i2"),
        np.stack([signal, signal], 1),
        torch.from_numpy(signal)[None],
    ]
    assert model.transcribe(inputs) == [TEXT] * len(inputs)
    assert model.transcribe(fast, sample_rate=44100) == TEXT
    assert model.transcribe({"file": tmp_path / "a.flac", "offset": 0.6}) == "re fa mi"
    assert model.transcribe([]) == []
    assert model.transcribe(np.zeros(1, np.float32)) == ""


def test_words_have_their_times(model):
    signal, starts = say(TEXT)
    transcript = pickle.loads(pickle.dumps(model.transcribe(signal)))
    assert [word.text for word in transcript.words] == TEXT.split()
    assert [word.start for word in transcript.words] == pytest.approx(starts, abs=0.03)
    assert [word.end - SECONDS for word in transcript.words] == pytest.approx(starts, abs=0.03)


def test_batches_are_by_length_and_results_in_order(model):
    texts = [" ".join(["mi"] * count) for count in (1, 9, 2, 10, 1, 9)]
    shapes = []
    model.modules["output"].register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape[:2]))
    model.batch_seconds = 10
    assert model.transcribe(say(text)[0] for text in texts) == texts
    assert shapes == [(3, 311), (3, 71)]


@pytest.mark.parametrize("chunk_seconds", [2, 7.3, 40])
def test_no_word_is_lost_or_doubled_at_a_seam(model, tmp_path, chunk_seconds):
    draw = random.Random(0)
    words = draw.choices(list(PITCH), weights=[6, 1, 1, 1], k=250)
    pauses = draw.choices([0.03, 0.11, 0.4, 5], weights=[20, 9, 5, 1], k=len(words))
    signal, starts = say(" ".join(words), 22050, pauses)
    soundfile.write(tmp_path / "long.wav", signal, 22050)
    model.chunk_seconds = chunk_seconds
    for transcript in model.transcribe([tmp_path / "long.wav", signal], sample_rate=22050):
        assert transcript.split() == words
        assert [word.start for word in transcript.words] == pytest.approx(starts, abs=0.04)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.floats(-0.1, 0.1)), min_size=30, max_size=30))
def test_a_seam_holds_when_the_chunks_disagree_on_times(heard):
    first = [Word(text, 0.25 * i, 0.25 * i + 0.04) for i, (text, _) in enumerate(heard)]
    second = [
        Word(t, a + late, b + late) for (t, a, b), (_, late) in zip(first, heard, strict=True)
    ]
    pieces = [word for word in first if word.end < 6]
    join(pieces, [word for word in second if word.start > 2], 2, 6)
    assert [piece.text for piece in pieces] == [text for text, _ in heard]


def test_a_word_that_the_chunks_hear_differently_is_kept_once():
    pieces = [Word(" one", 1, 1.2), Word(" two", 3.9, 4)]
    join(pieces, [Word(" too", 4, 4.1), Word(" three", 7, 7.2)], 2, 6)
    assert Transcript.of(pieces) in ("one two three", "one too three")


def test_the_text_is_what_training_decodes(model, tmp_path):
    lines = ["the quick brown fox", "tʰ x² jumps over", "the lazy dog"]
    tokenizer = model.assets["tokenizer"] = SentencePiece(tmp_path, 40, lines, model_type="bpe")
    torch.manual_seed(0)
    model.modules["output"].resize(44).weight.data.normal_()
    model.modules["output"].weight.data -= model.modules["output"].weight.data.mean(0)
    model.modules["features"] = type(model.modules["features"])(n_mels=16)
    for signal in torch.randn(8, 16000):
        (tokens,) = ctc_greedy_decode(*model._run([signal]), blank_id=0)
        assert model.transcribe(signal) == tokenizer.decode(tokens)


def test_a_beam_search_moves_with_the_model_and_keeps_times(tmp_path):
    pytest.importorskip("flashlight")
    write_arpa([TEXT, "fa do"], tmp_path / "tones.arpa")
    arguments = tone_model(tmp_path)
    arguments["assets"]["decoder"] = BeamSearch(tmp_path / "tones.arpa", ["do", "re", "mi"])
    export_model(tmp_path / "model", **arguments)
    (tmp_path / "tones.arpa").unlink()
    model = load_model(tmp_path / "model")
    signal, starts = say("mi re re do")
    transcript = model.transcribe(signal)
    assert transcript == "mi re re do"
    assert [word.start for word in transcript.words] == pytest.approx(starts, abs=0.03)
    assert "fa" not in model.transcribe(say("do fa")[0])
    assert model.transcribe(np.zeros(800)) == ""


def test_one_bad_recording_does_not_lose_the_others(model, tmp_path):
    def fail_on_short_audio(_, inputs):
        if inputs[0].shape[1] < 5:
            raise RuntimeError("too few frames")

    model.modules["output"].register_forward_pre_hook(fail_on_short_audio)
    model.batch_seconds = 1
    good = say("do")[0]
    inputs = [good, tmp_path / "no.wav", good[:3000] * np.nan, good[:100], good]
    first, absent, nonfinite, short, last = model.transcribe_each(inputs)
    assert first == last == "do"
    assert "no.wav doesn't exist" in str(absent)
    assert "NaN" in str(nonfinite)
    assert "made the model fail: too few frames" in str(short)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.zeros((2, 16000)), r"not \[2, 16000\]. Transpose"),
        (np.zeros(0), "empty"),
        (np.zeros(9, np.int64), "floats, int16 or int32"),
        ([0.0, 0.1], "a file or its bytes, an array or a tensor, not float"),
        (b"RIFF", "can't be read as audio"),
    ],
)
def test_what_is_not_audio_is_refused(model, audio, message):
    with pytest.raises(InputError, match=message):
        model.transcribe(audio)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(exported):
    assert load_model(exported, device="cuda").transcribe(say(TEXT)[0]) == TEXT


def test_a_users_decoder_gets_tensors(model):
    model.assets["decoder"] = lambda scores, lengths, tokenizer: ["fa" for _ in lengths.tolist()]
    assert model.transcribe(say("do")[0]) == "fa"
