"""Peak memory and speed of `motet transcribe` on an hour-long recording and a six-minute one.

python -m tests.benchmarks.transcription                   # a model of tones, which makes no error
python -m tests.benchmarks.transcription MODEL MANIFEST    # the manifest's speech, end to end
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import soundfile
from rapidfuzz.distance import Levenshtein

from motet.core.data import read_audio, read_manifest
from tests.core.inference.tones import PITCH, export_tones, say

RATE = 16000
# The child reads its own peak, since the one that `wait` reports includes its parent's.
COMMAND = """
import sys
from motet.core.cli import main
status = main(sys.argv[1:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
sys.exit(status)
"""


class Result(NamedTuple):
    megabytes: float
    seconds: float
    words: int
    errors: int


def tone_utterances():
    draw = random.Random(0)
    texts = [" ".join(draw.choices(list(PITCH), k=draw.randint(1, 12))) for _ in range(100)]
    return [(say(text)[0], text) for text in texts]


def spoken_utterances(manifest):
    rows = read_manifest(manifest).to_pylist()
    return [(read_audio(row["wav"], RATE).numpy(), row["text"]) for row in rows]


def measure(model, utterances, minutes, folder):
    path, said = folder / "recording.wav", []
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for samples, text in itertools.cycle(utterances):
            if file.tell() >= minutes * 60 * RATE:
                break
            file.write(samples)
            said += text.split()
    started = time.perf_counter()
    command = [sys.executable, "-c", COMMAND, "transcribe", model, path, "--device", "cpu"]
    _, *heard, kilobytes = subprocess.check_output(command, text=True).split()
    seconds = time.perf_counter() - started
    return Result(int(kilobytes) / 1024, seconds, len(said), Levenshtein.distance(said, heard))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("manifest", nargs="?")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = args.model or export_tones(folder, folder / "model")
        utterances = spoken_utterances(args.manifest) if args.manifest else tone_utterances()
        results = {minutes: measure(model, utterances, minutes, folder) for minutes in (6, 60)}
    for minutes, (megabytes, seconds, words, errors) in results.items():
        print(
            f"{minutes:2} minutes: peak {megabytes:.0f} MB, {seconds:.1f} s with the start-up, "
            f"{errors} errors in {words} words"
        )
    print(f"peak memory, hour / six minutes: {results[60].megabytes / results[6].megabytes:.2f}")


if __name__ == "__main__":
    main()
