"""`motet evaluate` on a model of each kind. The runs are real, tiny, and made in this process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from motet.core import RunOptions
from motet.core.cli import main
from motet.core.config import load_recipe
from motet.core.data import read_manifest, write_manifest
from motet.core.tasks import ClassificationBrain, EnhancementBrain, VerificationBrain
from motet.templates import demo
from motet.utils.files import sha256_of
from tests.core.inference.tones import export_tones, say
from tests.core.tasks.voices import ROOT, hum, write_corpus

SMALL_ECAPA = {"encoder.channels": 16, "n_mels": 24, "embedding_size": 8}


@pytest.fixture
def evaluate(capsys):
    def call(model, *arguments, error=None):
        status = main(["evaluate", *map(str, [model, *arguments]), "--json", "--device", "cpu"])
        printed = capsys.readouterr()
        assert status == (2 if error else 0) and (error or "") in printed.err, printed.err
        return None if error else list(json.loads(printed.out).values())

    return call


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    for name, text in {"a": "do re mi", "b": "fa do"}.items():
        soundfile.write(folder / f"{name}.wav", say(text)[0], 16000)
    soundfile.write(folder / "instant.wav", np.zeros(1), 16000)
    soundfile.write(folder / "nan.wav", np.full(8000, np.nan), 16000, "FLOAT")
    return export_tones(folder, folder / "model")


def sheet(model, name, *lines):
    (model.parent / name).write_text("\n".join(lines) + "\n")
    return model.parent / name


def train(folder, brain_class, template, **changes):
    """Returns the test's scores."""
    write_corpus(folder / "train.csv", [150, 300, 700, 900], each=2)
    write_corpus(folder / "test.csv", [200, 230, 480, 800], each=3)
    data = {f"{split}_data": folder / f"{split}.csv" for split in ("train", "test")}
    data |= {"valid_data": folder / "test.csv", "output_folder": folder / "run", "epochs": 1}
    recipe = load_recipe(ROOT / f"templates/{template}/train.yaml", data | changes)
    brain = brain_class.run({"recipe": recipe, **recipe.build()}, RunOptions(device="cpu"))
    (folder / "run/hyperparams.yaml").write_text(recipe.text)  # As start_experiment does.
    return brain.test_record


def assert_same(scores, record, *names):
    assert [scores[n] for n in names] == pytest.approx([record[n] for n in names], abs=1e-3)


def test_subtitles_cut_what_is_scored_but_not_what_is_transcribed(
    tones, tmp_path, evaluate, capsys
):
    first, second = say("do re")[0], say("fa")[0]
    soundfile.write(tmp_path / "talk.wav", np.concatenate([first, second]), 16000)
    middle, end = (f"00:00:{n / 16000:06.3f}" for n in np.cumsum([len(first), len(second)]))
    cues = f"1\n00:00:00,000 --> {middle}\ndo re\n\n2\n{middle} --> {end}\nfa\n"
    (tmp_path / "talk.srt").write_text(cues)
    [scores] = evaluate(tones, tmp_path)
    assert (scores["utterances"], scores["WER"]) == (2, 0)
    assert main(["transcribe", str(tones), str(tmp_path)]) == 0
    assert capsys.readouterr().out == "talk do re fa\n"


def test_each_set_has_its_scores_and_nothing_changes(tones, evaluate, capsys):
    right = sheet(tones, "right.csv", "wav,text", "a.wav,do re mi", "b.wav,fa do")
    wrong = sheet(tones, "wrong.jsonl", '{"audio_filepath": "a.wav", "text": "Do, re fa mi."}')

    def files():
        return {path: sha256_of(path) for path in tones.parent.rglob("*") if path.is_file()}

    before = files()
    assert [scores["WER"] for scores in evaluate(tones, right, wrong)] == [0, 75]
    assert evaluate(tones, wrong, "--normalize")[0]["WER"] == 25
    assert main(["evaluate", str(tones), str(right)]) == 0
    assert capsys.readouterr().out.split() == [
        *("set", "utterances", "WER", "CER", "SER"),
        *(str(right), "2", "0.00", "0.00", "0.00"),
    ]
    assert files() == before


def test_a_model_of_the_first_release_is_scored(tones, evaluate):
    data = sheet(tones, "old.csv", "wav,text", "a.wav,do re fa")
    assert evaluate(ROOT / "tests/core/inference/format_1", data)[0]["errors"] == 1


@pytest.mark.parametrize(("clip", "failed"), [("instant.wav", 0), ("nan.wav", 1)])
def test_a_clip_that_cannot_be_heard_counts_as_missed(tones, evaluate, clip, failed):
    [scores] = evaluate(tones, sheet(tones, "x.csv", "wav,text", "a.wav,do re mi", f"{clip},fa"))
    assert (scores["utterances"], scores["failed"], scores["WER"]) == (2, failed, 25)


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        (["wav,speaker", "a.wav,x"], "bad.csv: It has no transcripts"),
        (["wav,text", "a.wav,", "b.wav, "], "bad.csv: Its transcripts are all empty"),
        (["id,text", "a,do"], "bad.csv: It lists no audio"),
        (["wav,text,duration", "x.wav,do,1"], "--data_root"),
        (["wav,text,duration", "a.wav,do,1", "x.wav,do,1"], "1 of 2 utterances can't be read"),
    ],
)
def test_a_set_that_cannot_be_scored_is_refused(tones, evaluate, lines, error):
    good = sheet(tones, "good.csv", "wav,text", "a.wav,do")
    evaluate(tones, good, sheet(tones, "bad.csv", *lines), error=error)


def test_missing_audio_may_be_left_out_and_is_counted(tones, evaluate):
    data = sheet(tones, "gaps.csv", "wav,text", "x.wav,do", "a.wav,do re mi")
    [scores] = evaluate(tones, data, "--on_bad_audio", "skip")
    assert (scores["utterances"], scores["skipped"], scores["WER"]) == (1, 1, 0)


@pytest.mark.long
def test_whisper_gets_its_runs_scores(tmp_path, evaluate):
    from tests.recipes import tiny

    data = tmp_path / "few.csv"
    write_manifest(data, read_manifest(demo.FOLDER / "test.csv").slice(0, 4))
    changes = {"source": tiny.make_whisper(tmp_path / "source"), "language": "en", "epochs": 1}
    changes |= {"data_folder": "unused", "output_folder": tmp_path / "run"}
    recipe = load_recipe(ROOT / "recipes/common_voice/hparams/whisper.yaml", changes)
    splits = {f"{split}_data": data for split in ("train", "valid", "test")}
    hparams = {"recipe": recipe, **recipe.build(), **splits}
    record = hparams["brain_class"].run(hparams, RunOptions(device="cpu")).test_record
    assert_same(evaluate(tmp_path / "run", data)[0], record, "WER", "CER")


def test_a_classifier_gets_its_runs_scores(tmp_path, evaluate, caplog):
    record = train(tmp_path, ClassificationBrain, "classification", **SMALL_ECAPA)
    run, test = tmp_path / "run", tmp_path / "test.csv"
    assert_same(evaluate(run, test)[0], record, "accuracy", "F1")
    evaluate(run, test, "--label_column", "speaker", error="knows none of its labels")
    (tmp_path / "new.csv").write_text(test.read_text().replace(",high", ",shrill"))
    assert evaluate(run, tmp_path / "new.csv")[0]["classes"]["shrill"]["recall"] == 0
    assert "3 of 12 utterances have labels that the model lacks" in caplog.text

    # The first release didn't record the column.
    description = json.loads((run / "model/model.json").read_text())
    description["settings"].pop("label_column", None)
    (run / "model/model.json").write_text(json.dumps(description))
    (tmp_path / "other.csv").write_text(test.read_text().replace("label", "pitch"))
    assert_same(evaluate(run, tmp_path / "other.csv")[0], record, "accuracy", "F1")


def test_a_verifier_gets_its_runs_scores(tmp_path, evaluate):
    changes = SMALL_ECAPA | {"label_column": "speaker"}
    record = train(tmp_path, VerificationBrain, "classification", **changes)
    [scores] = evaluate(tmp_path / "run", tmp_path / "test.csv")
    assert_same(scores, record, "EER", "minDCF", "threshold")
    assert (scores["targets"], scores["nontargets"]) == (12, 54)
    soundfile.write(tmp_path / "test-200-0.wav", np.zeros(1), 16000)
    soundfile.write(tmp_path / "test-200-1.wav", np.full(8000, np.nan), 16000, "FLOAT")
    [scores] = evaluate(tmp_path / "run", tmp_path / "test.csv")
    assert (scores["targets"], scores["failed"]) == (12, 1) and 0 < scores["EER"] < 100
    write_corpus(tmp_path / "strangers.csv", [200, 400], each=1)
    evaluate(tmp_path / "run", tmp_path / "strangers.csv", error="two utterances by one")


def test_an_enhancer_gets_its_runs_scores_and_scores_pairs(tmp_path, evaluate):
    small = {"enhancer.d_model": 8, "enhancer.num_layers": 1}
    record = train(tmp_path, EnhancementBrain, "enhancement", **small)
    model, test = tmp_path / "run/model", tmp_path / "test.csv"
    assert_same(evaluate(model, test)[0], record, "SI-SNR", "SI-SNRi")

    alone = shutil.copytree(model, tmp_path / "alone")
    evaluate(alone, test, error="columns 'noisy' and 'clean'")
    clean, noise = hum(200, 2, 16000), np.random.default_rng(0).standard_normal(32000)
    pair = {"clean": clean, "noisy": clean + noise * clean.std() / 10}
    for name, samples in pair.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, 16000, "FLOAT")
    write_manifest(tmp_path / "pairs.csv", [{n: str(tmp_path / f"{n}.wav") for n in pair}])
    [scores] = evaluate(alone, tmp_path / "pairs.csv")
    assert scores["SI-SNR"] - scores["SI-SNRi"] == pytest.approx(20, abs=0.1)

    for name in pair:
        soundfile.write(tmp_path / f"{name}.wav", pair[name][:3], 16000, "FLOAT")
    assert evaluate(alone, tmp_path / "pairs.csv")[0]["SI-SNR"] is not None

    # A run's folder may come from anyone.
    target = tmp_path / "made"
    for text in ("mix: !apply:os.mkdir [{}]", "mix: 1\nseed: !applyref:os.mkdir [{}]"):
        Path(model.parent, "hyperparams.yaml").write_text(text.format(target))
        evaluate(model, test, error="--trust_code")
    assert not target.exists()
