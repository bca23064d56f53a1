"""Recognition with a CTC model, whose chain ends in one row of logits a frame."""

import tempfile
from itertools import groupby

import torch
from torch import Tensor

from motet.core.alignment.aligner import ForcedAlignment, align
from motet.core.alignment.emissions import Emissions, Frames, Spool
from motet.core.alignment.spelling import Speller
from motet.core.data import PaddedBatch
from motet.core.decoding.ctc import CTCSearch, tokens_along
from motet.core.decoding.stream_search import StreamSearch
from motet.core.decoding.tokens import Token
from motet.core.dsp import forced_align
from motet.core.inference.graph import Graph
from motet.core.inference.recognizer import Recognizer
from motet.core.inference.recording import Audio
from motet.core.inference.transcript import Word
from motet.core.nn import ctc_loss
from motet.utils.errors import InputError


class CTCRecognizer(Recognizer):
    optional_assets = ("decoder",)
    takes_hotwords = True

    def encode(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's log-probabilities of the tokens."""
        logits, lengths = super().encode(wavs, lengths)
        return logits.float().log_softmax(-1), lengths

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        return ctc_loss(encoded, lengths, *batch.tokens, blank_id=self.tokenizer.blank_id)

    def graphs(self, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
        inputs = {"wavs": wavs, "lengths": lengths}
        return {"model": Graph(self.encode, inputs, ["log_probs", "frames"])}

    def search(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[list[Word]]:
        scores, frames = encoded.detach().cpu(), lengths.tolist()
        rows = [row[:count] for row, count in zip(scores, frames, strict=True)]
        hotwords = None if greedy else self.hotwords
        if not greedy and (decoder := self.assets.get("decoder")):
            # A user's own decoder may not know of hotwords.
            extra = {"hotwords": hotwords} if hotwords else {}
            texts = decoder(scores, lengths.cpu(), self.tokenizer, **extra)
            return list(map(self._align, rows, texts))
        searches = ((CTCSearch(self.tokenizer.blank_id, hotwords), row) for row in rows)
        return [self._pieces(search.step(row) + search.unfinished()) for search, row in searches]

    @property
    def _streams_as_it_searches(self) -> bool:
        return not self.assets.get("decoder")

    def _stream_search(self) -> StreamSearch:
        return _LogitSearch(self.tokenizer.blank_id, self.hotwords)

    def _alignment(
        self, audio: Audio, text: str, sample_rate: int | None = None
    ) -> ForcedAlignment:
        if not isinstance(text, str):
            raise InputError(f"The text to align is a str, not {type(text).__name__}.")
        speller = Speller(self.tokenizer)
        words = speller.words_of(text)
        with tempfile.TemporaryFile() as file:
            spool = Spool(file, speller.units, {unit for word in words for unit in word.units})

            def hear(signals: list[Tensor]) -> list[Frames]:
                encoded, lengths = self._run(signals)
                rows = zip(encoded, lengths.tolist(), signals, strict=True)
                return [spool.add(row[:n], signal, self.sample_rate) for row, n, signal in rows]

            [chunks] = self._process([audio], sample_rate, hear)
            if isinstance(chunks, InputError):
                raise chunks
            return align(words, Emissions(chunks, spool), speller)

    def _align(self, scores: Tensor, text: str) -> list[Word]:
        """Times and probabilities for a beam search's words, by their alignment."""
        tokens, blank = self.tokenizer.encode(text), self.tokenizer.blank_id
        repeats = len(tokens) - len(list(groupby(tokens)))
        if 0 < len(tokens) + repeats <= len(scores) and self.tokenizer.decode(tokens) == text:
            path, _ = forced_align(scores[None], torch.tensor([tokens]), blank=blank)
            return self._pieces(tokens_along(path[0].tolist(), scores, blank))
        # The frames can't hold this text. Spread it over those in which the model heard something.
        heard = (scores.argmax(-1) != blank).nonzero().flatten().tolist()
        frames = heard or range(len(scores))
        places = (frames[index * len(frames) // len(text)] for index in range(len(text)))
        return [
            Word(" " * (index == 0) + letter, frame, frame + 1, 0.0)
            for index, (letter, frame) in enumerate(zip(text, places, strict=True))
        ]


class _LogitSearch(CTCSearch):
    """A stream's frames come straight from the chain, without the softmax of `encode`."""

    def step(self, encoded: Tensor) -> list[Token]:
        return super().step(encoded.float().log_softmax(-1))
