"""Transcribing audio while it arrives."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from motet.core.decoding.stream_search import StreamSearch
from motet.core.decoding.tokens import Token
from motet.core.inference.recording import MOST_CHANNELS, Audio, Recording
from motet.core.inference.stream_encoder import StreamEncoder
from motet.core.inference.transcript import Transcript, Word, in_seconds
from motet.core.text.scripts import can_break
from motet.utils.errors import InputError

READ_SECONDS = 10


class Stream:
    """One recording, fed in pieces of any size. `Recognizer.stream` makes it.

    The text only grows: what a call has given, the next one gives again at its start.
    """

    def __init__(
        self,
        encoder: StreamEncoder,
        search: StreamSearch,
        pieces: Callable[[Iterable[Token]], list[Word]],
        shows_unfinished: bool,
    ) -> None:
        # A search with hotwords may take its unfinished tokens back, so they must wait.
        self._shows_unfinished = shows_unfinished
        self._encoder, self._search, self._pieces = encoder, search, pieces
        self._builder, self._text = _TranscriptBuilder(), Transcript.of([])
        self._is_row: bool | None = None
        self._samples, self._is_finished = 0, False

    def feed(self, samples: np.ndarray | Tensor) -> Transcript:
        """Take the next samples, in any form that `transcribe` takes, and give the text so far."""
        if self._is_finished:
            raise InputError("This stream is finished. Call model.stream() for a new one.")
        return self._advance(self._mono(samples), is_last=False)

    def finish(self) -> Transcript:
        """End the recording, and give all its text."""
        was_finished, self._is_finished = self._is_finished, True
        return self._text if was_finished else self._advance(torch.zeros(0), is_last=True)

    @torch.inference_mode()
    def _advance(self, samples: Tensor, is_last: bool) -> Transcript:
        self._samples += len(samples)
        chunks = 0
        for encoded in self._encoder.encode(samples, is_last):
            self._builder.extend(self._timed(self._search.step(encoded)))
            chunks += 1
        if chunks or is_last:
            unfinished = self._search.unfinished() if self._shows_unfinished or is_last else []
            self._text = self._builder.transcript(self._timed(unfinished))
        return self._text

    def _timed(self, tokens: list[Token]) -> list[Word]:
        heard = self._samples / self._encoder.sample_rate
        return in_seconds(self._pieces(tokens), self._encoder.frame_seconds, heard)

    def _mono(self, samples: np.ndarray | Tensor) -> Tensor:
        if not isinstance(samples, np.ndarray | Tensor):
            raise InputError(
                f"A stream takes an array or a tensor, not {type(samples).__name__}. "
                "For a microphone's 16-bit bytes, pass numpy.frombuffer(data, 'int16')."
            )
        if 0 in samples.shape:
            return torch.zeros(0)
        shape = list(samples.shape)
        if len(shape) == 2 and self._is_row is None:
            # A short piece [1, 2] could be mono or stereo, so the first piece decides for all.
            self._is_row = shape[0] == 1 and shape[1] > MOST_CHANNELS
        channels = shape[-1] if len(shape) == 2 and not (self._is_row and shape[0] == 1) else 1
        if len(shape) > 2 or channels > MOST_CHANNELS:
            raise InputError(f"A stream takes [samples] or [samples, channels], not {shape}.")
        interleaved = Recording(samples.reshape(-1), self._encoder.sample_rate).read()
        return interleaved.view(-1, channels).mean(1)


def stream_recording(
    open_stream: Callable[[int], Stream], audio: Audio, sample_rate: int
) -> Iterator[Transcript]:
    """The text so far as a recording is read, and last all of it. Files have their own rate."""
    rate = Recording(audio, sample_rate).rate
    recording, stream = Recording(audio, rate), open_stream(rate)
    for start in range(0, math.ceil(recording.duration), READ_SECONDS):
        yield stream.feed(recording.read(start, start + READ_SECONDS))
    yield stream.finish()


class _TranscriptBuilder:
    """Joins pieces into words. Only the last word is joined anew, however long the text is."""

    def __init__(self) -> None:
        self.written = ""
        self.words: list[Word] = []
        self.last_word: list[Word] = []

    def extend(self, pieces: list[Word]) -> None:
        for piece in pieces:
            if self._starts_word(piece.text):
                self.words += Transcript.of(self.last_word).words
                self.written += "".join(each.text for each in self.last_word)
                # Spaces that are tokens of their own count in the confidence of both their words.
                spaces = takewhile(lambda each: each.text.isspace(), reversed(self.last_word))
                self.last_word = list(spaces)[::-1]
            self.last_word.append(piece)

    def _starts_word(self, text: str) -> bool:
        written = "".join(each.text for each in self.last_word)
        is_spaced = written[-1:].isspace() or text[:1].isspace()
        return bool(text.strip()) and (is_spaced or can_break(written, text))

    def transcript(self, unfinished: list[Word]) -> Transcript:
        tail = [*self.last_word, *unfinished]
        text = self.written + "".join(piece.text for piece in tail)
        transcript = Transcript(" ".join(text.split()))
        transcript.words = self.words + Transcript.of(tail).words
        return transcript
