"""Decode what libsndfile can't, with the FFmpeg libraries that PyAV brings."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby, islice
from pathlib import PurePath
from typing import Any

import av
import numpy as np

from motet.core.data.segment import AudioError, truncated
from motet.core.data.sources import ByteRange

# Containers round their length, and count a codec's warm-up samples.
SLACK_SECONDS = 0.25
# A lossy codec needs the frames before a point to decode that point.
WARM_UP_SECONDS = 2
# Timestamps jitter. A larger jump is a pause in the recording, and is read as silence.
GAP_SECONDS = 0.1
LAST_PACKETS = 16


class Ffmpeg:
    """Decodes the first audio stream of a file. `frames` saves measuring it."""

    def __init__(self, name: str, data: ByteRange, frames: int | None = None) -> None:
        self.name, self.data = name, data
        # FFmpeg knows some formats by the suffix alone. The rest of a name could be a URL to it.
        data.name = "audio" + PurePath(name).suffix.encode("ascii", "ignore").decode()
        with self._open() as stream:
            self.sample_rate, self.channels = stream.sample_rate, stream.channels
            packets = stream.container.demux(stream)
            first = next(self._decode(packets), None)
            if first is None:
                raise AudioError(f"{name} can't be read as audio (none of it decodes).")
            # The timestamp of the first sample and the step of timestamps, in seconds.
            self.origin, self.tick = first.time or 0.0, float(stream.time_base)
            self.first_frame_samples = first.samples
            self.frames = frames or self._measure(stream, first, packets)

    def read(self, start: int, stop: int) -> np.ndarray:
        samples = np.zeros((stop - start, self.channels), np.float32)
        reached = start
        for position, block in self._blocks_from(start):
            first, last = max(start, position), min(stop, position + len(block))
            if first < last:
                samples[first - start : last - start] = block[first - position : last - position]
            if (reached := last) == stop:
                break
        if reached <= start or stop - reached > SLACK_SECONDS * self.sample_rate:
            raise truncated(self.name)
        return samples[: reached - start]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        self.data.seek(0)
        # A playlist can't reach other files or the network.
        options = {"protocol_whitelist": "none"}
        try:
            with av.open(self.data, "r", options=options, metadata_errors="ignore") as container:
                stream: Any = next(iter(container.streams.audio), None)
                if not (stream and stream.codec_context and stream.sample_rate and stream.channels):
                    raise AudioError(f"{self.name} holds no audio that can be decoded.")
                # Loaders and `motet check` already read many files at once.
                stream.codec_context.thread_count = 1
                yield stream
        except av.FFmpegError as error:
            raise AudioError(f"{self.name} can't be read as audio ({error.strerror}).") from None

    def _measure(self, stream: Any, first: Any, packets: Iterable[Any]) -> int:
        """Only MP4 states its length exactly, so other files are followed to their end."""
        if "mp4" in stream.container.format.name and stream.duration:
            return round(stream.duration * stream.time_base * self.sample_rate)
        tail = [first, *self._decode(deque(packets, LAST_PACKETS))]
        # The very last frames may be short, or lack a timestamp.
        last = max((n for n, frame in enumerate(tail) if frame.time is not None), default=0)
        seconds = sum(frame.samples / frame.sample_rate for frame in tail[last:])
        position = self._position(tail[last], tail[max(last - 1, 0)].samples)
        frames = position + round(seconds * self.sample_rate)
        if self.origin + frames / self.sample_rate + SLACK_SECONDS < _stated_end(stream):
            raise truncated(self.name)
        return frames

    def _position(self, frame: Any, size: int) -> int:
        """Timestamps may be whole milliseconds, but most codecs' frames are of one `size`."""
        stamped = round(((frame.time or 0.0) - self.origin) * self.sample_rate)
        error = (stamped - self.first_frame_samples + size // 2) % size - size // 2
        return stamped - error if abs(error) < self.tick * self.sample_rate else stamped

    def _blocks_from(self, start: int) -> Iterator[tuple[int, np.ndarray]]:
        """Samples with their positions, beginning at or before `start`."""
        if (seconds := start / self.sample_rate - WARM_UP_SECONDS) > 0:
            with self._open() as stream:
                with suppress(av.FFmpegError):
                    target = int((self.origin + seconds) / self.tick)
                    stream.container.seek(target, stream=stream)
                # A decoder may trim its first frame as if the stream began there.
                blocks = self._blocks(stream, skip=1)
                # A poor index can send a seek too far.
                if (block := next(blocks, None)) and block[0] <= start:
                    yield from chain([block], blocks)
                    return
        with self._open() as stream:
            yield from self._blocks(stream)

    def _blocks(self, stream: Any, skip: int = 0) -> Iterator[tuple[int, np.ndarray]]:
        position, layout = None, stream.layout.name
        frames = islice(self._decode(stream.container.demux(stream)), skip, None)
        # A broadcast may change its format on the way, and a resampler takes only one.
        for _, run in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
            resampler = av.AudioResampler("flt", layout, self.sample_rate)
            for frame in chain.from_iterable(map(resampler.resample, chain(run, [None]))):
                stamped = self._position(frame, frame.samples)
                if position is None or stamped - position > GAP_SECONDS * self.sample_rate:
                    position = stamped
                yield position, frame.to_ndarray().reshape(-1, self.channels)
                position += frame.samples

    def _decode(self, packets: Iterable[Any]) -> Iterator[Any]:
        """A few bad packets are usual: tags between frames, or the first after a seek."""
        lost = 0.0
        for packet in packets:
            try:
                yield from packet.decode()
            except av.FFmpegError as error:
                lost += float((packet.duration or 0) * (packet.time_base or 0))
                if lost > SLACK_SECONDS:
                    raise truncated(self.name, str(error.strerror)) from None


def _stated_end(stream: Any) -> float:
    """The seconds that a Matroska or WebM file states for this stream, or else 0."""
    container = stream.container
    if "webm" not in container.format.name:
        return 0.0
    if len(container.streams) == 1:
        return (container.duration or 0) / av.time_base
    with suppress(ValueError):
        hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "").split(":"))
        return 3600 * hours + 60 * minutes + seconds
    return 0.0
