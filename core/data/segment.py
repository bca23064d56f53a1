"""What a row's `wav` value means: a file, or a stretch or channel of one."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike
from motet.utils.stores.requests import url_of

AudioSource = PathLike | Mapping[str, Any] | bytes | BinaryIO
SEGMENT_KEYS = ("file", "start", "stop", "offset", "duration", "channel")
ENCODED = (bytes, bytearray, memoryview)

# Annotations are rounded, so a segment may end a little after its file does. Kaldi allows as much.
OVERHANG_SECONDS = 0.5


class AudioError(InputError):
    """Audio is missing, unreadable, empty, cut short or not finite."""

    def __init__(self, message: str, kind: str = "unreadable") -> None:
        super().__init__(message)
        self.kind = kind


def truncated(name: str, detail: str = "it holds less than its header says") -> AudioError:
    return AudioError(f"{name} is cut short or damaged ({detail.rstrip('.')}).", "truncated")


def in_memory(source: Any) -> Any:
    """Bytes or a file object as a dict, which can be read again and again. All else as it is."""
    if hasattr(source, "read"):
        # From its start, where that is possible: a buffer that was just written stands at its end.
        if getattr(source, "seekable", bool)():
            source.seek(0)
        name, source = getattr(source, "name", None), source.read()
        if not isinstance(source, ENCODED):
            raise InputError("An audio file must be opened in binary mode, with 'rb'.")
        return {"bytes": source, "path": name if isinstance(name, str) else None}
    return {"bytes": source} if isinstance(source, ENCODED) else source


@dataclass(frozen=True)
class Segment:
    """`start` and `stop` count samples at the file's rate; `offset` and `duration`, seconds."""

    file: str
    start: int | None = None
    stop: int | None = None
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None
    data: bytes | None = field(default=None, repr=False)  # The file itself, if it was given.

    @classmethod
    def of(cls, source: AudioSource | None) -> "Segment":
        if isinstance(source, str | os.PathLike) and (path := os.fspath(source)):
            return cls(url_of(path) or path)
        source = in_memory(source)
        if isinstance(source, Mapping) and source.keys() <= {"bytes", "path"} and source:
            # As Hugging Face's datasets give audio that they haven't decoded.
            if source.get("bytes") is None:
                return cls.of(source.get("path"))
            return cls(source.get("path") or "The audio", data=bytes(source["bytes"]))
        if not isinstance(source, Mapping) or not source.get("file"):
            raise AudioError(f"No audio file is named by {source!r}.", "missing")
        for key in source:
            if key not in SEGMENT_KEYS:
                raise InputError(f"Audio has no '{key}'.{did_you_mean(key, SEGMENT_KEYS)}")
        given = {key: value for key, value in source.items() if value is not None}
        # A ported pipeline may wrap a row's value, itself a segment, in its own start and stop.
        file = (whole := cls.of(given.pop("file"))).file
        try:
            numbers: dict[str, Any] = {key: float(value) for key, value in given.items()}
        except (TypeError, ValueError):
            numbers = dict.fromkeys(given, math.nan)
        if not all(0 <= number < math.inf for number in numbers.values()):
            raise AudioError(f"{file}: {given} must be numbers, none negative.", "segment")
        for key in numbers.keys() & {"start", "stop", "channel"}:
            numbers[key] = int(numbers[key])
        return cls(file, **numbers, data=whole.data)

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
