import pickle

import cloudpickle
import numpy as np
import pytest
import torch

from motet.core.data import DynamicItemDataset, cached, provides, read_audio, takes
from motet.utils.errors import InputError
from tests.core.data.corpus import record


def dataset_with(folder, hparams):
    @cached(folder / "cache")
    @takes("wav")
    @provides("feats", "more")
    def features(wav):
        print("computed")
        yield hparams["model"](read_audio(wav)[:4]) * hparams["gain"]
        yield {"noise": torch.rand(1), "array": np.arange(2), "pair": (1, "x")}

    return DynamicItemDataset([{"wav": folder / "a.wav"}], [features], ["feats", "more"])


@pytest.fixture
def hparams(tmp_path):
    record(tmp_path / "a.wav")
    return {"model": torch.nn.Linear(4, 2), "gain": 2, "lr": 0.1}


def test_a_result_is_reused_until_something_that_it_depends_on_changes(tmp_path, hparams, capsys):
    def is_computed(**changes):
        pickle.loads(cloudpickle.dumps(dataset_with(tmp_path, hparams | changes)))[0]
        return "computed" in capsys.readouterr().out

    assert is_computed()
    assert not is_computed()
    assert not is_computed(lr=0.2)
    assert is_computed(gain=3)
    assert is_computed(model=torch.nn.Linear(4, 2))
    record(tmp_path / "a.wav", 2)
    assert is_computed()
    for path in (tmp_path / "cache").rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-1])
    assert is_computed()
    assert not is_computed()


def test_a_hit_and_a_miss_give_the_same_values_and_leave_the_same_randomness(tmp_path, hparams):
    def read():
        torch.manual_seed(0)
        return repr(dataset_with(tmp_path, hparams)[0]), torch.rand(1).item()

    assert read() == read()
    assert "'array': array([0, 1]), 'pair': (1, 'x')" in read()[0]


def test_workers_may_fill_one_entry_at_once(tmp_path, hparams):
    dataset = torch.utils.data.Subset(dataset_with(tmp_path, hparams), [0] * 8)
    items = list(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2))
    assert all(item["more"]["noise"] == items[0]["more"]["noise"] for item in items)
    assert len([path for path in (tmp_path / "cache").rglob("*") if path.is_file()]) == 1


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path, hparams, caplog):
    (tmp_path / "cache").touch()
    assert dataset_with(tmp_path, hparams)[0]["feats"].shape == (2,)
    assert "without its cache" in caplog.text


def test_what_would_need_pickle_is_refused(tmp_path):
    step = cached(tmp_path)(takes("id")(provides("x")(lambda id: object())))
    with pytest.raises(InputError, match="can't be stored"):
        step("a")
    with pytest.raises(InputError, match="above"):
        cached(tmp_path)(len)
