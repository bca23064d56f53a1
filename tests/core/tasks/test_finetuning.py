"""The fine-tuning recipes' own YAML files, with tiny models, in this process."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

from motet.core import RunOptions
from motet.core.config import load_recipe
from motet.core.data import DynamicItemDataset, read_manifest
from motet.core.inference import load_model
from motet.core.pretrained import Wav2Vec2
from motet.core.tasks import CTCBrain, Freezing
from motet.recipes import common_voice
from motet.templates.demo import FOLDER
from motet.utils.errors import InputError
from tests.recipes import tiny

RECIPES = Path(common_voice.__file__).resolve().parents[1]
SMALL = {"language": "en", "loader": {"batch_size": 4, "num_workers": 0}, "epochs": 2}
ROWS = read_manifest(FOLDER / "train.csv").slice(0, 8)


def train(yaml, folder, source, changes, **options):
    torch.manual_seed(0)
    places = {"output_folder": str(folder), "source": str(source)}
    places["data_folder" if "hparams/" in str(yaml) else "train_data"] = "unused"
    recipe = load_recipe(RECIPES / yaml, places | changes)
    sizes = {"train_data": 8, "valid_data": 2, "test_data": 4}
    data = {key: DynamicItemDataset(ROWS.slice(0, size)) for key, size in sizes.items()}
    hparams = {"recipe": recipe, **recipe.build(), **data}
    return hparams.get("brain_class", CTCBrain).run(hparams, RunOptions(device="cpu", **options))


def assert_export_hears_what_the_test_did(folder):
    rows = list(map(json.loads, (folder / "predictions_test.jsonl").read_text().splitlines()))
    heard = load_model(folder, device="cpu").transcribe([row["wav"] for row in rows])
    assert any(heard) and heard == [row["hypothesis"] for row in rows]


@pytest.mark.long
def test_thawing_resumes_exactly(tmp_path):
    source, yaml = tiny.make_wav2vec2(tmp_path / "source"), "common_voice/hparams/wav2vec2.yaml"
    changes = SMALL | {"output_only_steps": 2, "scheduler_class": None}
    changes["checkpointer.min_keys"] = ["loss"]  # It falls, so the last weights are the best.
    original = Wav2Vec2(source)
    whole = train(yaml, tmp_path / "whole", source, changes).modules

    def changed(modules):
        pairs = zip(modules.wav2vec2.named_parameters(), original.parameters(), strict=True)
        return {name.split(".")[1] for (name, now), was in pairs if not torch.equal(now, was)}

    def up_to(step):
        return train(yaml, tmp_path / "cut", source, changes, optimizer_step_limit=step).modules

    assert changed(up_to(1)) == set()
    up_to(3)
    assert changed(whole) == {"encoder", "feature_projection", "masked_spec_embed"}
    torch.testing.assert_close(up_to(None).state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert_export_hears_what_the_test_did(tmp_path / "whole")


def test_the_documented_yaml_trains(tmp_path):
    page = (RECIPES.parent / "docs/finetuning.md").read_text()
    (yaml := tmp_path / "finetune.yaml").write_text(page.split("```yaml\n")[1].split("```")[0])
    brain = train(yaml, tmp_path / "run", tiny.make_wav2vec2(tmp_path / "source"), {"epochs": 1})
    assert brain.modules.output.size == len(set(" ".join(ROWS["text"].to_pylist()))) + 2
    assert not any(weight.requires_grad for weight in brain.modules.encoder.parameters())


def test_a_random_head_is_not_scored_as_the_untuned_model(tmp_path):
    source, changes = tiny.make_wav2vec2(tmp_path / "source"), {"checkpointer": None}
    with pytest.raises(InputError, match="motet evaluate SOURCE"):
        yaml = "common_voice/hparams/wav2vec2.yaml"
        train(yaml, tmp_path / "run", source, SMALL | changes, test_only=True)
    assert not (tmp_path / "run/model").exists()
    changes["lowercase"] = True
    brain = train("an4/hparams/wav2vec2.yaml", tmp_path / "run", source, changes, test_only=True)
    heard = load_model(source).transcribe(ROWS["wav"].to_pylist()[:4])
    assert {each.hypothesis for each in brain.error_rate.alignments} == set(map(str.lower, heard))


def test_a_kept_head_decodes_with_a_model_of_the_training_text(tmp_path):
    source, yaml = tiny.make_wav2vec2(tmp_path / "source"), "an4/hparams/wav2vec2.yaml"
    with pytest.raises(InputError, match="lowercase: true"):
        train(yaml, tmp_path, source, {})
    with pytest.raises(InputError, match="Did you mean 'lm_weight'"):
        train(yaml, tmp_path, source, {"lowercase": True, "decoder": {"weight": 1}})
    changes = {"lowercase": True, "epochs": 1, "decoder": {"order": 2, "word_score": 20}}
    brain = train(yaml, tmp_path, source, changes)
    heard = {word for each in brain.error_rate.alignments for word in each.hypothesis.split()}
    assert heard <= set(" ".join(ROWS["text"].to_pylist()).split())
    assert_export_hears_what_the_test_did(tmp_path)


@pytest.mark.long
def test_whisper_learns_alike_in_micro_batches(tmp_path):
    source = tiny.make_whisper(tmp_path / "source", init_std=0.5)
    yaml = "common_voice/hparams/whisper.yaml"
    changes = SMALL | {"epochs": 1, "lr": 0.003, "whisper.window_seconds": 4}
    untuned = train(yaml, tmp_path / "untuned", source, changes | {"lr": 0})
    whole = train(yaml, tmp_path / "whole", source, changes)
    pieces = train(yaml, tmp_path / "pieces", source, changes, micro_batch_size=1)
    assert pieces.test_record["loss"] == pytest.approx(whole.test_record["loss"], rel=1e-4)
    assert whole.test_record["loss"] < untuned.test_record["loss"] - 0.1
    assert_export_hears_what_the_test_did(tmp_path / "whole")


def test_whisper_is_not_trained_on_what_overflows_its_window(tmp_path, caplog):
    source, yaml = tiny.make_whisper(tmp_path / "source"), "common_voice/hparams/whisper.yaml"
    longer = sum(seconds > 2 for seconds in ROWS["duration"].to_pylist())
    changes = SMALL | {"epochs": 1, "loader.batch_size": 1, "whisper.window_seconds": 2}
    assert train(yaml, tmp_path / "run", source, changes).optimizer_step == len(ROWS) - longer
    assert f"{longer} train utterances have over 2 s" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"freeze": ["encodr"]}, "Did you mean 'encoder'"),
        ({"freeze": True}, "a list of modules"),
        ({"freeze_until": {"encoder": 0.5}}, "numbers of updates"),
    ],
)
def test_wrong_freezing_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        Freezing(nn.ModuleDict({"encoder": nn.Linear(1, 1)}), **arguments)
