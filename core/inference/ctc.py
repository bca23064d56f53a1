"""Recognition with a CTC model, whose chain ends in one row of logits a frame."""

from itertools import groupby

import torch
from torch import Tensor

from motet.core.data import PaddedBatch
from motet.core.decoding.tokens import Token
from motet.core.dsp import forced_align
from motet.core.inference.recognizer import Recognizer
from motet.core.inference.transcript import Word
from motet.core.nn import ctc_loss


class CTCRecognizer(Recognizer):
    optional_assets = ("decoder",)

    def encode(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's log-probabilities of the tokens."""
        logits, lengths = super().encode(wavs, lengths)
        return logits.float().log_softmax(-1), lengths

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        return ctc_loss(encoded, lengths, *batch.tokens, blank_id=self.tokenizer.blank_id)

    def search(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[list[Word]]:
        scores, frames = encoded.cpu(), lengths.tolist()
        rows = [row[:count] for row, count in zip(scores, frames, strict=True)]
        if not greedy and (decoder := self.assets.get("decoder")):
            return list(map(self._align, rows, decoder(scores, frames, self.tokenizer)))
        return [self._along(row.argmax(-1)) for row in rows]

    def _along(self, path: Tensor) -> list[Word]:
        """The tokens of a path through the frames."""
        tokens, end = [], 0
        for token, run in groupby(path.tolist()):
            start, end = end, end + len(list(run))
            if token != self.tokenizer.blank_id:
                tokens.append(Token(token, start, end))
        return self._pieces(tokens)

    def _align(self, scores: Tensor, text: str) -> list[Word]:
        """Times for a beam search's words, by their alignment if they have one."""
        tokens = self.tokenizer.encode(text)
        repeats = len(tokens) - len(list(groupby(tokens)))
        if 0 < len(tokens) + repeats <= len(scores) and self.tokenizer.decode(tokens) == text:
            targets = torch.tensor([tokens])
            path, _ = forced_align(scores[None], targets, blank=self.tokenizer.blank_id)
            return self._along(path[0])
        # Spread the letters evenly over the frames in which the model heard something.
        heard = (scores.argmax(-1) != self.tokenizer.blank_id).nonzero().flatten().tolist()
        frames = heard or range(len(scores))
        places = (frames[index * len(frames) // len(text)] for index in range(len(text)))
        return [
            Word(" " * (index == 0) + letter, frame, frame + 1)
            for index, (letter, frame) in enumerate(zip(text, places, strict=True))
        ]
