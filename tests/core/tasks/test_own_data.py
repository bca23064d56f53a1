"""The ready Brains on datasets without `wav` paths."""

import json

import numpy as np
import pytest
import soundfile
import torch

from motet.core import RunOptions
from motet.core.cli import main
from motet.core.config import load_recipe
from motet.core.data import DynamicItemDataset
from motet.core.nn import AddNoise
from motet.core.tasks import ClassificationBrain, CTCBrain, EnhancementBrain
from motet.core.tasks.datasets import dataset_of
from motet.core.tasks.pieces import cut_training_set
from motet.utils.errors import InputError
from tests.core.tasks.voices import ROOT, hum

RATE = 8000
SMALL = {"encoder.channels": 16, "n_mels": 24, "embedding_size": 8}
SOUNDS = {f"u{i}": hum(200 + 900 * (i % 2), 0.3 + 0.1 * i, RATE, i) for i in range(10)}
ROWS = [{"id": id, "label": i % 2, "text": "ab"[i % 2]} for i, id in enumerate(SOUNDS)]


def with_step():
    return DynamicItemDataset(
        ROWS, [{"func": SOUNDS.__getitem__, "takes": "id", "provides": "sig"}]
    )


def as_list():
    return [row | {"sig": SOUNDS[row["id"]]} for row in ROWS]


def in_a_column():
    return DynamicItemDataset(as_list())


class TorchDataset(torch.utils.data.Dataset):
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        stereo = torch.from_numpy(SOUNDS[f"u{index}"]).double().expand(2, -1)
        return ROWS[index] | {"audio": stereo, "label": torch.tensor(index % 2)}


def read(source):
    return dataset_of(source, "train_data", {"sample_rate": RATE})


@pytest.mark.parametrize("make", [with_step, as_list, in_a_column, TorchDataset])
def test_own_audio_is_measured_and_cut_into_pieces_that_make_the_whole(make):
    splits = {"train": read(make())}
    assert splits["train"].durations == pytest.approx([0.3 + 0.1 * i for i in range(10)])
    cut_training_set({"piece_seconds": 0.5}, splits)
    pieces = list(splits["train"])
    assert max(len(piece["sig"]) for piece in pieces) == 0.5 * RATE
    whole = torch.cat([piece["sig"] for piece in pieces])
    assert torch.equal(whole, torch.from_numpy(np.concatenate([*SOUNDS.values()])))


@pytest.mark.parametrize(
    "source",
    [
        [{"sig": np.zeros(2 * RATE), "sample_rate": 2 * RATE}],
        [{"audio": {"array": np.zeros(2 * RATE), "sampling_rate": 2 * RATE}}],
        DynamicItemDataset([{"sig": np.zeros(2 * RATE), "sample_rate": 2 * RATE}]),
    ],
)
def test_arrays_that_state_another_rate_are_resampled(source):
    dataset = read(source)
    assert (len(dataset[0]["sig"]), dataset.durations[0]) == (RATE, 1)


def test_a_step_may_replace_or_change_a_files_audio(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(RATE, 0.25), RATE)
    for takes, func in ("wav", lambda wav: torch.ones(RATE)), ("sig", lambda sig: 4 * sig):
        step = {"func": func, "takes": takes, "provides": "sig"}
        dataset = read(DynamicItemDataset([{"wav": str(tmp_path / "a.wav")}], [step]))
        assert torch.equal(dataset[0]["sig"], torch.ones(RATE))


def test_a_list_of_dicts_may_name_files(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(RATE), RATE)
    assert read([{"file": tmp_path / "a.wav", "text": "a"}]).durations.tolist() == [1]


def test_a_dataset_that_crops_at_random_measures_the_same_each_time():
    step = {"func": lambda: torch.ones(np.random.randint(1, 999)), "provides": "sig"}
    first, second = (read(DynamicItemDataset(ROWS, [step])) for _ in range(2))
    assert first.fingerprint == second.fingerprint and len(set(first.durations)) > 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([(torch.ones(9), "a")], "Row 0: An item must be a dict"),
        (["a.csv", "b.csv"], "use motet.core.data.mix"),
        ([{"samples": np.ones(9), "text": "a"}], "no audio, only: samples, text"),
        (iter(ROWS), "has an index and a length"),
        ([{"sig": torch.ones(9)}, {"text": "a"}], "Row 1: 'sig' must be an array"),
        ([{"sig": np.ones(9, np.int16)}], "Divide 16-bit samples"),
        ([{"sig": torch.ones(100, 80)}], r"shape \(100, 80\), but must be a waveform"),
    ],
)
def test_unusable_data_is_refused_with_its_key(source, message):
    with pytest.raises(InputError, match=f"^train_data: .*{message}"):
        read(source)


def run(brain, template, folder, changes, **data):
    changes = {"output_folder": str(folder), "sample_rate": RATE, "epochs": 1} | changes
    recipe = load_recipe(ROOT / f"templates/{template}/train.yaml", changes)
    return brain.run({"recipe": recipe, **recipe.build(), **data}, RunOptions(device="cpu"))


@pytest.mark.parametrize(
    ("brain", "template", "make", "changes"),
    [
        (CTCBrain, "asr", with_step, {"d_model": 16, "tokenizer.model_type": "char"}),
        (ClassificationBrain, "classification", TorchDataset, SMALL | {"piece_seconds": 0.5}),
    ],
)
def test_a_brain_tests_exports_and_reports_without_paths(tmp_path, brain, template, make, changes):
    run(brain, template, tmp_path, changes, train_data=make(), test_data=make())
    rows = list(map(json.loads, (tmp_path / "predictions_test.jsonl").read_text().splitlines()))
    assert {row["id"]: row["wav"] for row in rows} == dict.fromkeys(SOUNDS)
    assert (tmp_path / "model/model.yaml").exists()
    assert main(["report", str(tmp_path), "--output", str(tmp_path / "report.html")]) == 0


def test_an_enhancer_takes_own_pairs_and_own_clean_speech(tmp_path):
    pairs = [{"clean": sound, "noisy": sound + 0.1} for sound in SOUNDS.values()]
    splits = {"train": read(pairs), "valid": read(with_step())}
    hparams = {"sample_rate": RATE, "piece_seconds": 0.5, "mix": AddNoise(snr=[0, 1])}
    EnhancementBrain.prepare(hparams, splits)
    assert len(splits["train"]) == 19
    assert all(torch.equal(pair["noisy"], pair["clean"] + 0.1) for pair in splits["train"])
    mixed = splits["valid"][9]
    assert np.array_equal(mixed["clean"], SOUNDS["u9"]) and (mixed["noisy"] != mixed["clean"]).any()


def test_a_recipes_own_max_seconds_may_follow_the_epoch(tmp_path):
    changes = {"d_model": 16, "epochs": 2, "max_seconds": {1: 0.45, 2: 0.65}}
    changes |= {"loader.batch_size": 1, "tokenizer.model_type": "char"}
    brain = run(CTCBrain, "asr", tmp_path, changes, train_data=as_list(), valid_data=as_list())
    assert brain.optimizer_step == 2 + 4
    assert len((tmp_path / "predictions_test.jsonl").read_text().splitlines()) == 10
