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
from motet.utils.files import write_text
from motet.utils.outputs import cache_folder

PACKAGES = ("alignment", "inference", "segmenting")


class Store:
    """A result holds while the audio's file, the question, the model and Motet are unchanged."""

    def __init__(self, model: Any) -> None:
        self.reused = 0
        self._digest = hashlib.sha256()
        for package in PACKAGES:
            for path in sorted((Path(__file__).parents[1] / package).glob("*.py")):
                self._digest.update(path.read_bytes())
        if model:
            tokens = getattr(model.tokenizer, "fingerprint", None)
            settings = tokens, model.settings, model.chunk_seconds, sorted(model.assets)
            self._digest.update(ascii(settings).encode())
            for weights in model.modules.state_dict().values():
                self._digest.update(weights.cpu().flatten().view(torch.uint8).numpy().data)

    def result(self, audio: Any, question: object, compute: Callable[[], Any]) -> Any:
        """What `compute` gives, as it reads back from JSON."""
        segment, digest = Segment.of(audio), self._digest.copy()
        digest.update(ascii([segment, source_of(segment).version(), question]).encode())
        path = cache_folder() / "segments" / f"{digest.hexdigest()[:32]}.json"
        with suppress(OSError, ValueError):
            result = json.loads(path.read_text())
            self.reused += 1
            return result
        text = json.dumps(compute())
        with suppress(OSError):  # Without a cache, the work is merely done again.
            write_text(path, text)
        return json.loads(text)
