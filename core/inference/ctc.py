"""Recognition with a CTC model, whose chain ends in one row of logits a frame."""

from itertools import groupby

import torch
from torch import Tensor

from motet.core.dsp import forced_align
from motet.core.inference.recognizer import Recognizer
from motet.core.inference.transcript import Word
from motet.core.text.tokenizer import WORD_START, SentencePiece

Span = tuple[str, float, float]


class CTCRecognizer(Recognizer):
    required_assets = ("tokenizer",)

    @property
    def tokenizer(self) -> SentencePiece:
        return self.assets["tokenizer"]

    def _recognize(self, signals: list[Tensor]) -> list[list[Word]]:
        logits, lengths = self._run(signals)
        scores, frames = logits.float().log_softmax(-1).cpu(), lengths.tolist()
        rows = [row[:count] for row, count in zip(scores, frames, strict=True)]
        if decoder := self.assets.get("decoder"):
            spans = list(map(self._align, rows, decoder(scores, frames, self.tokenizer)))
        else:
            spans = [self._spans(row.argmax(-1)) for row in rows]
        seconds = [len(signal) / self.sample_rate for signal in signals]
        return [
            [Word(text, start * whole, end * whole) for text, start, end in found]
            for found, whole in zip(spans, seconds, strict=True)
        ]

    def _spans(self, path: Tensor) -> list[Span]:
        """The tokens of a path through the frames, placed in fractions of its length."""
        spans, end = [], 0
        for token, run in groupby(path.tolist()):
            start, end = end, end + len(list(run))
            if token != self.tokenizer.blank_id:
                spans.append((self._text_of(token), start / len(path), end / len(path)))
        return spans

    def _text_of(self, token: int) -> str:
        if token == self.tokenizer.unk_id or token >= len(self.tokenizer):
            return f" {self.tokenizer.decode([token])} "
        return self.tokenizer.pieces[token].replace(WORD_START, " ")

    def _align(self, scores: Tensor, text: str) -> list[Span]:
        """Times for a beam search's words, by their alignment if they have one."""
        tokens = self.tokenizer.encode(text)
        repeats = len(tokens) - len(list(groupby(tokens)))
        if 0 < len(tokens) + repeats <= len(scores) and self.tokenizer.decode(tokens) == text:
            targets = torch.tensor([tokens])
            path, _ = forced_align(scores[None], targets, blank=self.tokenizer.blank_id)
            return self._spans(path[0])
        # Spread the letters evenly over the frames in which the model heard something.
        heard = (scores.argmax(-1) != self.tokenizer.blank_id).nonzero().flatten().tolist()
        frames = heard or range(len(scores))
        places = (frames[index * len(frames) // len(text)] for index in range(len(text)))
        return [
            (" " * (index == 0) + letter, frame / len(scores), (frame + 1) / len(scores))
            for index, (letter, frame) in enumerate(zip(text, places, strict=True))
        ]
