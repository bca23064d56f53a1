"""Open audio files: with libsndfile where it knows the format, and with ffmpeg otherwise."""

import json
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from motet.core.data import mp3
from motet.core.data.segment import AudioError

# Programs that write to a pipe can't go back to the header, and leave a length above this there.
UNKNOWN_BYTES = 0x7F000000
UNKNOWN_FRAMES = 1 << 62
WARM_UP_SECONDS = 2


class Sndfile:
    def __init__(self, path: str, file: soundfile.SoundFile) -> None:
        self.path, self.file = path, file
        self.sample_rate, self.channels, self.frames = file.samplerate, file.channels, file.frames
        if self._is_cut_short():
            raise truncated(path)
        if file.format == "MP3":
            self.frames = mp3.count_samples(path, self.sample_rate) or self.frames

    @property
    def reaches_the_end(self) -> bool:
        return self.frames <= self.file.frames < UNKNOWN_FRAMES

    def _is_cut_short(self) -> bool:
        """libsndfile reads what there is of such a file, and at most notes it in its log."""
        if self.file.format == "NIST":
            with Path(self.path).open("rb") as file:
                count = re.search(rb"sample_count -i (\d+)", file.read(1024))
            # Some corpora count the samples of all channels together.
            return bool(count and int(count[1]) > self.frames * self.channels)
        log = self.file.extra_info
        if self.file.format == "OGG":
            return self.frames >= UNKNOWN_FRAMES or "lacks an end-of-stream bit" in log
        sizes = re.search(r"(?:data|riff|SSND|Data Size) *: (\d+) \(should be (\d+)\)", log)
        return bool(sizes and int(sizes[2]) + 1 < int(sizes[1]) < UNKNOWN_BYTES)

    def read(self, start: int, stop: int) -> np.ndarray:
        first = _warm_start(start, self.sample_rate) if self.file.format == "MP3" else start
        first = first if self.file.seekable() else 0
        try:
            if first:
                self.file.seek(first)
            samples = self.file.read(stop - first, dtype="float32", always_2d=True)[start - first :]
        except soundfile.LibsndfileError as error:
            raise truncated(self.path, error.error_string) from None
        if len(samples) < stop - start:
            raise truncated(self.path)
        return samples


class Ffmpeg:
    # Containers round their length, and count a codec's warm-up samples.
    SLACK_SECONDS = 0.25

    def __init__(self, path: str) -> None:
        self.path = path
        entries = "stream=sample_rate,channels,duration:format=format_name"
        found = json.loads(
            self._run(
                "ffprobe", [], ["-select_streams", "a:0", "-show_entries", entries, "-of", "json"]
            )
        )
        stream = (found.get("streams") or [{}])[0]
        self.sample_rate = int(stream.get("sample_rate", 0))
        self.channels = int(stream.get("channels", 0))
        if not self.sample_rate or not self.channels:
            raise AudioError(f"{path} holds no audio.")
        # In a bare stream, the stated length is only a guess from the bit rate.
        is_bare = found["format"]["format_name"] in ("aac", "ac3", "amr", "mp3")
        seconds = (not is_bare and stream.get("duration")) or self._seconds_in_packets()
        self.frames = round(float(seconds) * self.sample_rate)

    def _seconds_in_packets(self) -> float:
        """For containers that state no length for their audio, such as a browser's WebM."""
        options = ["-select_streams", "a:0", "-show_entries", "packet=duration_time", "-of", "json"]
        packets = json.loads(self._run("ffprobe", [], options)).get("packets", [])
        return sum(float(packet.get("duration_time", 0)) for packet in packets)

    def read(self, start: int, stop: int) -> np.ndarray:
        first = _warm_start(start, self.sample_rate)
        seek = ["-ss", f"{first / self.sample_rate:.6f}"] if first else []
        length = ["-t", f"{(stop - first) / self.sample_rate + self.SLACK_SECONDS:.6f}"]
        raw = self._run("ffmpeg", seek, [*length, "-map", "0:a:0", "-f", "f32le", "-"])
        samples = np.frombuffer(raw, "<f4").reshape(-1, self.channels)[start - first : stop - first]
        if len(samples) < max(1, stop - start - self.SLACK_SECONDS * self.sample_rate):
            raise truncated(self.path)
        return samples.copy()

    def _run(self, program: str, before: list[str], after: list[str]) -> bytes:
        # A file name is never an option or a URL, and a playlist can't reach the network.
        source = ["-protocol_whitelist", "file", "-i", f"file:{self.path}"]
        done = subprocess.run(
            [program, "-v", "error", *before, *source, *after],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if "ended prematurely" in complaint:
            raise truncated(self.path)
        if done.returncode:
            reason = complaint.rpartition(": ")[2]
            raise AudioError(f"{self.path} can't be read as audio ({reason}).")
        return done.stdout


def _warm_start(start: int, sample_rate: int) -> int:
    """A lossy codec needs the frames before a point to decode that point."""
    return max(0, start - WARM_UP_SECONDS * sample_rate)


def truncated(path: str, detail: str = "it holds less than its header says") -> AudioError:
    return AudioError(f"{path} is cut short or damaged ({detail.rstrip('.')}).", "truncated")


def _check_file(path: str) -> None:
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        raise AudioError(f"{path} doesn't exist.", "missing") from None
    except (OSError, ValueError) as error:
        raise AudioError(f"{path} can't be opened ({error}).") from None
    if not stat.S_ISREG(status.st_mode):
        raise AudioError(f"{path} is not a file.")
    if not status.st_size:
        raise AudioError(f"{path} is empty.", "empty")


@contextmanager
def open_audio(path: str) -> Iterator[Sndfile | Ffmpeg]:
    _check_file(path)
    try:
        file = soundfile.SoundFile(os.fsencode(path))
    except (soundfile.LibsndfileError, TypeError) as error:
        # soundfile raises TypeError for a name that ends in .raw, which has no header.
        reason = str(getattr(error, "error_string", "it has no header")).rstrip(".")
    else:
        with file:
            if (audio := Sndfile(path, file)).reaches_the_end:
                yield audio
                return
        reason = "it doesn't state its length"
    if not (shutil.which("ffmpeg") and shutil.which("ffprobe")):
        raise AudioError(
            f"{path} can't be read as audio ({reason}). If it is sound, install ffmpeg, "
            "which reads more formats."
        )
    yield Ffmpeg(path)
