"""Speech to text, for any kind of model."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, ClassVar, overload

import torch
from torch import Tensor, nn

from motet.core.alignment.aligner import ForcedAlignment
from motet.core.data import DynamicItemDataset
from motet.core.decoding.hotwords import DEFAULT_WEIGHT, Hotwords
from motet.core.decoding.stream_search import StreamSearch
from motet.core.decoding.tokens import Token
from motet.core.inference.batching import Chunk
from motet.core.inference.model import CHUNK_SECONDS, Model, one_or_many
from motet.core.inference.recording import Audio, Recording
from motet.core.inference.stream import Stream, stream_recording
from motet.core.inference.stream_encoder import StreamEncoder, is_streamable
from motet.core.inference.transcript import Transcript, Word, in_seconds, join
from motet.core.nn import StreamingConformer
from motet.core.text.tokenizer import WORD_START
from motet.utils.errors import InputError
from motet.utils.files import PathLike
from motet.utils.tuning import PRECISIONS, quickest_precision, tuned_kernels

logger = logging.getLogger(__name__)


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
        rate = self.sample_rate if sample_rate is None else sample_rate
        # A model that can stream needn't cut up long recordings, so they get no seams.
        can_stream = (
            self._streams_as_it_searches and self.chunk_ms and is_streamable(self._chain_modules)
        )
        for is_long, group in groupby(audios, lambda a: can_stream and self._is_long(a, rate)):
            if is_long:
                yield from (self._streamed(audio, rate) for audio in group)
                continue
            for chunks in self._process(group, sample_rate, self._recognize):
                yield chunks if isinstance(chunks, InputError) else _joined(chunks)

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Transcript:
        """`text`, with the times and confidence of each word as it is written. It needs CTC.

        The text may omit speech. A word that wasn't spoken has no length, and a confidence of 0.
        """
        return self._alignment(audio, text, sample_rate).transcript()

    def stream(self, sample_rate: int | None = None, chunk_ms: int | None = None) -> Stream:
        """Begin a recording that arrives in pieces. The arguments default to the model's own."""
        rate = self.sample_rate if sample_rate is None else sample_rate
        encoder = StreamEncoder(self._chain_modules, self.sample_rate, rate, chunk_ms)
        search = self._stream_search()
        if not self._streams_as_it_searches:
            logger.warning("A stream is decoded greedily, and not with this model's beam search.")
        return Stream(encoder, search, self._pieces, shows_unfinished=not self.hotwords)

    @property
    def chunk_ms(self) -> int:
        """How much a streaming model hears at a time, also in `transcribe`. 0 is everything."""
        return next((encoder.chunk_ms for encoder in self._streaming_encoders), 0)

    @chunk_ms.setter
    def chunk_ms(self, value: int) -> None:
        if not self._streaming_encoders:
            raise InputError("This model has no StreamingConformer, so chunk_ms can't be set.")
        for encoder in self._streaming_encoders:
            encoder.chunk_ms = value

    @property
    def _streaming_encoders(self) -> list[StreamingConformer]:
        return [each for each in self.modules.modules() if isinstance(each, StreamingConformer)]

    @property
    def _chain_modules(self) -> list[nn.Module]:
        return [self.modules[name] for name in self.chain]

    @property
    def _streams_as_it_searches(self) -> bool:
        """Whether `_stream_search` finds what `search` does, and not something greedier."""
        return False

    def _stream_search(self) -> StreamSearch:
        raise InputError(f"A '{self.task}' model can't stream. CTC models and transducers can.")

    def _alignment(
        self, audio: Audio, text: str, sample_rate: int | None = None
    ) -> ForcedAlignment:
        raise InputError(f"Aligning needs a CTC model, but this model's task is {self.task}.")

    def _is_long(self, audio: Audio, sample_rate: int) -> bool:
        self._check_limits()
        with suppress(InputError):  # It is reported in its turn.
            return Recording(audio, sample_rate).duration > self.chunk_seconds
        return False

    def _streamed(self, audio: Audio, sample_rate: int) -> Transcript | InputError:
        try:
            return deque(stream_recording(self.stream, audio, sample_rate), maxlen=1).pop()
        except InputError as error:
            return error

    @contextmanager
    def _inference(self) -> Iterator[None]:
        # A stream is in float32, and its text must be that of the whole recording.
        precision = self.precision or ("fp32" if self.chunk_ms else quickest_precision(self.device))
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
        durations = [len(signal) / self.sample_rate for signal in signals]
        found = zip(self.search(encoded, lengths), lengths.tolist(), durations, strict=True)
        return [
            in_seconds(pieces, total / max(frames, 1), total) for pieces, frames, total in found
        ]


def _joined(chunks: list[Chunk[list[Word]]]) -> Transcript:
    pieces, heard = chunks[0].result, chunks[0].end
    for chunk in chunks[1:]:
        moved = [
            p._replace(start=p.start + chunk.start, end=p.end + chunk.start) for p in chunk.result
        ]
        join(pieces, moved, chunk.start, heard)
        heard = chunk.end
    return Transcript.of(pieces)
