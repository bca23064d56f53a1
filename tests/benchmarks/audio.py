"""Time Motet's readers against bare libsndfile and PyAV, on the corpora in MOTET_TEST_DATA.

python -m tests.benchmarks.audio

The figures are CPU milliseconds a file, the least of alternating runs.
"""

import os
import time
from pathlib import Path

import av
import numpy as np
import soundfile

from motet.core.data.audio import audio_info, read_samples

CORPORA = {
    "WAV": "an4/**/*.wav",
    "FLAC": "LibriSpeech/**/*.flac",
    "MP3": "common_voice/**/*.mp3",
    "Vorbis": "noise/**/*.ogg",
}
FILES = 50
REPEATS = 5


def length_by_pyav(path):
    with av.open(path) as container:
        return sum(packet.duration or 0 for packet in container.demux(audio=0))


def read_by_pyav(path):
    with av.open(path) as container:
        return np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], axis=1)


READERS = {
    "length, Motet": audio_info,
    "length, PyAV": length_by_pyav,
    "read, Motet": read_samples,
    "read, libsndfile": lambda path: soundfile.read(path, dtype="float32"),
    "read, PyAV": read_by_pyav,
}


def milliseconds(reader, paths):
    start = time.process_time()
    for path in paths:
        reader(path)
    return 1000 * (time.process_time() - start) / len(paths)


def main():
    print(f"{'':8}" + "".join(f"{title:>18}" for title in READERS))
    for name, pattern in CORPORA.items():
        paths = sorted(map(str, Path(os.environ["MOTET_TEST_DATA"]).glob(pattern)))[:FILES]
        rounds = [[milliseconds(read, paths) for read in READERS.values()] for _ in range(REPEATS)]
        print(f"{name:8}" + "".join(f"{least:18.2f}" for least in np.min(rounds, axis=0)))


if __name__ == "__main__":
    main()
