"""From a recording to a manifest's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from motet.core.alignment.aligner import AlignedWord, ForcedAlignment
from motet.core.data.audio import audio_info
from motet.core.data.segment import Segment
from motet.core.inference.recognizer import Recognizer
from motet.core.inference.transcript import Transcript
from motet.core.segmenting.by_text import UNCUT, LeftOut, utterances_of
from motet.core.segmenting.cache import ResultCache
from motet.core.segmenting.cuts import Lengths, Piece
from motet.core.segmenting.detector import Detector
from motet.core.segmenting.sources import Row, Source

ALIGNED, MODEL_LABELLED = "aligned", "model-labelled"
WORDLESS = "speech in which the model heard no words"


class Segmenter:
    """`model` is a recognizer, or None if no source has text and none is wanted."""

    def __init__(self, model: Recognizer | None, lengths: Lengths, max_mismatch: float) -> None:
        self.model, self.lengths, self.max_mismatch = model, lengths, max_mismatch
        self.cache = ResultCache(model)

    @cached_property
    def detector(self) -> Detector:
        return Detector()

    def segment(self, source: Source) -> tuple[list[Row], list[LeftOut]]:
        if source.fault:
            raise source.fault
        if source.turns and self.model:
            return self._by_text(source, self.model)
        return self._by_detector(source)

    def _by_text(self, source: Source, model: Recognizer) -> tuple[list[Row], list[LeftOut]]:
        words, omitted, duration = self.cache.result(
            source.audio, source.text, lambda: model._alignment(source.audio, source.text)
        )
        alignment = ForcedAlignment([AlignedWord(*word) for word in words], omitted, duration)
        speakers = list(_speakers(alignment.words, source))
        utterances, left_out = utterances_of(alignment, speakers, self.lengths, self.max_mismatch)
        rows = [
            _row(source, start, end)
            | {
                "text": text,
                "speaker": speaker,
                "text_source": source.columns.get("text_source", ALIGNED),
                "mismatch": round(misfit, 3),
            }
            for start, end, text, speaker, misfit in utterances
        ]
        return rows, left_out

    def _by_detector(self, source: Source) -> tuple[list[Row], list[LeftOut]]:
        def find() -> tuple[Sequence[tuple[float, float, str | None]], list[LeftOut]]:
            pieces, lost = self.detector.utterances(source.audio, self.lengths)
            texts = (
                transcribe_pieces(self.model, source.audio, pieces)
                if self.model
                else [None] * len(pieces)
            )
            spans = [(p.start, p.end, text) for p, text in zip(pieces, texts, strict=True)]
            return spans, [LeftOut(UNCUT, sound.start, sound.end) for sound in lost]

        spans, lost = self.cache.result(source.audio, self.lengths, find)
        rows = [
            _row(source, start, end)
            | ({"text": text, "text_source": MODEL_LABELLED} if text else {})
            for start, end, text in spans
            if text != ""
        ]
        wordless = [LeftOut(WORDLESS, start, end) for start, end, text in spans if text == ""]
        return rows, [*(LeftOut(*part) for part in lost), *wordless]


def transcribe_pieces(model: Recognizer, audio: Any, pieces: Sequence[Piece]) -> list[Transcript]:
    return model.transcribe([_part(audio, piece.start, piece.end) for piece in pieces])


def _speakers(words: Sequence[AlignedWord], source: Source) -> Iterator[str | None]:
    turns, left, speaker = iter(source.turns), 0, None
    for word in words:
        while left <= 0:
            text, speaker = next(turns, (word.text, speaker))
            left = len("".join(text.split()))
        left -= len(word.text)
        yield speaker or None


def _row(source: Source, start: float, end: float) -> Row:
    wav = _part(source.audio, start, end)
    row = {"id": f"{source.id}-{round(1000 * start):08d}", "wav": wav, "duration": wav["duration"]}
    return row | source.columns


def _part(audio: Any, start: float, end: float) -> dict[str, Any]:
    """A stretch of `audio`, which may itself be one of a file."""
    segment = Segment.of(audio)
    start, seconds = start + (segment.offset or 0), round(end - start, 3)
    start += segment.start / audio_info(audio).sample_rate if segment.start else 0
    part = replace(segment, start=None, stop=None, offset=round(start, 6), duration=seconds)
    return {key: value for key, value in asdict(part).items() if value is not None}
