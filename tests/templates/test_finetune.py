"""The finetune template's YAML and Brains, with tiny models, in this process."""

import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
import torch
import transformers
from safetensors import safe_open

from motet.core import RunOptions, load_model
from motet.core.cli import main
from motet.core.config import load_recipe
from motet.core.data import DynamicItemDataset, read_audio, read_manifest
from motet.core.metrics import ErrorRate
from motet.core.pretrained import frozen
from motet.core.shipping.transformers import export_transformers
from motet.core.tasks import finetuning_brain
from motet.core.text import normalize_text
from motet.templates import finetune
from motet.templates.demo import FOLDER
from motet.utils.errors import InputError
from tests.core.inference.tones import export_tones
from tests.recipes import tiny

YAML = Path(finetune.__file__).with_name("train.yaml")
ROWS = read_manifest(FOLDER / "train.csv").slice(0, 4)
TEXTS = ["One twɔ.", "Six nine", "Ten, two", "Five"]
ROWS = ROWS.set_column(ROWS.column_names.index("text"), "text", pa.array(TEXTS))
WAVS = ROWS["wav"].to_pylist()[:2]
LORA = {"lora": {"r": 2}}


def make_encoder(folder):
    transformers.AutoModel.from_pretrained(tiny.make_wav2vec2(folder / "ctc")).save_pretrained(
        folder
    )
    return folder


MAKERS = {
    "wav2vec2": tiny.make_wav2vec2,
    "conformer": lambda folder: tiny.make_wav2vec2(folder, model_type="wav2vec2-conformer"),
    "encoder": make_encoder,
    "whisper": lambda folder: tiny.make_whisper(folder, init_std=0.5, max_target_positions=20),
    "ctc": tiny.make_parakeet,
    "tdt": lambda folder: tiny.make_parakeet(folder, "tdt"),
}


def train(folder, source, changes=(), **options):
    torch.manual_seed(0)
    settings = {"output_folder": str(folder), "source": str(source), "epochs": 1, "augment": None}
    settings["loader"] = {"batch_size": 2}
    recipe = load_recipe(YAML, settings | dict(changes))
    sizes = {"train_data": 4, "valid_data": 1, "test_data": 2}
    data = {key: DynamicItemDataset(ROWS.slice(0, size)) for key, size in sizes.items()}
    hparams = {"recipe": recipe, **recipe.build(), **data}
    return finetuning_brain(hparams["model"]).run(hparams, RunOptions(device="cpu", **options))


def letters_of(text):
    return re.sub(r"⁇|.unk.|\s", "", text)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("wav2vec2", LORA),
        ("whisper", LORA | {"model.window_seconds": 4}),
        ("tdt", LORA),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("encoder", {}),
                ("conformer", LORA | {"tokenizer": {"model_type": "bpe"}}),
                ("whisper", {"language": "tw"}),
                ("ctc", {"train_layers": 1}),
                ("ctc", LORA | {"tokenizer": {"model_type": "unigram"}}),
                ("tdt", {"tokenizer": {"model_type": "char"}}),
            ]
        ),
    ],
)
def test_each_kind_tunes_and_loads_in_motet_and_transformers(kind, changes, tmp_path):
    run, source = tmp_path / "run", MAKERS[kind](tmp_path / "source")
    brain = train(run, source, changes)
    assert ("untuned_CER" in brain.test_record) == (kind != "encoder")
    assert [
        brain.hparams.tokenizer.decode(brain.hparams.tokenizer.encode(t)) for t in TEXTS
    ] == TEXTS
    shutil.rmtree(source)
    heard = load_model(run).transcribe(WAVS)
    assert any(heard) and heard == [each.hypothesis for each in brain.error_rate.alignments]

    signals = [read_audio(wav, 16000) for wav in WAVS]
    (folder := tmp_path / "tuned").mkdir()
    export_transformers(load_model(run), folder, signals)
    pipeline = transformers.pipeline("automatic-speech-recognition", str(folder), device="cpu")
    assert letters_of(pipeline(signals[1].numpy())["text"]) == letters_of(heard[1])
    assert transformers.AutoProcessor.from_pretrained(folder).tokenizer
    assert load_model(folder).transcribe(WAVS) == heard


def test_an_export_for_transformers_fails_if_it_differs(tmp_path, monkeypatch):
    train(tmp_path / "run", tiny.make_wav2vec2(tmp_path / "source"), LORA | {"lr": 1})
    model, signals = load_model(tmp_path / "run"), [read_audio(WAVS[0], 16000)]
    monkeypatch.setattr("peft.tuners.lora.Linear.merge", lambda layer: None)
    with pytest.raises(InputError, match="failed its check"):
        export_transformers(model, tmp_path, signals)
    with pytest.raises(InputError, match="Use --format onnx"):
        export_transformers(
            load_model(export_tones(tmp_path, tmp_path / "tones")), tmp_path, signals
        )


def test_the_source_is_scored_once_on_the_terms_of_the_tuned_model(tmp_path, caplog):
    source = tiny.make_parakeet(tmp_path / "source")
    expected, heard = ErrorRate(), load_model(source).transcribe(WAVS)
    expected.append(["a", "b"], list(map(normalize_text, heard)), ["one twɔ", "six nine"])
    with caplog.at_level("INFO"):
        train(tmp_path / "run", source, {"lr": 0.1}, optimizer_step_limit=1)
        record = train(tmp_path / "run", source, {"lr": 0.1}).test_record
    assert caplog.text.count("Running score_untuned") == 1
    assert record["untuned_CER"] == expected.summarize()["CER"] != record["normalized_CER"]
    assert "untuned" in caplog.messages[-1] and caplog.messages[-1].endswith("tuned.")


def test_only_the_top_layers_and_the_head_train(tmp_path):
    source = tiny.make_wav2vec2(tmp_path / "source", layerdrop=0)
    tuned = train(tmp_path / "run", source, {"train_layers": 1}).modules.model.state_dict()
    own = load_model(source).modules.wav2vec2.state_dict()
    changed = {".".join(key.split(".")[:4]) for key in own if not own[key].equal(tuned[key])}
    assert changed == {"model.encoder.layers.1", "head.1.weight", "head.1.bias"}
    with pytest.raises(InputError, match="from 0 to 2"):
        train(tmp_path / "other", source, {"train_layers": 3})


def test_another_script_gets_a_new_head(tmp_path):
    brain = train(tmp_path / "run", tiny.make_wav2vec2(tmp_path / "source", letters="абвгд"))
    assert "а" not in brain.hparams.tokenizer.pieces
    assert brain.modules.model.output_size == len(set(" ".join(TEXTS))) + 2


def test_lora_checkpoints_leave_the_frozen_weights_in_the_source(tmp_path, monkeypatch, capsys):
    source, cut = tiny.make_wav2vec2(tmp_path / "source"), tmp_path / "cut"
    changes = LORA | {"scheduler_class": None, "epochs": 2}
    whole = train(tmp_path / "whole", source, changes).modules.state_dict()
    train(cut, source, changes, optimizer_step_limit=1)
    [file] = cut.glob("checkpoints/*/tensors.safetensors")
    with safe_open(file, "pt") as stored:
        weights = [key for key in stored.offset_keys() if key.startswith("modules.")]
    assert all(any(part in key for part in ("lora_", "head", "masked_spec")) for key in weights)

    def export():
        monkeypatch.setattr(frozen, "_places", {})  # As in a new process.
        return main(["export", str(cut), "--output", str(tmp_path / "model")])

    assert export() == 0
    exported = load_model(tmp_path / "model").modules.state_dict()
    torch.testing.assert_close(exported, load_model(cut).modules.state_dict(), rtol=0, atol=0)

    moved = source.rename(tmp_path / "moved")
    assert export() != 0 and "put that model back" in capsys.readouterr().err
    tiny.make_wav2vec2(source, initializer_range=0.1)
    assert export() != 0 and "other weights now" in capsys.readouterr().err
    resumed = train(cut, moved, changes).modules.state_dict()
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_checkpoint_keeps_frozen_weights_that_are_not_the_sources(tmp_path):
    source = tiny.make_wav2vec2(tmp_path / "source")
    first = train(tmp_path / "first", source).modules.state_dict()
    train(tmp_path / "second", source, LORA, init_from=str(tmp_path / "first"))
    name = "model.model.feature_projection.projection.weight"
    assert main(["export", str(tmp_path / "second"), "-o", str(tmp_path / "model")]) == 0
    assert load_model(tmp_path / "model").modules.state_dict()[name].equal(first[name])
    assert json.loads((tmp_path / "second/untuned/scores.json").read_text()).keys() == {"test"}
