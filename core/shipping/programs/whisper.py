"""Transcribes with Whisper, by taking the best token at each step."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

PROMPT = [50258, 50259, 50359, 50363]
END_ID = 50257  # Past it come the languages, the tasks and the timestamps.
MAX_TOKENS = 448
LANGUAGE_IDS: list[int] = []  # The likeliest of these takes the prompt's second place.
SUPPRESS_TOKENS: list[int] = []
BEGIN_SUPPRESS_TOKENS: list[int] = []


def load(folder: str) -> Callable[[np.ndarray], str]:
    encoder = onnxruntime.InferenceSession(f"{folder}/encoder.onnx")
    decoder = onnxruntime.InferenceSession(f"{folder}/decoder.onnx")
    tokens = Path(folder, "tokens.txt").read_bytes().replace("▁".encode(), b"<0x20>").split()[::2]

    def transcribe(samples: np.ndarray) -> str:
        [memory] = encoder.run(None, {"wavs": samples[None], "lengths": [len(samples)]})
        _, layers, _, heads, _, size = memory.shape
        ids, cache = list(PROMPT), np.zeros((1, layers, 2, 0, heads * size), np.float32)
        for place in range(MAX_TOKENS - 1):
            inputs = {"tokens": [ids[place]], "cache": cache, "memory": memory}
            [logits], cache = decoder.run(None, inputs)
            if place == 0 and LANGUAGE_IDS:
                ids[1] = max(LANGUAGE_IDS, key=logits.item)
            if place + 1 == len(ids):
                is_first = len(ids) == len(PROMPT)
                logits[[*SUPPRESS_TOKENS, *BEGIN_SUPPRESS_TOKENS * is_first]] = -np.inf
                ids.append(int(logits[: END_ID + 1].argmax()))
            if ids[-1] == END_ID:
                break
        text = b"".join(tokens[id] for id in ids[len(PROMPT) :] if id != END_ID)
        text = re.sub(rb"<0x(..)>", lambda byte: bytes([int(byte[1], 16)]), text)
        return " ".join(text.decode(errors="replace").split())

    return transcribe
