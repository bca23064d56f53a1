"""Transcribes with a transducer, by taking the best token at each step."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

BLANK_ID = 0
INITIAL_STATE = -1
MAX_TOKENS_PER_FRAME = 1
DURATIONS: Sequence[int] = ()  # The frames that a TDT may skip. Their logits follow the tokens'.


def load(folder: str) -> Callable[[np.ndarray], str]:
    files = (f"{folder}/{name}.onnx" for name in ("encoder", "decoder", "joiner"))
    encoder, decoder, joiner = map(onnxruntime.InferenceSession, files)
    tokens = Path(folder, "tokens.txt").read_text(encoding="utf-8").split()[::2]
    dtype = np.int64 if "int64" in decoder.get_inputs()[1].type else np.float32
    start = np.full([1, *decoder.get_inputs()[1].shape[1:]], INITIAL_STATE, dtype)

    def transcribe(samples: np.ndarray) -> str:
        encoded, frames = encoder.run(None, {"wavs": samples[None], "lengths": [len(samples)]})
        prediction, state = decoder.run(None, {"tokens": [BLANK_ID], "state": start})
        text, frame, written = "", 0, 0
        while frame < frames[0]:
            logits = joiner.run(None, {"frame": encoded[:, frame], "prediction": prediction})[0][0]
            token = int(logits[: len(tokens)].argmax())
            move = DURATIONS[logits[len(tokens) :].argmax()] if DURATIONS else 0
            if token != BLANK_ID:
                text += tokens[token]
                prediction, state = decoder.run(None, {"tokens": [token], "state": state})
            move = max(move, int(token == BLANK_ID or written + 1 >= MAX_TOKENS_PER_FRAME))
            frame, written = frame + move, 0 if move else written + 1
        return " ".join(text.replace("▁", " ").split())

    return transcribe
