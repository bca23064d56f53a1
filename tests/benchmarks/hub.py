"""Seconds of audio a second, and the text, beside transformers' pipeline on the same weights.

python -m tests.benchmarks.hub   # two small models, on the demo corpus
python -m tests.benchmarks.hub MODEL... --data MANIFEST --seconds 600

It downloads the models. Both sides have their default search, and load the weights as float32.
"""

import argparse
import time

import torch
import transformers

from motet.core import load_model
from motet.core.data import read_audio, read_manifest
from motet.core.tasks.untuned import rates_of, word_errors
from motet.templates.demo import FOLDER

MODELS = ["facebook/wav2vec2-base-960h", "openai/whisper-tiny"]
RATE = 16000
LONGEST_SECONDS = 30  # The pipeline's Whisper refuses more, unless it is asked for timestamps.


def part_of(manifest, seconds):
    """About so many seconds, from all over the set, by length as Motet would order the whole."""
    rows = [r for r in read_manifest(manifest).to_pylist() if r["duration"] <= LONGEST_SECONDS]
    part = rows[:: max(1, round(sum(row["duration"] for row in rows) / seconds))]
    return sorted(part, key=lambda row: row["duration"])


def with_motet(name, device):
    return load_model(name, device=device).transcribe


def with_pipeline(name, device):
    task = "automatic-speech-recognition"
    pipeline = transformers.pipeline(task, name, device=device, dtype=torch.float32)
    return lambda signals: [result["text"] for result in pipeline(signals)]


def measure(sides, signals, rounds, clock):
    """Each side's texts and speed. They take turns, so that a change of the load meets both."""
    texts, seconds = [[] for _ in sides], [0.0 for _ in sides]
    for transcribe in sides:
        transcribe([signals[0][:RATE]])
    size = -(-len(signals) // rounds)
    for start in range(0, len(signals), size):
        for side, transcribe in enumerate(sides):
            started = clock()
            texts[side] += transcribe(signals[start : start + size])
            seconds[side] += clock() - started
    audio = sum(map(len, signals)) / RATE
    return [[" ".join(t.split()) for t in each] for each in texts], [audio / s for s in seconds]


def error_rate(rows, texts):
    heard = ((row["id"], text, row["text"]) for row, text in zip(rows, texts, strict=True))
    return rates_of(word_errors(heard, None))["WER"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--data", default=FOLDER / "test.csv")
    parser.add_argument("--seconds", type=float, default=60, help="of audio")
    parser.add_argument("--rounds", type=int, default=4, help="in which the sides take turns")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--cpu_time", action="store_true", help="for one thread of a busy machine")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    rows = part_of(args.data, args.seconds)
    signals = [read_audio(row["wav"], RATE).numpy() for row in rows]
    print(f"{len(rows)} utterances, {sum(map(len, signals)) / RATE:.0f} s")
    clock = time.process_time if args.cpu_time else time.perf_counter
    for name in args.models:
        sides = [side(name, args.device) for side in (with_motet, with_pipeline)]
        (own, theirs), (speed, their_speed) = measure(sides, signals, args.rounds, clock)
        wer, their_wer = error_rate(rows, own), error_rate(rows, theirs)
        print(
            f"{name}: {speed:.1f} s of audio a second against the pipeline's {their_speed:.1f} "
            f"({speed / their_speed:.2f} times); WER {wer:.2f} against {their_wer:.2f}; "
            f"{sum(map(str.__eq__, own, theirs))} of {len(rows)} texts are the same",
            flush=True,
        )


if __name__ == "__main__":
    main()
