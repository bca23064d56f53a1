"""Transcribes by taking, at each step, the token that the decoder and CTC together like best."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

BLANK_ID = 0  # To the decoder it is the start and the end.
CTC_WEIGHT = 0.3
NEVER = -1e30


def load(folder: str) -> Callable[[np.ndarray], str]:
    encoder = onnxruntime.InferenceSession(f"{folder}/encoder.onnx")
    decoder = onnxruntime.InferenceSession(f"{folder}/decoder.onnx")
    tokens = Path(folder, "tokens.txt").read_text(encoding="utf-8").split()[::2]

    def transcribe(samples: np.ndarray) -> str:
        ctc, memory, frames = encoder.run(None, {"wavs": samples[None], "lengths": [len(samples)]})
        ctc, cache = ctc[0, : frames[0]].astype(float), memory[..., :0, :]
        # The log-probability that the first t frames spell the text, and end in a token or a blank.
        in_token, in_blank = np.full(len(ctc) + 1, NEVER), np.cumsum([0, *ctc[:, BLANK_ID]])
        text, token = "", BLANK_ID
        for _ in range(len(ctc)):
            inputs = {"tokens": [token], "cache": cache, "memory": memory, "frames": frames}
            next_log_probs, cache = decoder.run(None, inputs)
            spelled = np.logaddexp(in_token, in_blank)
            before = spelled[:-1, None].repeat(len(tokens), 1)
            before[:, token] = in_blank[:-1]  # The same token again needs a blank in between.
            prefixes = np.logaddexp.reduce(before + ctc)
            prefixes[BLANK_ID] = spelled[-1]
            token = int(np.argmax((1 - CTC_WEIGHT) * next_log_probs[0] + CTC_WEIGHT * prefixes))
            if token == BLANK_ID:
                break
            text, in_blank[0] = text + tokens[token], NEVER
            for t, scores in enumerate(ctc):
                in_token[t + 1] = np.logaddexp(in_token[t], before[t, token]) + scores[token]
                in_blank[t + 1] = np.logaddexp(in_token[t], in_blank[t]) + scores[BLANK_ID]
        return " ".join(text.replace("▁", " ").split())

    return transcribe
