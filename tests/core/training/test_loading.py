import json
from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader, IterableDataset

from motet.core import Brain, RunOptions
from motet.core.data import AudioError, DynamicItemDataset, PaddedData, read_audio
from motet.core.data.loader import Loader
from motet.core.runtime import Runtime
from motet.utils.distributed.job import current_job
from motet.utils.errors import InputError, JobError
from tests.core.training.toys import SGD, Regression, network, points


class Loudness(Brain):
    def compute_forward(self, batch, stage):
        return self.modules.gain(batch.sig.data[..., None])

    def compute_objectives(self, predictions, batch, stage):
        return predictions.square().mean()


@pytest.fixture
def one_bad_file(tmp_path):
    rows = [{"id": name, "wav": str(tmp_path / f"{name}.wav"), "duration": 0.1} for name in "abc"]
    for row in rows:
        soundfile.write(row["wav"], np.full(800, 0.1), 8000)
    (tmp_path / "b.wav").write_bytes(b"not audio")
    dataset = DynamicItemDataset(rows, output_keys=["id", "sig"])
    dataset.add_dynamic_item(read_audio, takes="wav", provides="sig")
    return dataset


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_bad_file_stops_the_run_with_its_id_and_path(one_bad_file, num_workers):
    brain = Loudness({"gain": torch.nn.Linear(1, 1)}, SGD)
    with pytest.raises(AudioError, match=r"(?s)^Utterance 'b': .*b\.wav.*--on_bad_audio skip"):
        brain.fit(1, one_bad_file, train_loader_kwargs={"num_workers": num_workers})


def test_a_bad_file_can_be_skipped_and_is_counted(one_bad_file, tmp_path, caplog):
    hparams = {"output_folder": tmp_path, "on_bad_audio": "skip"}
    brain = Loudness({"gain": torch.nn.Linear(1, 1)}, SGD, hparams)
    brain.fit(1, one_bad_file)
    assert brain.optimizer_step == 2
    assert "Skipping utterance 'b'" in caplog.text
    assert json.loads((tmp_path / "metrics.jsonl").read_text())["skipped_audio"] == 1


class Stream(IterableDataset):
    def __iter__(self):
        return iter(points())


@pytest.mark.parametrize(
    ("data", "loader", "message"),
    [
        (DataLoader(points()), {}, "Pass the dataset, not a DataLoader"),
        (Stream(), {}, "IterableDataset.*resumed"),
        ([], {}, "empty"),
        (points(), {"batchsize": 2}, "Did you mean 'batch_size'"),
        (points(), {"sampler": [0]}, "takes no sampler"),
        (points(), {"batch_seconds": 2}, "needs a dataset with durations"),
        (points(), {"batch_size": 0}, "batch_size must be"),
    ],
)
def test_what_cannot_be_planned_is_refused_with_the_reason(data, loader, message):
    with pytest.raises(InputError, match=message):
        Regression(network(), SGD).fit(1, data, train_loader_kwargs=loader)


def test_every_tensor_of_a_custom_batch_reaches_the_device():
    @dataclass
    class Batch:
        fields: dict

    loader = Loader(
        points(), None, False, Runtime(current_job(), RunOptions(), torch.device("meta"), 0)
    )
    sig = PaddedData(torch.ones(1, 2), torch.ones(1))
    moved = loader.to_device(Batch({"sig": sig, "id": ["a"]})).fields
    assert moved["sig"].data.is_meta and moved["sig"].lengths.is_meta and moved["id"] == ["a"]


def test_an_utterance_too_long_to_pad_to_is_named():
    data = DynamicItemDataset({"short": {"duration": 1.0}, "endless": {"duration": 1e12}})
    data.add_dynamic_item(lambda seconds: torch.zeros(1).expand(int(seconds)), "duration", "x")
    with pytest.raises(JobError, match=r"padding 2 utterances to the length of 'endless'\. Cut it"):
        Regression(network(), SGD).fit(1, data, train_loader_kwargs={"batch_size": 2})
