"""A user's task, in one file: it trains, exports, loads and is scored like Motet's own."""

import json
import sys

import pytest
import torch

from motet.core import Stage, load_model
from motet.core.cli import main
from motet.core.data import read_audio
from motet.core.inference import Model, export_model
from motet.core.nn import Output
from motet.core.tasks import TaskBrain
from motet.utils.errors import InputError
from tests.core.tasks.voices import train, write_corpus

SCRIPT = """
from motet.core import start_experiment
from motet.core.inference import Model
from motet.core.nn import mean_over_time
from motet.core.tasks import TaskBrain


class PitchMeter(Model):
    roles = ("head",)
    default_settings = {"unit": 1.0}
    score_names = ("error",)

    def add_targets(self, dataset, training):
        dataset.add_dynamic_item(lambda speaker: float(speaker[1:]), "speaker", "pitch")
        dataset.set_output_keys(["id", "sig", "pitch"])

    def decode(self, encoded, lengths):
        means = mean_over_time(encoded, lengths)
        return self.modules["head"](means).flatten() * self.settings["unit"]

    def loss(self, encoded, lengths, batch):
        return (self.decode(encoded, lengths) - batch.pitch).abs().mean()

    def score(self, results, batch):
        return {"error": (results - batch.pitch).abs()}


class PitchBrain(TaskBrain):
    task = PitchMeter


if __name__ == "__main__":
    PitchBrain.run(*start_experiment())
"""
YAML = """
output_folder: !PLACEHOLDER
train_data: {data}
valid_data: {data}
test_data: {data}
sample_rate: 8000
epochs: 3
unit: 100.0
loader: {{batch_size: 2, num_workers: 0}}
modules:
    head: !new:torch.nn.Linear [12, 1]
    features: !new:motet.core.nn.Fbank {{sample_rate: 8000, n_mels: 12, normalize: false}}
opt_class: !name:torch.optim.Adam {{lr: 0.02}}
checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [error]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_task")
    write_corpus(folder / "hums.csv", [200, 400, 900], 2)
    (folder / "pitch_meter.py").write_text(SCRIPT)
    (folder / "pitch.yaml").write_text(YAML.format(data=folder / "hums.csv"))
    records = train(folder / "run", folder / "pitch_meter.py", folder / "pitch.yaml", ranks=2)
    (folder / "pitch_meter.py").unlink()
    yield folder, records
    sys.modules.pop("pitch_meter", None)


def test_evaluate_gives_the_score_of_the_runs_own_test(run, capsys):
    folder, records = run
    arguments = [folder / "run", folder / "hums.csv", "--json", "--trust_code"]
    assert main(["evaluate", *map(str, arguments)]) == 0
    (scores,) = json.loads(capsys.readouterr().out).values()
    assert scores["error"] == pytest.approx(records[-1]["error"], rel=1e-4)
    assert records[-1]["error"] < records[1]["error"]


def test_the_loaded_model_has_its_roles_and_settings(run):
    folder, _ = run
    model, wav = load_model(folder / "run", trust_code=True), folder / "hums-200-0.wav"
    assert (model.chain, model.settings) == (["features"], {"unit": 100.0})
    assert model.predict(wav) == model.predict([read_audio(wav, 8000)])[0]


def test_its_code_runs_only_with_trust(run, tmp_path):
    folder, _ = run
    sys.modules.pop("pitch_meter", None)
    with pytest.raises(InputError, match=r"pitch_meter:PitchMeter.*trust_code"):
        load_model(folder / "run")
    assert main(["export", str(folder / "run"), "--output", str(tmp_path / "again")]) == 0
    assert "pitch_meter" not in sys.modules
    assert load_model(tmp_path / "again", trust_code=True).settings == {"unit": 100.0}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("os:system", "trust_code"),
        ("motet.core.inference.export:shutil.rmtree", "trust_code"),
        ("motet.core.inference.export:shutil", "subclass of motet.core.inference.Model"),
        ("motet.core.absent:Task", "Can't import"),
    ],
)
def test_a_stored_task_must_be_a_model(task, message, tmp_path):
    export_model(tmp_path, task=Model, modules={"last": Output(2, 2)}, sample_rate=8000)
    stored = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(stored | {"task": task}))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_a_task_that_is_given_by_name_is_scored():
    class ByName(TaskBrain):
        task = "motet.recipes.separation.separator:Separator"

    brain = ByName({"layer": torch.nn.Linear(1, 1)})
    brain.on_stage_start(Stage.VALID)
    assert "SI-SNRi" in brain.on_stage_end(Stage.VALID, 0.0)
