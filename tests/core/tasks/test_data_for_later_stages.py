"""Promises 25 and 26 for the ready Brains, and their named sets."""

import json
from functools import partial

import pytest
import soundfile
import torch

from motet.core import Checkpointer, RunOptions
from motet.core.decoding import BeamSearch
from motet.core.nn import ConvEncoder, Fbank, MaskEnhancer, Output
from motet.core.tasks import ClassificationBrain, CTCBrain, EnhancementBrain, VerificationBrain
from motet.utils.errors import InputError, JobError
from tests.core.data.corpus import record
from tests.core.data.manifests.annotated import SRT
from tests.core.tasks.voices import hum


class Recognizer(CTCBrain):
    def export(self, folder, **options):
        self.exported = options.get("scores")


@pytest.fixture
def rows(tmp_path):
    for number, seconds in enumerate([1, 1, 1, 1, 0.02]):
        soundfile.write(tmp_path / f"{number}.wav", hum(200, seconds, 8000, number), 8000)
    wavs = sorted(tmp_path.glob("*.wav"))
    return [{"id": wav.stem, "wav": str(wav), "text": "on a go", "duration": 1} for wav in wavs]


def run(folder, brain=Recognizer, settings=(), **data):
    def manifest(name, rows):
        if isinstance(rows, dict):
            return {key: manifest(f"{name}-{key}", part) for key, part in rows.items()}
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder / f"{name}.jsonl"

    encoder = ConvEncoder(8, 8, 1, subsampling_channels=2)
    hparams = {
        "output_folder": folder / "run",
        "sample_rate": 8000,
        "modules": {"features": Fbank(8000, 8), "encoder": encoder, "output": Output(8)},
        "opt_class": partial(torch.optim.SGD, lr=0.01),
        "epochs": 1,
        "loader": {"batch_size": 4},
        "tokenizer": {"model_type": "char"},
        "checkpointer": Checkpointer(folder / "run/checkpoints"),
    }
    hparams |= {f"{name}_data": manifest(name, rows) for name, rows in data.items()}
    return brain.run(hparams | dict(settings), RunOptions(device="cpu"))


def test_named_sets_are_scored_apart_and_a_clip_without_a_loss_counts(rows, tmp_path):
    rows[4]["duration"] = 0.02
    sets = {"clean": rows[:2], "other": rows[3:]}
    brain = run(tmp_path, train=rows, valid=sets, test=sets)
    assert list(brain.exported) == ["test clean", "test other"]
    assert [scores.get("left_out") for scores in brain.exported.values()] == [None, 1]
    for name, part in sets.items():
        lines = (tmp_path / f"run/predictions_{name}.jsonl").read_text().splitlines()
        assert [json.loads(line)["id"] for line in lines] == [row["id"] for row in part]
        assert f"in {3 * len(part)} words" in (tmp_path / f"run/wer_{name}.txt").read_text()


@pytest.mark.parametrize("split", ["valid", "test"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda rows: [row.pop("text") for row in rows], "set has no transcripts"),
        (lambda rows: [row.update(text=" ") for row in rows], "All transcripts .* are empty"),
        (lambda rows: rows[2].update(wav="/nowhere/2.wav"), "can't be loaded. Utterance '2'"),
        (lambda rows: rows[1].update(duration=7200), r"such as '1' \(120 minutes\)"),
    ],
    ids=["no text", "empty text", "wrong path", "two hours"],
)
def test_a_set_that_cannot_serve_stops_the_run_before_its_first_step(
    rows, tmp_path, split, spoil, words
):
    spoilt = [dict(row) for row in rows[:4]]
    spoil(spoilt)
    with pytest.raises(InputError, match=words):
        run(tmp_path, **{"train": rows[:4], "valid": rows[:4], split: spoilt})
    assert not (tmp_path / "run/steps.jsonl").exists()


def test_a_training_utterance_of_two_hours_is_left_out(rows, tmp_path, caplog):
    rows[4]["duration"] = 7200
    assert run(tmp_path, train=rows, valid=rows[:1]).optimizer_step == 1
    assert "such as '4' (120 minutes), and are left out" in caplog.text


@pytest.mark.parametrize("split", ["valid", "test"])
def test_bad_samples_behind_a_sound_header_stop_the_run_too(rows, tmp_path, split):
    soundfile.write(rows[4]["wav"], [float("nan")] * 8000, 8000, "FLOAT")
    with pytest.raises(InputError, match=r"can't be loaded\. Utterance '4'.*NaN"):
        run(tmp_path, **{"train": rows[:4], "valid": rows[:4], split: rows})
    assert not (tmp_path / "run/steps.jsonl").exists()


@pytest.mark.parametrize(("name", "words"), [("4.wav", "must be aligned"), ("gone.wav", "gone")])
def test_a_bad_test_pair_stops_the_run(rows, tmp_path, name, words):
    rows[4]["wav"] = str(tmp_path / name)
    pairs = [{"id": row["id"], "noisy": row["wav"], "clean": rows[0]["wav"]} for row in rows]
    settings = {"modules": {"enhancer": MaskEnhancer(8000, 8, 1)}}
    with pytest.raises(InputError, match=f"Utterance '4'.*{words}"):
        run(tmp_path, EnhancementBrain, settings, train=pairs[:4], valid=pairs[:4], test=pairs)
    assert not (tmp_path / "run/steps.jsonl").exists()


@pytest.mark.parametrize(
    ("brain", "tested", "words"),
    [
        (ClassificationBrain, "AB", "test set has none of the training labels"),
        (ClassificationBrain, "a ", "The test set: Utterance '1' needs one label"),
        (VerificationBrain, "cd", "No speaker of the test set has two utterances"),
    ],
)
def test_labels_that_cannot_be_scored_stop_the_run(rows, tmp_path, brain, tested, words):
    def labelled(names):
        return [row | {"label": n, "speaker": n} for row, n in zip(rows, names, strict=False)]

    with pytest.raises(InputError, match=words):
        run(tmp_path, brain, train=labelled("aabb"), valid=labelled("aabb"), test=labelled(tested))


def test_a_language_model_that_cannot_be_read_stops_the_run(rows, tmp_path):
    pytest.importorskip("flashlight")
    (model := tmp_path / "cut.arpa").write_text("\\data\\\nngram 1=3\n\n\\1-grams:\n-0.5 </s>\n")
    with pytest.raises(InputError, match=r"cut\.arpa"):
        run(tmp_path, settings={"decoder": BeamSearch(model)}, train=rows[:4], valid=rows[:4])
    assert not (tmp_path / "run/steps.jsonl").exists()


@pytest.mark.parametrize(("brain", "count"), [(Recognizer, 8), (ClassificationBrain, 4)])
def test_only_a_recognizer_takes_a_folders_subtitles(tmp_path, brain, count):
    class Reader(brain):
        @classmethod
        def prepare(cls, hparams, splits):
            raise InputError(f"{sum(map(len, splits.values()))} utterances")

    for name in "ann/1", "ann/2", "bob/1", "bob/2":
        path = record(tmp_path / f"talks/{name}.wav", 4, rate=8000)
        path.with_suffix(".srt").write_text(SRT, encoding="utf-8")
    talks = {"train_data": tmp_path / "talks", "valid_data": tmp_path / "talks"}
    with pytest.raises(InputError, match=f"^{2 * count} utterances"):
        run(tmp_path, Reader, talks)


def test_a_run_keeps_its_sets_when_the_data_comes_to_state_splits(rows, tmp_path, caplog):
    assert run(tmp_path, train=rows[:4]).optimizer_step == 1
    stated = [row | {"split": "dev" if row["id"] < "2" else "train"} for row in rows[:4]]
    for epochs in 2, 3:
        assert run(tmp_path, settings={"epochs": epochs}, train=stated).optimizer_step == epochs
    assert "sets that it began with" in caplog.text
    with pytest.raises(JobError, match="the training data has changed"):
        run(tmp_path, settings={"epochs": 4}, train=stated[1:])
