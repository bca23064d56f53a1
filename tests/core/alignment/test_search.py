"""The spelling of a text, and the search against torchaudio's."""

import numpy as np
import pytest
import torch

from motet.core.alignment import viterbi
from motet.core.alignment.spelling import WILDCARD, Speller
from motet.core.dsp import forced_align
from motet.core.text import SentencePiece


@pytest.mark.parametrize("seed", range(10))
def test_without_gaps_and_limits_the_path_is_ctcs_own(seed, monkeypatch):
    for name in "GAP_IN_SENTENCE", "GAP_BETWEEN_SENTENCES", "MISHEARD":
        monkeypatch.setattr(viterbi, name, 1e4)
    rng = np.random.default_rng(seed)
    log_probs = torch.tensor(rng.normal(0, 3, (40, 5)), dtype=torch.float32).log_softmax(1)
    units = rng.integers(2, 5, 9)
    targets = viterbi.Targets(units, np.array([0, 2, 3, 7, 9]), np.ones(5, bool))
    scores = torch.cat([log_probs, log_probs.amax(1, keepdim=True)], 1).numpy()
    path = viterbi.best_path(
        targets, viterbi.FrameScores(scores, np.arange(5), np.ones(40), np.zeros(40))
    )
    expected, _ = forced_align(log_probs[None], torch.tensor(units)[None])
    assert np.where(path % 2, 0, units[path // 2]).tolist() == expected[0].tolist()


def speller_of(folder, text, model_type="char"):
    return Speller(SentencePiece(folder, None, [text], model_type=model_type))


@pytest.mark.parametrize(
    ("trained", "model_type", "written", "heard"),
    [
        ("ABCDEFNORSTUZ'", "char", "Don’t, Zoë! Straße", ["dont", "zoe", "strasse"]),
        ("café ñ", "char", "CAFE\u0301 çà", ["café", "ca"]),
        ("Ab. aB, c", "char", "AB c2 5%", ["ab", "c⁇", "⁇"]),
        ("I it's so", "word", "It’s I, SO?", ["its", "i", "so"]),
        ("the theme then", "unigram", "(Theme) -", ["theme", ""]),
        ("今天下雨", "char", "今天，下雪。", ["今", "天", "下", "⁇"]),
    ],
)
def test_text_is_spelled_as_the_model_can(tmp_path, trained, model_type, written, heard):
    speller = speller_of(tmp_path, trained, model_type)
    words = speller.words_of(written)
    assert "".join(word.space + word.text for word in words) == written
    spelled = ["".join(speller.letters[unit] for unit in word.units) for word in words]
    assert [each.replace("⁇⁇", "⁇") for each in spelled] == heard
    assert [WILDCARD in word.units for word in words] == ["⁇" in each for each in heard]


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ('A b." C d\ne? F', ['b."', "e?"]),
        ("a b\r\nc d\n\ne", ["b", "d"]),
        ("A B\nC", ["B"]),
        ("A b\n\nc d", ["b"]),
        ("今天。下雨", ["天。"]),
    ],
)
def test_sentences_end_at_marks_and_at_lines_that_were_not_wrapped(tmp_path, text, ends):
    words = speller_of(tmp_path, "abcdef今天下雨").words_of(text)
    assert [word.text for word in words if word.ends_sentence] == ends
