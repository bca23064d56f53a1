"""What a row's `wav` value means: a file, or a stretch or channel of one."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike

AudioSource = PathLike | Mapping[str, Any]

# Annotations are rounded, so a segment may end a little after its file does. Kaldi allows as much.
OVERHANG_SECONDS = 0.5


class AudioError(InputError):
    """Audio is missing, unreadable, empty, cut short or not finite."""

    def __init__(self, message: str, kind: str = "unreadable") -> None:
        super().__init__(message)
        self.kind = kind


def truncated(name: str, detail: str = "it holds less than its header says") -> AudioError:
    return AudioError(f"{name} is cut short or damaged ({detail.rstrip('.')}).", "truncated")


@dataclass(frozen=True)
class Segment:
    """`start` and `stop` count samples at the file's rate; `offset` and `duration`, seconds."""

    file: str
    start: int | None = None
    stop: int | None = None
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None

    @classmethod
    def of(cls, source: AudioSource | None) -> "Segment":
        if isinstance(source, str | os.PathLike) and (path := os.fspath(source)):
            return cls(path)
        if not isinstance(source, Mapping) or not source.get("file"):
            raise AudioError(f"No audio file is named by {source!r}.", "missing")
        for key in source:
            if key not in SEGMENT_KEYS:
                raise InputError(f"Audio has no '{key}'.{did_you_mean(key, SEGMENT_KEYS)}")
        given = {key: value for key, value in source.items() if value is not None}
        # A ported pipeline may wrap a row's value, itself a segment, in its own start and stop.
        file = cls.of(given.pop("file")).file
        try:
            numbers: dict[str, Any] = {key: float(value) for key, value in given.items()}
        except (TypeError, ValueError):
            numbers = dict.fromkeys(given, math.nan)
        if not all(0 <= number < math.inf for number in numbers.values()):
            raise AudioError(f"{file}: {given} must be numbers, none negative.", "segment")
        for key in numbers.keys() & {"start", "stop", "channel"}:
            numbers[key] = int(numbers[key])
        return cls(file, **numbers)

    def span(self, sample_rate: int, frames: int) -> tuple[int, int]:
        """The first frame and the one after the last, in a file of this rate and length."""
        start = (self.start or 0) + round((self.offset or 0) * sample_rate)
        stop = frames if self.stop is None else self.stop
        if self.duration is not None:
            stop = start + round(self.duration * sample_rate)
        if start >= frames or stop > frames + OVERHANG_SECONDS * sample_rate:
            raise AudioError(
                f"{self.file} ends at {frames / sample_rate:.2f} s, before the segment from "
                f"{start / sample_rate:.2f} s to {max(start, stop) / sample_rate:.2f} s does.",
                "segment",
            )
        if stop <= start:
            raise AudioError(
                f"{self.file}: the segment at {start / sample_rate:.2f} s is empty.", "empty"
            )
        return start, min(stop, frames)


SEGMENT_KEYS = tuple(field.name for field in fields(Segment))
