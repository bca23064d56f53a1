"""Gives the likeliest label. The dot product of two embeddings says how alike two voices are."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime


def load(folder: str) -> Callable[[np.ndarray], str]:
    model = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    labels = Path(folder, "labels.txt").read_text(encoding="utf-8").splitlines()

    def classify(samples: np.ndarray) -> str:
        inputs = {"wavs": samples[None], "lengths": [len(samples)]}
        probabilities, _embeddings = model.run(None, inputs)
        return labels[probabilities[0].argmax()]

    return classify
