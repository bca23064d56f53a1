"""Recognition with a model that writes one token after another, such as Whisper."""

from typing import Any

from torch import Tensor

from motet.core.inference.recognizer import Recognizer
from motet.core.inference.transcript import Word
from motet.utils.errors import InputError


class Seq2SeqRecognizer(Recognizer):
    required_assets = ("whisper_tokenizer",)

    @property
    def tokenizer(self) -> Any:
        return self.assets["whisper_tokenizer"]

    def decode(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[str]:
        """Without the words' times, which would take another pass."""
        return [self.tokenizer.decode(ids) for ids in self._generate(encoded)]

    def _generate(self, encoded: Tensor) -> list[list[int]]:
        model: Any = self.modules[self.chain[-1]]
        return model.generate(encoded, self.tokenizer.prompt, self.tokenizer.end_id)

    def _recognize(self, signals: list[Tensor]) -> list[list[Word]]:
        model: Any = self.modules[self.chain[-1]]
        if self.chunk_seconds > model.window_seconds:
            raise InputError(
                f"chunk_seconds can be at most {model.window_seconds:g} for this model."
            )
        # Each signal takes up a whole window, however short it is.
        size = max(1, int(self.batch_seconds / model.window_seconds))
        batches = (signals[start : start + size] for start in range(0, len(signals), size))
        return [words for batch in batches for words in self._words(model, batch)]

    def _words(self, model: Any, signals: list[Tensor]) -> list[list[Word]]:
        (encoded, frames), tokenizer = self._run(signals), self.tokenizer
        found = self._generate(encoded)
        words = []
        for signal, row, count, ids in zip(signals, encoded, frames.tolist(), found, strict=True):
            seconds = len(signal) / self.sample_rate
            times = model.time_tokens(row, count, tokenizer.prompt, ids)
            words.append(
                [
                    Word(text, min(times[first][0], seconds), min(times[stop - 1][1], seconds))
                    for text, first, stop in tokenizer.spans(ids)
                ]
            )
        return words
