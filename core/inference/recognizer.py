"""Speech to text, for any kind of model."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, overload

import torch
from torch import Tensor

from motet.core.data import DynamicItemDataset
from motet.core.decoding.hotwords import DEFAULT_WEIGHT, Hotwords
from motet.core.decoding.tokens import Token
from motet.core.inference.batching import Chunk
from motet.core.inference.model import CHUNK_SECONDS, Model, one_or_many
from motet.core.inference.recording import Audio
from motet.core.inference.transcript import Transcript, Word, join
from motet.core.text.tokenizer import WORD_START
from motet.utils.errors import InputError
from motet.utils.files import PathLike
from motet.utils.tuning import PRECISIONS, quickest_precision, tuned_kernels


class Recognizer(Model):
    """A subclass writes `loss` and `search`."""

    required_assets: ClassVar[tuple[str, ...]] = ("tokenizer",)
    default_settings: ClassVar[Mapping[str, Any]] = {"chunk_seconds": CHUNK_SECONDS}
    title = "Speech recognizer"
    hub_tag = "automatic-speech-recognition"
    example = 'transcribe("recording.wav")'
    # Whether `search` heeds `hotwords`.
    takes_hotwords: ClassVar[bool] = False
    hotwords: Hotwords | None = None
    # One of `PRECISIONS`, or None for the quickest that is safe on the device.
    precision: str | None = None

    @property
    def tokenizer(self) -> Any:
        return self.assets["tokenizer"]

    def add_targets(self, dataset: DynamicItemDataset, training: bool) -> None:
        tokenizer = self.tokenizer

        def encode(text: str) -> Tensor:
            return torch.tensor(tokenizer.encode(text), dtype=torch.int64)

        dataset.add_dynamic_item(encode, takes="text", provides="tokens")
        dataset.set_output_keys(["id", "wav", "sig", "text", "tokens"])

    def search(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[list[Word]]:
        """Each utterance's tokens or words, timed in frames. A space precedes each new word.

        `greedy` asks for the quickest search, as in validation.
        """
        raise self._lacks("search")

    def decode(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[str]:
        """Each utterance's text."""
        return [str(Transcript.of(pieces)) for pieces in self.search(encoded, lengths, greedy)]

    def set_hotwords(
        self, phrases: PathLike | Iterable[str] | None, weight: float | None = None
    ) -> None:
        """From now on, prefer these words and phrases: a list, or a file with one on each line.

        `weight` is the bonus for each of their letters, in nats. None or an empty list clears them.
        """
        if phrases is None or (isinstance(phrases, list | tuple | set) and not phrases):
            self.hotwords = None
        elif self.takes_hotwords:
            weight = DEFAULT_WEIGHT if weight is None else weight
            self.hotwords = Hotwords(phrases, self.tokenizer, weight)
        else:
            raise InputError(
                f"Hotwords need a CTC model or a transducer, but this model's task is {self.task}."
            )

    @overload
    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> Transcript: ...
    @overload
    def transcribe(self, audio: list[Any], sample_rate: int | None = None) -> list[Transcript]: ...
    def transcribe(self, audio: Any, sample_rate: int | None = None) -> Any:
        """The text of a path, array or tensor, or a list of texts for a list of them.

        `sample_rate` is that of arrays and tensors, and the model's own by default.
        """
        return one_or_many(audio, lambda audios: self.transcribe_each(audios, sample_rate))

    def transcribe_each(
        self, audios: Iterable[Audio], sample_rate: int | None = None
    ) -> Iterator[Transcript | InputError]:
        """Yield each recording's text in order, or the error that it met."""
        for chunks in self._process(audios, sample_rate, self._recognize):
            yield chunks if isinstance(chunks, InputError) else _joined(chunks)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        precision = self.precision or quickest_precision(self.device)
        if precision not in PRECISIONS:
            raise InputError(f"precision is one of {', '.join(PRECISIONS)}, not {precision!r}.")
        with tuned_kernels(self.device, training=False):
            if precision == "fp32":
                with torch.inference_mode():
                    yield
            else:
                # In inference mode, autocast would cast the weights anew at each use.
                dtype = getattr(torch, PRECISIONS[precision])
                with torch.no_grad(), torch.autocast(self.device.type, dtype):
                    yield

    def _pieces(self, tokens: Iterable[Token]) -> list[Word]:
        return [Word(self._text_of(t.id), t.start, t.end, t.probability) for t in tokens]

    def _text_of(self, token: int) -> str:
        if token == self.tokenizer.unk_id or token >= len(self.tokenizer):
            return f" {self.tokenizer.decode([token])} "
        return self.tokenizer.pieces[token].replace(WORD_START, " ")

    def _recognize(self, signals: list[Tensor]) -> list[list[Word]]:
        """What `search` finds in each signal, timed in seconds."""
        encoded, lengths = self._run(signals)
        found = zip(signals, lengths.tolist(), self.search(encoded, lengths), strict=True)
        return [
            [piece.moved(scale=len(signal) / self.sample_rate / frames) for piece in pieces]
            for signal, frames, pieces in found
        ]


def _joined(chunks: list[Chunk[list[Word]]]) -> Transcript:
    pieces, heard = chunks[0].result, chunks[0].end
    for chunk in chunks[1:]:
        moved = [piece.moved(shift=chunk.start) for piece in chunk.result]
        join(pieces, moved, chunk.start, heard)
        heard = chunk.end
    return Transcript.of(pieces)
