"""Speech to text, for any kind of model."""

from collections.abc import Iterable, Iterator
from typing import Any, overload

from torch import Tensor

from motet.core.inference.model import Chunk, Model, one_or_many
from motet.core.inference.recording import Audio
from motet.core.inference.transcript import Transcript, Word, join
from motet.utils.errors import InputError


class Recognizer(Model):
    title = "Speech recognizer"
    hub_tag = "automatic-speech-recognition"
    example = 'transcribe("recording.wav")'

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

    def _recognize(self, signals: list[Tensor]) -> list[list[Word]]:
        """Each signal's tokens or words, timed from its start. A space precedes each new word."""
        raise NotImplementedError


def _joined(chunks: list[Chunk[list[Word]]]) -> Transcript:
    pieces, heard = chunks[0].result, chunks[0].end
    for chunk in chunks[1:]:
        moved = [Word(text, a + chunk.start, b + chunk.start) for text, a, b in chunk.result]
        join(pieces, moved, chunk.start, heard)
        heard = chunk.end
    return Transcript.of(pieces)
