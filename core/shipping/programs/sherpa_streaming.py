"""Transcribes with sherpa-onnx as the audio arrives. Here it arrives 100 ms at a time."""

from collections.abc import Callable

import numpy as np
import sherpa_onnx

SAMPLE_RATE = 16000
CREATE = sherpa_onnx.OnlineRecognizer.from_zipformer2_ctc
FILES = {"model": "model.onnx", "tokens": "tokens.txt"}
OPTIONS = {"sample_rate": 16000, "feature_dim": 80}
SILENCE = 8000  # Samples to add at the end: sherpa-onnx decodes only whole chunks.


def load(folder: str) -> Callable[[np.ndarray], str]:
    files = {role: f"{folder}/{name}" for role, name in FILES.items()}
    recognizer = CREATE(**files, **OPTIONS)

    def transcribe(samples: np.ndarray) -> str:
        stream, samples = recognizer.create_stream(), np.pad(samples, (0, SILENCE))
        for start in range(0, len(samples), SAMPLE_RATE // 10):
            stream.accept_waveform(SAMPLE_RATE, samples[start : start + SAMPLE_RATE // 10])
            while recognizer.is_ready(stream):
                recognizer.decode_stream(stream)
        return recognizer.get_result(stream)  # At any earlier time, it gives the text so far.

    return transcribe
