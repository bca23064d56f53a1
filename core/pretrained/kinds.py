"""Choosing the module for a Hugging Face model, by its type."""

from pathlib import Path
from typing import Any

from motet.core.pretrained.alphabet import Alphabet
from motet.core.pretrained.base import Pretrained, Settings
from motet.core.pretrained.parakeet import Parakeet
from motet.core.pretrained.sources import fetch, read_json
from motet.core.pretrained.wav2vec2 import Wav2Vec2
from motet.core.pretrained.whisper import Whisper
from motet.utils.errors import InputError
from motet.utils.files import PathLike

KINDS = {name: kind for kind in (Wav2Vec2, Whisper, Parakeet) for name in kind.model_types}


def kind_of(folder: Path, name: str) -> type[Pretrained]:
    """`name` is what the user called the model in `folder`."""
    model_type = str(read_json(folder / "config.json").get("model_type"))
    if model_type not in KINDS:
        raise InputError(
            f"{name} is a model of type {model_type}. Of Hugging Face's models, Motet opens: "
            f"{', '.join(KINDS)}."
        )
    return KINDS[model_type]


def load_pretrained(
    source: PathLike,
    lora: Settings | None = None,
    gradient_checkpointing: bool = False,
    config: Settings | None = None,
    window_seconds: float | None = None,
) -> Pretrained:
    """The `Wav2Vec2`, `Whisper` or `Parakeet` that `source` holds, with its head if it has one."""
    folder = fetch(source, weights=False)
    kind: Any = kind_of(folder, str(source))
    options: dict[str, Any] = {"lora": lora, "gradient_checkpointing": gradient_checkpointing}
    if kind is Whisper:
        options["window_seconds"] = window_seconds
    elif window_seconds is not None:
        raise InputError(f"window_seconds is for Whisper, and {source} is a {kind.__name__}.")
    if kind is Wav2Vec2:
        options["head"] = _writes_letters(folder)
    return kind(source, config=config, **options)


def _writes_letters(folder: Path) -> bool:
    """Whether a wav2vec 2.0 has a CTC head, and an alphabet for it. One for phonemes has none."""
    try:
        Alphabet(folder)
    except InputError:
        return False
    classes = read_json(folder / "config.json").get("architectures") or ()
    return any(str(name).endswith("ForCTC") for name in classes)
