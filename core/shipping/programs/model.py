"""Gives the model's first output. An enhancer's is a waveform, which soundfile.write can save."""

from collections.abc import Callable

import numpy as np
import onnxruntime


def load(folder: str) -> Callable[[np.ndarray], np.ndarray]:
    model = onnxruntime.InferenceSession(f"{folder}/model.onnx")

    def run(samples: np.ndarray) -> np.ndarray:
        return model.run(None, {"wavs": samples[None], "lengths": [len(samples)]})[0][0]

    return run
