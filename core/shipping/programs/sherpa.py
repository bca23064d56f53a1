"""Transcribes whole recordings with sherpa-onnx."""

from collections.abc import Callable

import numpy as np
import sherpa_onnx

SAMPLE_RATE = 16000
CREATE = sherpa_onnx.OfflineRecognizer.from_zipformer_ctc
FILES = {"model": "model.onnx", "tokens": "tokens.txt"}
OPTIONS = {"sample_rate": 16000, "feature_dim": 80}


def load(folder: str) -> Callable[[np.ndarray], str]:
    files = {role: f"{folder}/{name}" for role, name in FILES.items()}
    recognizer = CREATE(**files, **OPTIONS)

    def transcribe(samples: np.ndarray) -> str:
        stream = recognizer.create_stream()
        stream.accept_waveform(SAMPLE_RATE, samples)
        recognizer.decode_stream(stream)
        return stream.result.text.strip()

    return transcribe
