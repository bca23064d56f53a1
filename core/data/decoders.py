"""Open a source's audio: with libsndfile where it can read all of it, and else with FFmpeg."""

import io
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import PurePath
from typing import BinaryIO, Protocol

import numpy as np
import soundfile

from motet.core.data.headers import find_parts
from motet.core.data.headers.parts import Content, Part
from motet.core.data.segment import AudioError, truncated
from motet.core.data.sources import ByteRange, ByteSource

UNKNOWN_FRAMES = 1 << 62
GUESSED_LENGTHS = "MPEG_LAYER_I", "MPEG_LAYER_II"
# An MP3 frame needs those before it to decode.
MP3_WARM_UP_SECONDS = 2
# A larger file is likely to be read in many segments, so its parts are found only once.
REMEMBERED_BYTES = 1 << 20
# The codec and sample rate that a suffix stands for in a file with no header.
HEADERLESS = {
    ".au": ("ULAW", 8000),
    ".snd": ("ULAW", 8000),
    ".gsm": ("GSM610", 8000),
    ".vox": ("VOX_ADPCM", 8000),
    ".vox8": ("VOX_ADPCM", 8000),
    ".vox6": ("VOX_ADPCM", 6000),
}


class Decoder(Protocol):
    """Decodes one recording."""

    sample_rate: int
    channels: int
    frames: int

    def read(self, start: int, stop: int) -> np.ndarray:
        """Float32 `[samples, channels]`."""


class Sndfile:
    """Decodes a recording with libsndfile."""

    def __init__(self, name: str, file: soundfile.SoundFile, part: Part) -> None:
        self.name, self.file, self.part = name, file, part
        self.sample_rate, self.channels = file.samplerate, file.channels
        self.frames = part.frames or file.frames

    def read(self, start: int, stop: int) -> np.ndarray:
        first = self._safe_start(start) if start else 0
        try:
            if first:
                self.file.seek(first)
            samples = self.file.read(stop - first, dtype="float32", always_2d=True)[start - first :]
        except soundfile.LibsndfileError as error:
            raise truncated(self.name, error.error_string) from None
        if len(samples) < stop - start:
            raise truncated(self.name)
        return samples

    def _safe_start(self, start: int) -> int:
        """Where to seek, so that what is decoded at `start` is what a whole read has there."""
        if not self.file.seekable():
            return 0
        if self.file.format == "MP3":
            return max(0, start - MP3_WARM_UP_SECONDS * self.sample_rate)
        return max(0, min(start, self.frames - self.part.unseekable_frames))


class AudioFile:
    """All the recordings in a source, read as one. It serves one `read`."""

    def __init__(self, name: str, stream: BinaryIO) -> None:
        self.name, self.stream = name, stream
        self.parts: list[Part] = []
        self.decoders: list[Decoder] = []
        self.files: list[soundfile.SoundFile] = []
        self.sample_rate = self.channels = self.frames = 0

    def add(self, part: Part, is_alone: bool) -> None:
        if part.is_cut_short:
            raise truncated(self.name)
        part, decoder = self._open(part, is_alone)
        form = decoder.sample_rate, decoder.channels
        if self.parts and form != (self.sample_rate, self.channels):
            raise AudioError(
                f"{self.name} joins recordings that differ in sample rate or channels, at "
                f"{self.frames / self.sample_rate:.2f} s. Convert them, and join them again."
            )
        self.sample_rate, self.channels = form
        self.frames += decoder.frames
        self.parts.append(part)
        self.decoders.append(decoder)

    def read(self, start: int, stop: int) -> np.ndarray:
        pieces = []
        for decoder in self.decoders:
            if (first := max(start, 0)) < (last := min(stop, decoder.frames)):
                pieces.append(decoder.read(first, last))
            start, stop = start - decoder.frames, stop - decoder.frames
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _open(self, part: Part, is_alone: bool) -> tuple[Part, Decoder]:
        """The part's decoder, and the part with what was learned about its length."""
        stated = 0
        if (file := self._open_sndfile(part, is_alone)) is not None:
            self.files.append(file)
            is_known = file.frames < UNKNOWN_FRAMES and file.subtype not in GUESSED_LENGTHS
            stated = file.frames if is_known else 0
            # libsndfile reads what there is of such a file, and at most notes it in its log.
            if file.format == "OGG" and (
                not is_known or "lacks an end-of-stream bit" in file.extra_info
            ):
                raise truncated(self.name)
            if is_known and stated >= (part.frames or 0) and not part.needs_count:
                return part, Sndfile(self.name, file, part)
        decoder = self._open_ffmpeg(part)
        if file is not None and part.needs_count:
            part = part._replace(needs_count=False, has_wrong_header=decoder.frames > stated)
            if not part.has_wrong_header:
                return part, Sndfile(self.name, file, part)
        return part._replace(frames=decoder.frames), decoder

    def _open_sndfile(self, part: Part, is_alone: bool) -> soundfile.SoundFile | None:
        # On Windows, libsndfile may have another C library, to which our descriptors mean nothing.
        is_file = isinstance(self.stream, io.FileIO) and os.name == "posix"
        if is_alone and not part.patches and is_file:
            # A descriptor is read without the GIL. libsndfile closes it, even when it fails.
            self.stream.seek(0)
            with suppress(soundfile.LibsndfileError):
                return soundfile.SoundFile(os.dup(self.stream.fileno()))
        with suppress(soundfile.LibsndfileError):
            return soundfile.SoundFile(self._bytes_of(part))
        if headerless := HEADERLESS.get(PurePath(self.name).suffix.lower()):
            codec, rate = headerless
            return soundfile.SoundFile(self._bytes_of(part), "r", rate, 1, codec, format="RAW")
        return None

    def _bytes_of(self, part: Part) -> ByteRange:
        return ByteRange(self.stream, part.start, part.stop, part.patches)

    def _open_ffmpeg(self, part: Part) -> Decoder:
        # Importing PyAV takes longer than reading a hundred files, and most corpora don't need it.
        from motet.core.data.ffmpeg import Ffmpeg

        return Ffmpeg(self.name, self._bytes_of(part), part.frames)


@lru_cache(maxsize=256)
def _known_parts(source: ByteSource, version: Hashable) -> list[Part]:
    """A list for `open_audio` to fill, and to find again while the source is unchanged."""
    return []


@contextmanager
def open_audio(source: ByteSource) -> Iterator[AudioFile]:
    with source.open() as stream:
        content = Content(stream)
        if not content.size:
            raise AudioError(f"{source.name} is empty.", "empty")
        version = source.version() if content.size > REMEMBERED_BYTES else None
        known = _known_parts(source, version) if version else []
        parts = list(known) or find_parts(content)
        audio = AudioFile(source.name, stream)
        try:
            for part in parts:
                audio.add(part, is_alone=len(parts) == 1)
            known[:] = audio.parts
            yield audio
        finally:
            for file in audio.files:
                file.close()
