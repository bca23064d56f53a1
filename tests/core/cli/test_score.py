import gzip
import json

import jiwer
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from motet.core.cli import main
from motet.core.inference.formats import as_text
from motet.core.metrics import Alignment
from motet.core.metrics.analysis import bootstrap_interval

REFERENCE = "ann-1 the café shut\nann-2 no\nbob-1 it rained\nbob-2\n"
HYPOTHESIS = "bob-2 uh\nbob-1 it rained\nann-2 no\nann-1 a café\n"
ROWS = [line.partition(" ")[::2] for line in REFERENCE.splitlines()]
COUNTS = {"WER": 50, "words": 6, "substitutions": 1, "deletions": 1, "insertions": 1}


def each(pattern):
    return "".join(pattern.format(*row) + "\n" for row in ROWS)


FORMS = {
    "lines.txt": REFERENCE,
    "windows.txt": "\ufeff" + REFERENCE.replace("\n", " \r\n\r\n"),
    "utf16.txt": REFERENCE.encode("utf-16"),
    "cp1252.txt": REFERENCE.encode("cp1252"),
    "packed.gz": gzip.compress(REFERENCE.encode()),
    "headless.tsv": each("{}\t{}"),
    "quoted.tsv": each('"{}"\t"{}"'),
    "bars.txt": each("{}|{}"),
    "spaced-bars.txt": each("{} | {}"),
    "commas.txt": each('{},"{}"'),
    "semicolons.txt": each("{};{}") + ";\n;\n",
    "colons.txt": each("{}: {}"),
    "capitals.trn": each("{1} ({0})").replace("ann", "ANN"),
    "decomposed.txt": REFERENCE.replace("é", "e\u0301"),
    "sclite.trn": ";; a comment\n" + each("{1} ({0})"),
    "sphinx.transcription": each("<s> {1} </s> ({0} -1234)"),
    "sheet.csv": "ID;Transcript\n" + each("{};{}"),
    "sheet.txt": "id\ttext\n" + each("{}\t{}"),
    "nemo.manifest": each('{{"audio_filepath": "absent/{}.wav", "text": "{}"}}'),
    "predictions.jsonl": each('{{"id": "{}", "reference": "{}", "hypothesis": "x"}}'),
}


@pytest.fixture
def score(tmp_path, capsys, monkeypatch):
    """Gives the exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def call(reference, hypothesis, *flags, name="ref.txt"):
        for file, content in (name, reference), ("hyp.txt", hypothesis):
            (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return main(["score", name, "hyp.txt", *flags]), *capsys.readouterr()

    return call


@pytest.fixture
def scores(score):
    return lambda *arguments, **name: json.loads(score(*arguments, "--json", **name)[1])


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_counts(scores, name):
    assert COUNTS.items() <= scores(FORMS[name], HYPOTHESIS, name=name).items()


sentences = st.lists(st.sampled_from(["a", "b", "ab", "é"]), max_size=8).map(" ".join)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6), st.randoms())
def test_it_agrees_with_jiwer_in_any_order_of_lines(scores, pairs, random):
    sides = list(map(list, zip(*pairs, strict=True)))
    lines = [[f"u{number} {text}\n" for number, text in enumerate(side)] for side in sides]
    ours = scores(*("".join(random.sample(side, len(side))) for side in lines))
    theirs = jiwer.process_words(*sides)
    assert ours["WER"] == (pytest.approx(100 * theirs.wer) if any(sides[0]) else None)
    for count in "substitutions", "deletions", "insertions":
        assert ours[count] == getattr(theirs, count)


def test_librispeech_has_its_published_errors(real_data, scores):
    files = (real_data / f"scoring/test-clean.{side}.txt" for side in ("ref", "hyp"))
    result = scores(*(file.read_bytes() for file in files))
    assert (result["errors"], result["words"], len(result["speakers"])) == (1921, 52576, 40)


def test_the_text_has_speakers_confusions_and_alignments(score):
    status, out, err = score(REFERENCE, HYPOTHESIS)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert (status, err) == (0, "")
    assert lines[0] == "WER 50.00% 3 in 6 words: 1 substitution, 1 deletion, 1 insertion"
    assert {"ann 50.00% 2 4 2", "bob 50.00% 1 2 2", "1 *** uh", "REF the café shut"} <= set(lines)


def test_speakers_come_from_a_manifest_or_a_file(scores, tmp_path):
    manifest = "id,text,speaker\n" + each("{},{},zoe")
    assert list(scores(manifest, HYPOTHESIS, name="ref.csv")["speakers"]) == ["zoe"]
    (tmp_path / "utt2spk").write_text("bob-2 max\n")
    for result in (
        scores(REFERENCE, HYPOTHESIS, "--speakers", "utt2spk"),
        scores(REFERENCE, HYPOTHESIS, name="text"),
    ):
        errors = {name: own["errors"] for name, own in result["speakers"].items()}
        assert errors == {"max": 1, "(unknown)": 2}


def test_missing_ids_are_named_and_count_as_deleted(score, scores):
    files = "a x y\nb z\n", "b z\nc w\n"
    result = scores(*files)
    assert (result["deletions"], result["missing"], result["extra"]) == (2, ["a"], ["c"])
    assert "1 id missing from hyp.txt: 'a'" in score(*files)[2]
    assert scores(*files, "--skip-missing")["WER"] == 0
    assert scores(*files, "--skip_missing")["WER"] == 0


def test_case_and_punctuation_count_unless_normalized(score, scores):
    files = "u “Well, we’ll go to the CAFE\u0301.” 'Yes'\n", "u well well go to the café yes\n"
    assert "--normalize" in score(*files)[2]
    assert scores(*files)["errors"] == 4
    assert scores(*files, "--normalize")["confusions"] == [
        {"reference": "we'll", "hypothesis": "well", "count": 1}
    ]


def test_ids_with_spaces_and_remarks_in_brackets(scores):
    manifest = "file,text\ntake 1.wav,yes (laughs)\ntake 1 b.wav,no (laughs)\n"
    lines = "take 1 yes (laughs)\ntake 1 b no (laughs)\n"
    assert scores(manifest, lines, name="ref.csv")["WER"] == 0


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("ref.csv", "file,text\nthe café.wav,yes\nthe  end.wav,no\n"),
        ("ref.tsv", "the café\tyes\nthe  end\tno\n"),
        ("ref.txt", "the café yes\nthe  end no\n"),
        ("ref.txt", "the café|yes\nthe  end|no\n"),
    ],
)
def test_it_reads_what_transcribe_prints_for_names_with_spaces(scores, name, reference):
    printed = as_text("the cafe\u0301", "yes") + as_text("the  end", "no")
    assert {"WER": 0, "words": 2}.items() <= scores(reference, printed, name=name).items()


@pytest.mark.parametrize(
    "ids", [("a|1", "a|2"), ("a:0.5-2", "b:1-3"), ("u", "U"), ("1", "1_2"), ("a,1", "a,2")]
)
def test_ids_that_look_like_more_stay_whole_and_apart(scores, ids):
    result = scores("{} 2 x\n{} y z\n".format(*ids), "{1} y z\n{0} 2 w\n".format(*ids))
    assert (result["errors"], result["words"], result["missing"]) == (1, 4, [])


def test_a_bar_after_the_id_leaves_the_first_word_to_be_scored(scores):
    assert scores("a|red fox\nb|blue hen\n", "a|bed fox\nb\n")["WER"] == 75
    assert scores("a x | y\nb z | y\n", "a w | y\nb z | y\n")["words"] == 6


def test_a_language_normalizes_by_its_rules(score, scores):
    assert scores("u Iğdır İli\n", "u ığdır ili\n", "--language", "tr")["WER"] == 0
    files = "u 我 喜欢 猫。\n", "u 我喜欢狗\n"
    assert scores(*files, "--normalize")["CER"] == 25


def test_empty_references_have_no_rate(score):
    status, out, err = score("a\nb\n", "a\nb\n")
    assert (status, out.split()[:2]) == (0, ["WER", "n/a"])
    assert "all empty" in err


@pytest.mark.parametrize(
    ("reference", "target"),
    [("data", "data/text"), ("data/wav.scp", "data/text"), ("data/text", "data/utt2spk")],
)
def test_alignments_never_replace_a_file_that_was_read(tmp_path, monkeypatch, reference, target):
    monkeypatch.chdir(tmp_path)
    files = {"data/text": "u yes\n", "data/wav.scp": "u u.wav\n", "data/utt2spk": "u ann\n"}
    (tmp_path / "data").mkdir()
    for name, text in {**files, "hyp": "u no\n"}.items():
        (tmp_path / name).write_text(text)
    assert main(["score", reference, "hyp"]) == 0
    assert main(["score", reference, "hyp", "--alignments", target]) == 2
    assert (tmp_path / target).read_text() == files[target]


def test_all_alignments_go_to_a_file(score, tmp_path):
    score(REFERENCE, HYPOTHESIS, "--alignments", "wer.txt")
    assert (tmp_path / "wer.txt").read_text(encoding="utf-8").count("REF") == 4


@pytest.mark.parametrize(
    ("reference", "flags", "message"),
    [
        ("", [], "no transcripts in ref.txt"),
        ("u1 a\n\nu1 b\n", [], "ref.txt, line 3: the id 'u1' is on line 1 too"),
        ("u1 a\n", [], "share no id: ref.txt has 'u1', and hyp.txt has 'ann-1'"),
        ("a (u1)\nb (u2)\nc\n", [], "line 3 doesn't end with its id"),
        ("u1\ta\t1.5\n", [], "more than two columns and no header"),
        ("u1|a|A.\nu2|b|B.\n", [], "more than two columns and no header"),
        (bytes(range(256)), [], "motet: ref.txt "),
        ('{"id": "u1", "wav": "a.wav"}', [], "no column 'text'"),
        (REFERENCE, ["--alignments", "hyp.txt"], "hyp.txt is one of the inputs"),
    ],
)
def test_bad_input_gets_one_line(score, reference, flags, message):
    status, out, err = score(reference, HYPOTHESIS, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_the_interval_is_that_of_resampling_one_by_one():
    random = np.random.default_rng(1)
    words = random.integers(1, 20, size=400)
    errors = random.binomial(words, 0.2)
    alignments = [
        Alignment("u", "a " * n, "a " * (n - k)) for n, k in zip(words, errors, strict=True)
    ]
    picks = random.integers(400, size=(5000, 400))
    expected = np.percentile(100 * errors[picks].sum(1) / words[picks].sum(1), [2.5, 97.5])
    assert bootstrap_interval(alignments) == pytest.approx(expected, abs=0.15)
