"""Streaming recognizers with random weights, which write some text for any sound."""

import json

import torch

from motet.core.config import load_recipe
from motet.core.inference import export_model
from motet.core.text import SentencePiece

TINY = {
    "input_size": 16,
    "d_model": 16,
    "num_layers": 2,
    "num_heads": 2,
    "kernel_size": 5,
    "subsampling_channels": 4,
    "left_context_ms": 400,
}
RECIPE = """
modules:
    features: !new:motet.core.nn.KaldiFbank {{n_mels: {input_size}}}
    masks: !new:motet.core.nn.Chain [!new:motet.core.nn.SpecAugment {{}}]
    encoder: !new:motet.core.nn.StreamingConformer {encoder}
"""
HEADS = {
    "ctc": """
    output: !new:motet.core.nn.Output [{d_model}]
""",
    "transducer": """
    predictor: !new:motet.core.nn.StatelessPredictor [8]
    joiner: !new:motet.core.nn.Joiner [{d_model}, 8, {durations}]
""",
}


def sound(seconds, rate=16000, seed=0):
    """Tones that change every 90 ms, over some noise."""
    generator = torch.Generator().manual_seed(seed)
    times = torch.arange(round(seconds * rate)) / rate
    pitches = 200 + 3000 * torch.rand(int(seconds / 0.09) + 2, generator=generator)
    tones = torch.sin(2 * torch.pi * pitches[(times / 0.09).long()] * times)
    return 0.3 * tones + 0.003 * torch.randn(len(times), generator=generator)


def export_streaming(folder, task="ctc", durations=None, **settings):
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    parts = {"encoder": json.dumps(settings), "durations": json.dumps(durations)}
    text = (RECIPE + HEADS[task]).format(**parts, **settings)
    (folder / "recipe.yaml").write_text(text)
    recipe = load_recipe(folder / "recipe.yaml")
    modules = recipe.build()["modules"]
    tokenizer = SentencePiece(folder / "tokenizer", None, ["do re mi fa 今天"], model_type="char")
    modules["features"].fit_norm([sound(2)])
    for module in modules.values():
        if hasattr(module, "resize"):
            module.resize(len(tokenizer))
    # Or the encoder's biases would drown the sound, and every frame would give one token.
    torch.nn.init.normal_(modules["encoder"].subsampling.projection.weight)
    parts = {"modules": modules, "recipe": recipe, "assets": {"tokenizer": tokenizer}}
    export_model(folder / "model", task=task, sample_rate=16000, **parts)
    return folder / "model"
