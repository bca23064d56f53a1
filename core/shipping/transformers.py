"""Exporting a tuned Hugging Face model, so that transformers and its `pipeline` load it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from motet.core.nn import Chain, Output, run_chain
from motet.core.pretrained import Parakeet, Wav2Vec2, Whisper
from motet.core.pretrained.base import Pretrained, quietly
from motet.core.pretrained.saving import save_parakeet, save_wav2vec2, save_whisper
from motet.core.pretrained.sources import library
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)
# Of the largest output. Merging LoRA changes the rounding.
TOLERANCE = 2e-3
# Of the characters. Rounding may tip the choice between two tokens.
MOST_TEXT_DIFFERENCE = 0.1


def export_transformers(model: Any, folder: Path, signals: Sequence[Tensor]) -> None:
    """Fill an empty folder, and check that transformers makes of `signals` what `model` does.

    `model` is what `load_model` gave, on the CPU. Its LoRA is merged in place.
    """
    module, head = _parts_of(model)
    if model.assets.get("decoder"):
        logger.warning("The export has no beam search or language model: it decodes greedily.")
        model.assets = {name: each for name, each in model.assets.items() if name != "decoder"}
    signals = [signal[: int(model.chunk_seconds * model.sample_rate)] for signal in signals]
    outputs, texts = [_own_output(model, module, s) for s in signals], model.transcribe(signals)
    # Of one length, since some of these models can't ignore padding.
    batch = [signal[: min(map(len, signals))] for signal in signals]
    batch_texts = model.transcribe(batch)
    module._merge_lora()
    with quietly():
        if isinstance(module, Wav2Vec2):
            save_wav2vec2(module, head, model.tokenizer, folder)
        elif isinstance(module, Whisper):
            save_whisper(module, model.tokenizer, folder)
        else:
            save_parakeet(module, model.tokenizer, folder)
        pipeline = library("transformers").pipeline(
            "automatic-speech-recognition", str(folder), device="cpu", dtype=torch.float32
        )
        for signal, output in zip(signals, outputs, strict=True):
            _check_output(_their_output(pipeline, model, module, signal), output)
        _check_text([pipeline(signal.numpy())["text"] for signal in signals], texts, pipeline)
        results = pipeline([signal.numpy() for signal in batch], batch_size=len(batch))
        _check_text([result["text"] for result in results], batch_texts, pipeline)
    for file in folder.glob("*.safetensors"):  # safetensors leaves its files private.
        file.chmod(folder.stat().st_mode & 0o666)


def _parts_of(model: Any) -> tuple[Any, Any]:
    """The pretrained module, and a wav2vec 2.0's last layer. Augmentation left empty chains."""
    parts = [part for part in model.modules.values() if not (isinstance(part, Chain) and not part)]
    match parts if hasattr(model, "transcribe") else ():
        case [Whisper() | Parakeet() as module]:
            return module, None
        case [Wav2Vec2(head=None) as module, Output() as head]:
            return module, head
        case [Wav2Vec2() as module] if module.head is not None:
            return module, module.head[1]
    has_pretrained = any(isinstance(part, Pretrained) for part in parts)
    raise InputError(
        "transformers can only load a recognizer that is one wav2vec 2.0, Whisper or Parakeet"
        f"{', with no further layers' * has_pretrained}. This {model.title.lower()} has "
        f"{', '.join(type(part).__name__ for part in parts)}. Use --format onnx."
    )


@torch.no_grad()
def _own_output(model: Any, module: Any, signal: Tensor) -> Tensor:
    """The frames that the search reads, or for Whisper the scores of the tokens of its prompt."""
    encoded, frames = run_chain(model.modules, signal[None], torch.tensor([len(signal)]))
    if isinstance(module, Whisper):
        return module.predict(encoded, torch.tensor([model.tokenizer.prompt]))[0]
    return encoded[0, : frames[0]]


@torch.no_grad()
def _their_output(pipeline: Any, model: Any, module: Any, signal: Tensor) -> Tensor:
    rate = model.sample_rate
    inputs = pipeline.feature_extractor(signal.numpy(), sampling_rate=rate, return_tensors="pt")
    if isinstance(module, Whisper):
        inputs["decoder_input_ids"] = torch.tensor([model.tokenizer.prompt])
    if isinstance(module, Parakeet) and module.is_transducer:
        return pipeline.model.get_audio_features(**inputs).pooler_output[0]
    return pipeline.model(**inputs).logits[0]


def _check_output(theirs: Tensor, own: Tensor) -> None:
    # Parakeet's features end with a frame of padding.
    fits = len(theirs) - len(own) in (0, 1) and theirs.shape[1:] == own.shape[1:]
    error = float((theirs[: len(own)] - own).abs().max() / own.abs().max()) if fits else torch.inf
    if not error <= TOLERANCE:
        raise InputError(
            f"The export failed its check: transformers' outputs differ from Motet's by "
            f"{error:.2g} of their size. Another version of transformers may agree."
        )


def _check_text(theirs: Sequence[str], own: Sequence[str], pipeline: Any) -> None:
    """The two write an unknown piece in their own ways, so that and spaces don't count."""
    heard = "".join("".join(theirs).replace(pipeline.tokenizer.unk_token, "").split())
    expected = "".join("".join(own).replace("⁇", "").split())
    if Levenshtein.normalized_distance(heard, expected) > MOST_TEXT_DIFFERENCE:
        raise InputError(
            f"The export failed its check: transformers writes '{' '.join(theirs):.80}' where "
            f"Motet writes '{' '.join(own):.80}'. Another version of transformers may agree."
        )
