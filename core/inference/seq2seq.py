"""Recognition with a model that writes one token after another, such as Whisper."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from typing import Any, ClassVar

import torch
from torch import Tensor

from motet.core.data import DynamicItemDataset, PaddedBatch
from motet.core.inference.batching import Chunk, Work
from motet.core.inference.graph import Graph
from motet.core.inference.hallucination import is_hiss, is_silence, without_loops
from motet.core.inference.recognizer import Recognizer
from motet.core.inference.recording import Audio, Recording
from motet.core.inference.transcript import Word, in_seconds
from motet.core.nn import length_mask
from motet.core.pretrained import Whisper, WhisperTokenizer
from motet.core.pretrained.whisper import FRAMES_A_SECOND, Transcription
from motet.core.pretrained.whisper_search import CachedDecoder
from motet.utils.errors import InputError

IGNORED = -100
# A chunk in which the model loops is heard again in halves, if it lasts longer than this.
SHORTEST_TO_HALVE, HALVES_OVERLAP = 12.0, 3.0
LEAST_BATCH_SECONDS = 240.0  # Eight windows of 30 s, since a step of fewer costs nearly as much.


class Heard(list[Word]):
    """A chunk's pieces."""

    is_silence = False


class Seq2SeqRecognizer(Recognizer):
    """In a recording of several chunks, it drops text for silence, and mends repetition."""

    required_assets = ("whisper_tokenizer",)
    default_settings: ClassVar[Mapping[str, Any]] = {
        **Recognizer.default_settings,
        "label_smoothing": 0.0,
    }
    _is_padding_free = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batch_seconds = max(self.batch_seconds, LEAST_BATCH_SECONDS)

    @property
    def tokenizer(self) -> Any:
        return self.assets["whisper_tokenizer"]

    @property
    def _whisper(self) -> Any:
        return self.modules[self.chain[-1]]

    def add_targets(self, dataset: DynamicItemDataset, training: bool) -> None:
        tokenizer, most_tokens = self.tokenizer, self._whisper.max_tokens

        def encode(text: str) -> Tensor:
            ids = [*tokenizer.prompt, *tokenizer.encode(text), tokenizer.end_id]
            return torch.tensor(ids[:most_tokens])

        dataset.add_dynamic_item(encode, takes="text", provides="tokens")
        dataset.set_output_keys(["id", "wav", "sig", "text", "tokens"])

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        return self.cross_entropy(self._whisper.predict(encoded, batch.tokens.data[:, :-1]), batch)

    def cross_entropy(self, logits: Tensor, batch: PaddedBatch) -> Tensor:
        """The mean for each token after the prompt, which is given, and so is not learned."""
        given, (tokens, lengths) = len(self.tokenizer.prompt), batch.tokens
        targets = tokens.masked_fill(~length_mask(tokens, lengths), IGNORED)[:, given:]
        return torch.nn.functional.cross_entropy(
            logits[:, given - 1 :].float().flatten(0, 1),
            targets.flatten(),
            ignore_index=IGNORED,
            label_smoothing=self.settings["label_smoothing"],
        )

    def decode(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[str]:
        """Without the words' times, which would take another pass."""
        return [self.tokenizer.decode(found.ids) for found in self._generate(encoded)]

    def search(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[list[Word]]:
        results = zip(encoded, lengths.tolist(), self._generate(encoded), strict=True)
        return [self._timed(*result) for result in results]

    def graphs(self, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
        """`memory` and `cache` hold each layer's keys and values, of the audio and of the text."""
        whisper, tokenizer = self._whisper, self.tokenizer
        decoder = CachedDecoder(whisper.model, self.encode(wavs, lengths)[0])

        def encode(wavs: Tensor, lengths: Tensor) -> Tensor:
            return CachedDecoder(whisper.model, self.encode(wavs, lengths)[0]).memory()

        tokens, memory = torch.arange(len(wavs)), decoder.memory()
        cache = memory[..., : len(wavs) + 1, :].transpose(3, 4).flatten(4)
        inputs = {"tokens": tokens, "cache": cache, "memory": memory}
        settings = {name: getattr(tokenizer, name) for name in ("prompt", "language_ids", "end_id")}
        for name in ("max_tokens", "suppress_tokens", "begin_suppress_tokens"):
            settings[name] = getattr(whisper, name)
        return {
            "encoder": Graph(encode, {"wavs": wavs, "lengths": lengths}, ["memory"]),
            "decoder": Graph(decoder.step, inputs, ["next_logits", "new_cache"], settings),
        }

    def _generate(self, encoded: Tensor) -> list[Transcription]:
        model, tokenizer = self._whisper, self.tokenizer
        prompt, end_id = tokenizer.prompt, tokenizer.end_id
        is_stock = getattr(model.generate, "__func__", None) is Whisper.generate
        if is_stock and isinstance(tokenizer, WhisperTokenizer):
            marks = tokenizer.language_ids, tokenizer.no_speech_id
            return model._search(encoded, prompt, end_id, *marks)
        # A user's own search gives only ids.
        return [
            Transcription(prompt, ids, [], 0.0) for ids in model.generate(encoded, prompt, end_id)
        ]

    def _timed(self, encoded: Tensor, frames: int, found: Transcription) -> Heard:
        times = self._whisper.time_tokens(encoded, frames, found.prompt, found.ids)
        spans = [[round(time * FRAMES_A_SECOND) for time in span] for span in times]
        heard = Heard(
            Word(
                text,
                spans[first][0],
                spans[stop - 1][1],
                math.prod(found.probabilities[first:stop]) if found.probabilities else None,
            )
            for text, first, stop in self.tokenizer.spans(found.ids)
        )
        heard.is_silence = is_silence(found)
        return heard

    def _process(
        self, audios: Iterable[Audio], sample_rate: int | None, work: Work
    ) -> Iterator[list[Chunk[Any]] | InputError]:
        audios, again = tee(audios)
        for chunks, audio in zip(super()._process(audios, sample_rate, work), again, strict=True):
            if not isinstance(chunks, InputError) and len(chunks) > 1:
                try:
                    recording = Recording(audio, self.sample_rate, sample_rate)
                    chunks = [part for chunk in chunks for part in self._guarded(chunk, recording)]
                except InputError as error:
                    chunks = error
            yield chunks

    def _guarded(self, chunk: Chunk[Any], recording: Recording) -> Iterator[Chunk[Any]]:
        """What a loop hid is heard in the halves, and so is a repetition that was really said."""
        start, end, pieces = chunk.start, chunk.end, without_loops(chunk.result)
        if chunk.result.is_silence or not any(c.isalnum() for p in pieces for c in p.text):
            yield Chunk(start, end, [])
        elif len(pieces) == len(chunk.result) or end - start <= SHORTEST_TO_HALVE:
            yield Chunk(start, end, pieces)
        else:
            half = (end - start + HALVES_OVERLAP) / 2
            spans = (start, start + half), (end - half, end)
            halves = super()._process([recording.read(*s) for s in spans], None, self._recognize)
            for span, heard in zip(spans, halves, strict=True):
                if isinstance(heard, InputError):
                    raise heard
                yield from self._guarded(Chunk(*span, heard[0].result), recording)

    def _recognize(self, signals: list[Tensor]) -> list[list[Word]]:
        model = self._whisper
        if self.chunk_seconds > model.window_seconds:
            raise InputError(
                f"chunk_seconds can be at most {model.window_seconds:g} for this model."
            )
        # Each signal takes up a whole window, however short it is.
        size = max(1, int(self.batch_seconds / model.window_seconds))
        batches = (signals[start : start + size] for start in range(0, len(signals), size))
        return [words for batch in batches for words in self._words(batch)]

    def _words(self, signals: list[Tensor]) -> Iterator[list[Word]]:
        results: list[Any] = self.search(*self._run(signals))
        for signal, heard in zip(signals, results, strict=True):
            heard[:] = in_seconds(heard, 1 / FRAMES_A_SECOND, len(signal) / self.sample_rate)
            heard.is_silence |= is_hiss(signal, self.sample_rate)
            yield heard
