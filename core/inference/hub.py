"""Opening a Hugging Face recognizer as it is, to give the text that transformers' pipeline does."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from motet.core.inference.folder import Description
from motet.core.pretrained import (
    Alphabet,
    Parakeet,
    ParakeetTokenizer,
    Wav2Vec2,
    Whisper,
    WhisperTokenizer,
)
from motet.core.pretrained.base import NoHeadError
from motet.core.pretrained.kinds import kind_of
from motet.core.pretrained.sources import find_pretrained, read_json
from motet.core.pretrained.whisper_tokenizer import AUTO

PIPELINE_BEAM_SIZE = 5


class Parts(NamedTuple):
    description: Description
    modules: nn.ModuleDict
    assets: dict[str, Any]


@torch.random.fork_rng(devices=[])
def open_hub_model(source: str, language: str | None) -> Parts:
    """`source` is a folder or a hub name. Its weights are fetched only if Motet knows its type."""
    kind = kind_of(find_pretrained(source, weights=False), source)
    folder = find_pretrained(source, weights=True)
    if kind is Whisper:
        return _whisper(folder, language)
    if kind is Parakeet:
        model = Parakeet(folder)
        task = "parakeet_transducer" if model.is_transducer else "ctc"
        return _parts(task, model, {"tokenizer": ParakeetTokenizer(folder)})
    try:
        encoder = Wav2Vec2(folder, head=True)
    except NoHeadError:
        raise NoHeadError(
            f"{source} is a pretrained encoder without a head, so it writes no text. Train one "
            f"with: motet run finetune --source {source} --train_data mine.csv"
        ) from None
    lowercase = read_json(folder / "tokenizer_config.json").get("do_lower_case", False)
    return _parts("ctc", encoder, {"tokenizer": Alphabet(folder, lowercase)})


def _whisper(folder: Path, language: str | None) -> Parts:
    published = read_json(folder / "generation_config.json") or read_json(folder / "config.json")
    tokenizer = WhisperTokenizer(folder, language or _own_language(folder, published))
    model = Whisper(
        folder,
        beam_size=published.get("num_beams") or PIPELINE_BEAM_SIZE,
        suppress_tokens=published.get("suppress_tokens") or (),
        begin_suppress_tokens=published.get("begin_suppress_tokens") or (),
    )
    settings = {"chunk_seconds": model.window_seconds, "language": language}
    return _parts("seq2seq", model, {"whisper_tokenizer": tokenizer}, **settings)


def _own_language(folder: Path, published: dict[str, Any]) -> str:
    """The one that a tuned Whisper names, in any of the ways in which transformers stores it."""
    if language := published.get("language"):
        return str(language).strip("<|>")
    if forced := dict(published.get("forced_decoder_ids") or ()).get(1):
        tokenizer = WhisperTokenizer(folder, AUTO)
        return tokenizer._language_of(forced) if forced in tokenizer.language_ids else AUTO
    # A task without languages makes a prompt that names none.
    return "unknown" if "task" in published and "lang_to_id" not in published else AUTO


def _parts(task: str, module: Any, assets: dict[str, Any], **settings: Any) -> Parts:
    name = type(module).__name__.lower()
    description = Description(task, module.sample_rate, [name], list(assets), settings)
    return Parts(description, nn.ModuleDict({name: module}), assets)
