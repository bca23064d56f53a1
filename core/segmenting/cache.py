"""What a model found in each recording, kept in the user's cache so that `segment` resumes."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from motet.core.data.segment import Segment
from motet.core.data.sources import source_of
from motet.core.inference.recognizer import Recognizer
from motet.utils.files import write_text
from motet.utils.outputs import cache_folder


class ResultCache:
    """A result holds while the audio's file, the key, the model and Motet are unchanged."""

    def __init__(self, model: Recognizer | None) -> None:
        self.reused = 0
        self._digest = hashlib.sha256()
        for path in sorted(Path(__file__).parents[1].rglob("*.py")):
            self._digest.update(path.read_bytes())
        if model:
            tokens = getattr(model.tokenizer, "fingerprint", None)
            decoder = _settings_of(model.assets.get("decoder"))
            self._digest.update(
                ascii([tokens, decoder, model.settings, model.chunk_seconds]).encode()
            )
            for weights in model.modules.state_dict().values():
                self._digest.update(weights.cpu().flatten().view(torch.uint8).numpy().data)

    def result(self, audio: Any, key: object, compute: Callable[[], Any]) -> Any:
        """What `compute` gives, as it reads back from JSON."""
        digest = self._digest.copy()
        digest.update(ascii([_version_of(audio), key]).encode())
        path = cache_folder() / "segments" / f"{digest.hexdigest()[:32]}.json"
        with suppress(OSError, ValueError):
            result = json.loads(path.read_text())
            self.reused += 1
            return result
        text = json.dumps(compute())
        with suppress(OSError):  # Without a cache, the work is merely done again.
            write_text(path, text)
        return json.loads(text)


def _settings_of(decoder: object) -> dict[str, object]:
    """Its public attributes, with the versions of the files that they name."""
    return {
        name: _version_of(value) if isinstance(value, Path) else value
        for name, value in getattr(decoder, "__dict__", {}).items()
        if not name.startswith("_")
    }


def _version_of(file: Any) -> object:
    segment = Segment.of(file)
    return segment, source_of(segment).version()
