"""On speech in which a word is a chord of two tones, so that the model is unsure of it."""

import json
import pickle

import numpy as np
import pytest
import soundfile
import torch

from motet.core.cli import main
from motet.core.decoding import BeamSearch
from motet.core.decoding.ctc import CTCSearch
from motet.core.decoding.hotword_search import MOST_OPEN_FRAMES
from motet.core.decoding.hotwords import Hotwords
from motet.core.inference import Model, Transcript, Word, formats
from motet.utils.errors import InputError
from tests.benchmarks import confidence, hotwords, recognized
from tests.core.decoding.vocabularies import vocabulary
from tests.core.inference.tones import say

# The model hears "do re mi", but "fa" is nearly as likely as "re".
UNSURE = say("do re mi")[0] * 0.5 + say("do fa mi")[0] * 0.49


@pytest.fixture(autouse=True)
def spikes(monkeypatch):
    """Like a trained CTC model, write a word in one frame, which here is its loudest."""
    encode = Model.encode

    def spiky(*arguments):
        logits, lengths = encode(*arguments)
        loudest = logits[..., 1:].amax(-1)
        is_peak = loudest == torch.max_pool1d(loudest, 21, 1, 10)
        logits[..., 0] += 1000 * ~is_peak
        return logits, lengths

    monkeypatch.setattr(Model, "encode", spiky)


def test_a_hotword_decides_a_close_call_and_nothing_else(model):
    assert model.transcribe(UNSURE) == "do re mi"
    model.set_hotwords(["Fa Mi"], 2)
    assert model.transcribe([UNSURE, say("do re mi")[0]]) == ["do fa mi", "do re mi"]
    assert model.decode(*model._run([torch.from_numpy(UNSURE)]), greedy=True) == ["do re mi"]
    model.set_hotwords(["fa do"], 2)
    assert model.transcribe(UNSURE) == "do re mi"
    model.set_hotwords([])
    assert model.hotwords is None


def test_a_model_that_cannot_take_hotwords_says_so(model):
    model.takes_hotwords = False
    with pytest.raises(InputError, match="need a CTC model or a transducer"):
        model.set_hotwords(["fa"])


def test_the_commands_take_a_file_and_never_replace_it(exported, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", UNSURE, 16000)
    (tmp_path / "test.csv").write_text("id,wav,text\na,a.wav,do fa mi\n")
    (tmp_path / "hot.txt").write_text("FA MI\n")
    flags = [str(exported), "test.csv", "--hotwords", "hot.txt", "--hotword_weight", "2"]
    assert main(["transcribe", *flags]) == 0
    assert capsys.readouterr().out == "a do fa mi\n"
    assert main(["evaluate", *flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["test.csv"]["WER"] == 0
    assert main(["transcribe", *flags, "-o", "hot.txt"]) == 2
    assert (tmp_path / "hot.txt").read_text() == "FA MI\n"
    assert main(["transcribe", *flags[:2], *flags[4:]]) == 2
    assert "needs --hotwords" in capsys.readouterr().err


@pytest.mark.parametrize("way", ["whole", "chunks", "hotwords", "decoder"])
def test_the_unsure_word_has_the_low_confidence(model, way):
    if way == "chunks":
        model.chunk_seconds = 2
    elif way == "hotwords":
        model.set_hotwords(["fa mi"], 2)
    elif way == "decoder":
        pytest.importorskip("flashlight")
        model.assets["decoder"] = BeamSearch(words=["do", "re", "mi"])
    words = pickle.loads(pickle.dumps(model.transcribe(np.tile(UNSURE, 5)))).words
    found = np.reshape([word.confidence for word in words], (5, 3))
    assert ((found[:, 1] > 0.1) & (found[:, 1] < 0.9)).all()
    assert (found[:, [0, 2]] > 0.99).all()


def test_confidence_is_the_product_over_letters_and_spaces():
    scored = [("a", 0.5), ("b", 0.8), (",", 0.1), (" ", 0.5), ("c", 0.9), (" d", float("nan"))]
    transcript = Transcript.of(Word(text, 1, 2, chance) for text, chance in scored)
    assert [word.confidence for word in transcript.words] == [0.2, 0.45, 0]
    assert transcript.words[0] == ("ab,", 1, 2)
    assert transcript.words[0]._replace(end=3).confidence == 0.2
    assert formats.as_ctm("x", transcript).startswith("x 1 1.000 1.000 ab, 0.20000\n")
    assert json.loads(formats.as_json("x", transcript))["words"][1]["confidence"] == 0.45
    assert formats.as_ctm("x", Transcript.of([Word("a", 1, 2)])) == "x 1 1.000 1.000 a\n"


@pytest.mark.parametrize("phrases", [None, ["ab", "a ba"]])
def test_a_search_in_chunks_gives_the_tokens_of_the_whole(phrases):
    graph = phrases and Hotwords(phrases, vocabulary("▁", "a", "b"))
    log_probs = (2 * torch.randn(200, 5, generator=torch.manual_seed(0))).log_softmax(-1)
    whole, chunked = CTCSearch(0, graph), CTCSearch(0, graph)
    tokens = [token for part in log_probs.tensor_split(250) for token in chunked.step(part)]
    expected = whole.step(log_probs) + whole.unfinished()
    assert [token[:3] for token in tokens + chunked.unfinished()] == [t[:3] for t in expected]
    for id, start, end, probability in tokens:
        assert probability == pytest.approx(log_probs[start:end, id].max().exp().item())


def test_the_benchmarks_count_rightly(model, capsys):
    encoded = model._run([torch.from_numpy(UNSURE)])
    utterances = [recognized.Utterance(["do", "fa", "mi"], *encoded)]
    assert hotwords.hotword_list(utterances, ["do re mi la la"]) == ["fa", "re"]
    confidence.report(model, utterances)
    hotwords.compare(model, utterances, ["fa"], [4])
    out = capsys.readouterr().out
    assert "3 words, 1 wrong, AUC 1.000" in out
    assert "no hotwords  rare 100.00% (1 in 1), others 0.00% (0 in 2)" in out
    assert "weight 4     rare 0.00% (0 in 1), others 0.00% (0 in 2)" in out


@pytest.mark.parametrize(("phrases", "held"), [(None, 3), (["ab"], 3), (["ab"], 0)])
def test_a_search_holds_few_frames_in_an_endless_token_or_silence(phrases, held):
    search = CTCSearch(0, phrases and Hotwords(phrases, vocabulary("▁", "a", "b")))
    search.step(torch.tensor([[-1.0, -50, -50, -1, -1]]))
    for _ in range(10):
        search.step(50 * torch.eye(5)[[held] * 100] - 50)
    assert len(search._frames) <= MOST_OPEN_FRAMES
    if held:
        assert search.unfinished()[-1][::2] == (held, 1001)
