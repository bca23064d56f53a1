"""A language whose words are tones, and a recognizer for it that needs no training."""

import numpy as np
import torch

from motet.core.config import load_recipe
from motet.core.inference import export_model
from motet.core.text import SentencePiece

PITCH = {"do": 400, "re": 1000, "mi": 1900, "fa": 3200}
SECONDS = 0.2
RECIPE = """
data_folder: /corpus/of/tones
bands: 16
features: !new:motet.core.nn.Fbank
    n_mels: !ref <bands>
    normalize: false
output: !new:motet.core.nn.Output [!ref <bands>]
modules: {features: !ref <features>, output: !ref <output>}
"""


def say(text, rate=16000, pauses=None):
    """The samples, and the time at which each word starts."""
    times = np.arange(round(SECONDS * rate)) / rate
    parts, starts, length = [], [], 0
    for index, word in enumerate(text.split()):
        pause = np.zeros(round((0.1 if pauses is None else pauses[index]) * rate))
        parts += [pause, np.sin(2 * np.pi * PITCH[word] * times) * np.hanning(len(times)) / 2]
        starts.append((length + len(pause)) / rate)
        length += len(pause) + len(times)
    return np.concatenate([*parts, np.zeros(rate // 10)]).astype(np.float32), starts


def tone_model(folder):
    """The arguments of `export_model`. A word's logit is the energy in its tone's band."""
    (folder / "tones.yaml").write_text(RECIPE)
    recipe = load_recipe(folder / "tones.yaml")
    modules = recipe.build()["modules"]
    tokenizer = SentencePiece(folder / "tokenizer", None, [" ".join(PITCH)], model_type="word")
    output = modules["output"].resize(len(tokenizer)).requires_grad_(False)
    output.weight.zero_()
    output.bias.fill_(-100)[tokenizer.blank_id] = 0
    for word in PITCH:
        signal = torch.from_numpy(say(word)[0])[None]
        features, _ = modules["features"](signal, torch.tensor([signal.shape[1]]))
        (token,) = tokenizer.encode(word)
        output.weight[token, features[0].amax(0).argmax()], output.bias[token] = 4, 0
    return {
        "task": "ctc",
        "recipe": recipe,
        "modules": modules,
        "assets": {"tokenizer": tokenizer},
        "sample_rate": 16000,
    }


def export_tones(scratch, target):
    export_model(target, **tone_model(scratch), scores={"test": {"WER": 0.0}})
    return target
