"""Tiny models with random weights, and running their exports without Motet."""

import runpy

import torch

from motet.core.cli import main
from motet.core.config import load_recipe
from motet.core.data import read_audio
from motet.core.inference import export_model, load_model
from motet.core.text import SentencePiece
from motet.templates.demo import FOLDER

WORDS = "do re mi fa so la ti"
SIZE = len(WORDS.split()) + 2
SIZES = "d_model: 8, num_layers: 1, kernel_size: 3, subsampling_channels: 2"
KALDI = "features: !new:motet.core.nn.KaldiFbank {n_mels: 20}\n"
FBANK = "features: !new:motet.core.nn.Fbank {n_mels: 20}\n"
CONVOLUTIONS = f"encoder: !new:motet.core.nn.ConvEncoder {{input_size: 20, {SIZES}}}\n"
CONFORMER = f"encoder: !new:motet.core.nn.Conformer {{input_size: 20, num_heads: 2, {SIZES}}}\n"
STREAMING = CONFORMER.replace("Conformer {", "StreamingConformer {left_context_ms: 480, ")
OUTPUT = f"output: !new:motet.core.nn.Output [8, {SIZE}]\n"


def speech():
    """Recordings that the export's own check doesn't use."""
    return [read_audio(FOLDER / f"audio/{name}.opus", 16000) for name in ("max-03", "rob-05")]


def make_model(folder, task, modules, tokenizer=None, **arguments):
    """Its weights are large enough for the text to depend on the audio."""
    (folder / "recipe.yaml").write_text(modules)
    recipe = load_recipe(folder / "recipe.yaml")
    torch.manual_seed(0)
    built = torch.nn.ModuleDict(recipe.build())
    for weight in built.parameters():
        if weight.dim() > 1:
            torch.nn.init.kaiming_normal_(weight)
    if hasattr(features := dict(built).get("features"), "fit_norm"):
        features.fit_norm(speech())
    tokenizer = tokenizer or SentencePiece(folder / "tokenizer", None, [WORDS], model_type="word")
    arguments = {"assets": {"tokenizer": tokenizer}, "sample_rate": 16000} | arguments
    export_model(folder / "model", task=task, modules=built, recipe=recipe, **arguments)
    return folder / "model"


def export(source, folder, *flags):
    return main(["export", str(source), "--output", str(folder), "--format", *(flags or ["onnx"])])


def exported(source, folder, *flags):
    """Motet's model, and the function that the export's `run.py` makes of its files."""
    assert export(source, folder, *flags) == 0
    model = load_model(source, device="cpu", trust_code=True)
    return model, runpy.run_path(str(folder / "run.py"))["load"](str(folder))


def assert_same_text(model, run, silence=0):
    signals = speech()
    padded = [torch.nn.functional.pad(signal, (0, silence)) for signal in signals]
    expected = [text.split() for text in model.transcribe(padded)]
    assert all(expected) and expected[0] != expected[1]
    assert [run(signal.numpy()).split() for signal in signals] == expected
