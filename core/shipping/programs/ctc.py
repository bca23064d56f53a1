"""Transcribes by taking each frame's best token, without repeats and blanks."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime


def load(folder: str) -> Callable[[np.ndarray], str]:
    model = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    tokens = Path(folder, "tokens.txt").read_text(encoding="utf-8").split()[::2]

    def transcribe(samples: np.ndarray) -> str:
        log_probs, frames = model.run(None, {"wavs": samples[None], "lengths": [len(samples)]})
        best = [tokens[id] for id, _ in groupby(log_probs[0, : frames[0]].argmax(-1))]
        return " ".join("".join(best).replace("<blk>", "").replace("▁", " ").split())

    return transcribe
