"""Transcribing only where the detector finds speech."""

from collections.abc import Iterator, Sequence
from typing import Any

from motet.core.inference.recognizer import Recognizer
from motet.core.inference.transcript import Transcript
from motet.core.segmenting.cuts import Lengths
from motet.core.segmenting.detector import Detector
from motet.core.segmenting.segmenter import transcribe_pieces
from motet.utils.errors import InputError


def transcribe_speech(
    model: Recognizer, detector: Detector, audios: Sequence[Any]
) -> Iterator[Transcript | InputError]:
    """As `transcribe_each`, but the model hears only where the detector finds speech."""
    model._check_limits()
    for audio in audios:
        try:
            yield _transcribed(model, detector, audio)
        except InputError as error:
            yield error


def _transcribed(model: Recognizer, detector: Detector, audio: Any) -> Transcript:
    pieces, _ = detector.utterances(audio, Lengths(0, model.chunk_seconds))
    texts = transcribe_pieces(model, audio, pieces)
    whole = Transcript(" ".join(filter(None, texts)))
    whole.words = [
        word._replace(
            start=round(piece.start + word.start, 3), end=round(piece.start + word.end, 3)
        )
        for piece, text in zip(pieces, texts, strict=True)
        for word in text.words
    ]
    return whole
