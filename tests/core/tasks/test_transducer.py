"""TransducerBrain on a language of tones: from the YAML to the exported model's words."""

import json

import numpy as np
import pytest
import soundfile
import torch

from motet.core import RunOptions
from motet.core.cli import main
from motet.core.config import load_recipe
from motet.core.data import PaddedBatch, write_manifest
from motet.core.inference import load_model
from motet.core.nn.left_out import collecting_left_out
from motet.core.tasks import TransducerBrain
from motet.utils.errors import InputError
from tests.core.inference.tones import PITCH, say

RECIPE = """
output_folder: !PLACEHOLDER
sample_rate: 8000
epochs: 1
ctc_weight: 0.3
beam_size: null
max_tokens_per_frame: null
loader: {batch_size: 8, num_workers: 0}
tokenizer: {model_type: word}
modules:
    features: !new:motet.core.nn.KaldiFbank {sample_rate: 8000, n_mels: 12}
    encoder: !new:motet.core.nn.ConvEncoder
        {input_size: 12, d_model: 24, num_layers: 1, kernel_size: 3, dropout: 0, context: false,
         subsampling: 8, subsampling_channels: 4}
    ctc: !new:motet.core.nn.Output {input_size: 24}
    predictor: !new:motet.core.nn.StatelessPredictor {d_model: 16}
    joiner: !new:motet.core.nn.Joiner
        {input_size: 24, d_model: 16, durations: null, monotonic: true, prune_range: 3}
opt_class: !name:motet.core.Muon {lr: 0.03}
scheduler_class: !name:motet.core.WarmupCosine
"""
TDT = {"modules.joiner.durations": [0, 1, 2], "modules.joiner.monotonic": False}
# The changes to the recipe, and the modules that it then lacks.
KINDS = {"with CTC": ({}, []), "TDT": (TDT | {"ctc_weight": 0, "beam_size": 3}, ["ctc"])}
TEXT = "fa do do mi re"


def sentences(count):
    draw = np.random.default_rng(count)
    texts = [" ".join(draw.choice([*PITCH], draw.integers(1, 5))) for _ in range(count)]
    return [
        {"id": f"u{i}", "text": text, "sig": say(text, 8000, draw.uniform(0.05, 0.3, 4))[0]}
        for i, text in enumerate(texts)
    ]


def train(folder, changes, without=()):
    (folder / "recipe.yaml").write_text(RECIPE)
    recipe = load_recipe(folder / "recipe.yaml", {"output_folder": str(folder / "run"), **changes})
    torch.manual_seed(0)
    hparams = recipe.build()
    hparams |= {"train_data": sentences(24 * hparams["epochs"]), "valid_data": sentences(4)}
    for name in without:
        del hparams["modules"][name]
    return TransducerBrain.run(hparams | {"recipe": recipe}, RunOptions(device="cpu"))


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    folder, (changes, without) = tmp_path_factory.mktemp("transducer"), KINDS[request.param]
    train(folder, changes | {"epochs": 10}, without)
    return folder / "run/model"


@pytest.mark.long
@pytest.mark.parametrize("beam_size", [None, 4])
def test_the_exported_model_gives_words_with_times_and_confidence(folder, beam_size):
    model, (samples, starts) = load_model(folder), say(TEXT, 8000, [0.2] * 5)
    model.settings["beam_size"] = beam_size
    transcript = model.transcribe(samples)
    assert transcript == TEXT
    assert [word.start for word in transcript.words] == pytest.approx(starts, abs=0.25)
    assert all(0.2 < word.confidence <= 1 for word in transcript.words)
    model.precision = "bf16"
    assert model.transcribe(samples) == TEXT


@pytest.mark.long
def test_hotwords_switch_on_the_beam_search(folder):
    model, samples = load_model(folder), say("fa re", 8000, [0.2] * 2)[0]
    model.set_hotwords(["mi"], weight=20)
    assert "mi" in model.transcribe(samples)
    model.set_hotwords(["mi"], weight=0.1)
    assert model.transcribe(samples) == "fa re"


@pytest.mark.long
def test_the_commands_take_it(folder, tmp_path, capsys):
    soundfile.write(wav := tmp_path / "a.wav", say(TEXT, 8000, [0.2] * 5)[0], 8000)
    write_manifest(tmp_path / "a.csv", [{"id": "a", "wav": str(wav), "text": TEXT + " fa" * 5}])
    assert main(["transcribe", str(folder), str(wav)]) == 0
    assert TEXT in capsys.readouterr().out
    assert main(["evaluate", str(folder), str(tmp_path / "a.csv"), "--json"]) == 0
    [scores] = json.loads(capsys.readouterr().out).values()
    assert scores["WER"] == 50


@pytest.mark.parametrize("kind", KINDS)
def test_a_text_too_long_for_one_loss_trains_none(kind, tmp_path):
    train(tmp_path, *KINDS[kind])
    model = load_model(tmp_path / "run/model")
    # CTC needs a blank between equal tokens, and a TDT writes at most five in a frame.
    count = 3 if "ctc" in model.modules else 21
    batch = PaddedBatch([{"tokens": torch.full((n,), 2)} for n in (1, count)])
    encoded = torch.randn(2, 4, 24, requires_grad=True)
    with collecting_left_out() as left_out:
        model.loss(encoded, torch.tensor([4, 4]), batch).backward()
    assert list(left_out.reasons) == [1]
    assert encoded.grad[0].any() and not encoded.grad[1].any()


@pytest.mark.parametrize(
    ("changes", "without", "message"),
    [
        ({}, ["joiner"], "needs a module named 'joiner'"),
        ({}, ["ctc"], "ctc_weight needs a module named 'ctc'"),
        ({"ctc_weight": 1}, [], "ctc_weight is CTC's share"),
        ({"beam_size": 0}, [], "beam_size must be"),
        ({"max_tokens_per_frame": 1.5}, [], "max_tokens_per_frame must be"),
        ({"max_tokens_per_frame": 2}, [], "monotonic joiner writes one token a frame"),
        ({"modules.joiner.durations": [0, 1]}, [], "it has no durations"),
        ({"modules.predictor.d_model": 8}, [], "both need the same d_model"),
        ({"modules.joiner.input_size": 8}, [], "input_size is 8, but 'encoder' gives 24"),
        ({"modules.joiner.prune_range": 1}, [], "prune_range must be"),
    ],
)
def test_impossible_settings_stop_the_run_at_its_start(tmp_path, changes, without, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, changes, without)
