import importlib
import pickle
import random
import runpy
import subprocess
import sys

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


def test_a_step_draws_the_random_numbers_that_it_always_has(tmp_path):
    step = cached(tmp_path)(takes("a", "b")(provides("x")(lambda a, b: random.random())))
    assert step({"file": "a.wav", "start": 1}, torch.ones(2)) == 0.1360120171440261


HELPERS = """
import functools, re, torch

OFFSET = 101
PATTERN = re.compile("a{102}")

def scale(x, by=103):
    return x * by + OFFSET + len(PATTERN.sub("", "a" * 102))

@functools.lru_cache
def remembered():
    return 104

def named_by_module():
    return 105

def imported_late():
    return 106

def unused():
    return 901

class Base(torch.nn.Module):
    def inherited(self, x):
        return x + 107

class Inner(Base):
    GAIN = 108

    def __init__(self, private):
        super().__init__()
        self._private = private

    @property
    def bias(self):
        return 109

    @staticmethod
    def static(x):
        return x + 110

    @torch.no_grad()
    def forward(self, x):
        x = scale(self.static(self.inherited(x))) + remembered()
        return x * self.GAIN + self._private + self.bias + 111

class Slotted:
    __slots__ = ["amount"]

    def __call__(self, x):
        return x + self.amount + 112
"""
SCRIPT = """
import cache_helpers, torch
from cache_helpers import Inner, Slotted
from motet.core.data import cached, provides, takes

model = Inner(113)
model.register_forward_hook(lambda module, inputs, output: output + 114)
model.register_buffer("unsaved", torch.tensor(115), persistent=False)
for _ in range(12):
    model = torch.nn.Sequential(model, torch.nn.Hardtanh(-1, 1e9 + 116))
slotted = Slotted()
slotted.amount = 117
hparams = {"a": 118, "b": 119, "lr": 902}
passed_on = {"a": 1, "b": 120}

def read_b(settings):
    return settings["b"]

@cached("cache")
@takes("x")
@provides("y")
def step(x):
    from cache_helpers import imported_late
    print("computed")
    x += hparams["a"] + hparams.get("b", 0) + passed_on["a"] + read_b(passed_on)
    x += cache_helpers.named_by_module() + imported_late() + defined_below()
    return model(torch.tensor(slotted(x) + 121.0))

def defined_below():
    return 122

step(1)
"""


@pytest.fixture
def run_script(tmp_path, monkeypatch, capsys):
    """Runs the script with one number changed, and says whether its step was computed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(number=0):
        for name, text in ("cache_helpers.py", HELPERS), ("script.py", SCRIPT):
            (tmp_path / name).write_text(text.replace(str(number), "555") if number else text)
        importlib.invalidate_caches()
        runpy.run_path("script.py", run_name="__main__")
        del sys.modules["cache_helpers"]
        return "computed" in capsys.readouterr().out

    return run


def test_a_change_to_any_code_or_setting_that_a_step_uses_is_noticed(run_script):
    assert run_script()
    assert [number for number in range(101, 123) if not run_script(number)] == []
    assert not any(map(run_script, [0, 901, 902]))


@pytest.mark.long
def test_another_process_finds_the_results(run_script):
    assert run_script()
    assert (
        subprocess.run([sys.executable, "script.py"], capture_output=True, check=True).stdout == b""
    )


def test_a_file_in_the_current_folder_or_in_a_list_is_watched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    step = cached("cache")(takes("wavs")(provides("n")(lambda wavs: len(read_audio(wavs[0])))))
    for seconds in 1, 2:
        record(tmp_path / "a.wav", seconds)
        assert step(["a.wav"]) == 16000 * seconds
