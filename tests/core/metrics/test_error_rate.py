import io
import math

import jiwer
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from motet.core.metrics import Alignment, ErrorRate

sentences = st.lists(st.sampled_from(["a", "b", "ab", "é", "猫"]), max_size=9).map(" ".join)


def scored(hypotheses, references):
    metric = ErrorRate()
    metric.append([f"u{number}" for number in range(len(references))], hypotheses, references)
    return metric


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6))
def test_counts_and_rates_agree_with_jiwer(pairs):
    references, hypotheses = map(list, zip(*pairs, strict=True))
    ours, theirs = scored(hypotheses, references), jiwer.process_words(references, hypotheses)
    for count in ("substitutions", "deletions", "insertions"):
        assert ours.summarize(count) == getattr(theirs, count)
    rates = [theirs.wer, jiwer.cer(references, hypotheses)] if any(references) else [math.nan] * 2
    for name, rate in zip(("WER", "CER"), rates, strict=True):
        assert ours.summarize(name) == pytest.approx(100 * rate, nan_ok=True)


@given(sentences, sentences)
def test_an_alignment_spells_out_both_sides(reference, hypothesis):
    alignment = Alignment("u", reference, hypothesis)
    assert [edit.reference for edit in alignment if edit.reference] == reference.split()
    assert [edit.hypothesis for edit in alignment if edit.hypothesis] == hypothesis.split()
    assert sum(edit.operation != "=" for edit in alignment) == alignment.errors


def test_tokens_may_be_lists_or_tensors():
    metric = scored([["a", "b"], torch.tensor([1, 2, 3])], ["a b", [1, 3]])
    assert metric.summarize("WER") == 25
    assert [alignment.hypothesis for alignment in metric.alignments] == ["a b", "1 2 3"]


@pytest.mark.parametrize("hypotheses", [[], ["", ""], ["uh", ""]])
def test_no_reference_word_is_not_a_perfect_score(hypotheses):
    summary = scored(hypotheses, [""] * len(hypotheses)).summarize()
    assert math.isnan(summary["WER"]) and math.isnan(summary["CER"])
    assert summary["insertions"] == hypotheses.count("uh")


def test_stats_go_to_a_path_or_a_stream(tmp_path):
    metric = scored(["猫 sat up", ""], ["cat sat", ""])
    metric.write_stats(tmp_path / "new/wer.txt")
    metric.write_stats(stream := io.StringIO())
    assert stream.getvalue() == (tmp_path / "new/wer.txt").read_text(encoding="utf-8")
    assert stream.getvalue().splitlines() == [
        "WER 100.00%  2 in 2 words: 1 substitution, 0 deletions, 1 insertion",
        "CER  85.71%  6 in 7 characters",
        "SER  50.00%  1 in 2 utterances",
        "",
        "u0: 2 errors in 2 words",
        "REF  cat sat **",
        "HYP  猫  sat up",
        "     S       I",
        "",
        "u1: 0 errors in 0 words",
        "REF  ",
        "HYP  ",
    ]


def test_a_long_alignment_wraps():
    assert Alignment("u", "one two three four", "one to three").wrapped(15).splitlines()[1:] == [
        *("REF  one two", "HYP  one to", "         S"),
        *("REF  three four", "HYP  three ****", "           D"),
    ]


def test_scores_follow_what_is_appended_and_cleared():
    metric = scored(["a"], ["a"])
    assert metric.summarize("WER") == 0
    metric.append(["x"], [["a", " "]], [["a", "b"]])
    assert metric.summarize("substitutions") == 1
    metric.clear()
    assert metric.alignments == []
