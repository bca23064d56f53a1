"""What the benchmarks of long recordings share: utterances joined, and a model that runs once."""

import hashlib
import random
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch

from motet.core.data import read_audio, read_manifest
from motet.core.inference import load_model
from tests.benchmarks.recognized import parser_for as plain_parser

RATE = 16000
MEAN_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, NOISE = 0.7, 5.0, 1e-3


class Said(NamedTuple):
    text: str
    start: float
    end: float


def parser_for(description):
    parser = plain_parser(description)
    parser.add_argument("more", nargs="*", help="further data")
    parser.add_argument("--store", type=Path, help="keeps the model's output for the next run")
    return parser


def rows_of(args):
    tables = (read_manifest(data, measure=False) for data in (args.data, *args.more))
    return [row for table in tables for row in table.to_pylist()][:: args.every]


def join(rows, path):
    """Write one recording, with pauses of faint noise and varied length. Give what is said when."""
    rng, said = np.random.default_rng(0), []
    with soundfile.SoundFile(path, "w", RATE, 1, format="WAV") as file:
        for row in rows:
            pause = min(rng.exponential(MEAN_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            file.write(rng.normal(0, NOISE, round(pause * RATE)))
            start = file.frames / RATE
            file.write(read_audio(row["wav"], RATE).numpy())
            said.append(Said(row["text"], start, file.frames / RATE))
    return said


def some_of(items, share, rng: random.Random):
    return set(rng.sample(range(len(items)), round(share * len(items))))


def damaged(said, foreign, rng: random.Random):
    """With 5% of the sentences dropped, and as many of `foreign` added, which have no times."""
    dropped, added, sentences = some_of(said, 0.05, rng), some_of(said, 0.05, rng), []
    for index, sentence in enumerate(said):
        sentences += [Said(rng.choice(foreign), None, None)] * (index in added)
        sentences += [sentence] * (index not in dropped)
    return sentences


class StoredRuns:
    """Takes the place of a model's pass over a batch, and keeps each signal's result on disk.

    `seconds` is the CPU time that the results took when they were computed.
    """

    def __init__(self, model, name, folder):
        self.run, self.folder, self.seconds = (
            model._run,
            folder / name.strip("/").replace("/", "--"),
            {},
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        model._run = self

    def __call__(self, signals):
        rows = list(map(self._one, signals))
        lengths = torch.tensor([len(row) for row in rows])
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), lengths

    def _one(self, signal):
        path = self.folder / f"{hashlib.sha256(signal.numpy().tobytes()).hexdigest()[:24]}.npz"
        if not path.exists():
            began = time.process_time()
            encoded, lengths = self.run([signal])
            frames = encoded[0, : lengths[0]].cpu().numpy()
            np.savez(path, frames=frames, seconds=time.process_time() - began)
        with np.load(path) as stored:
            self.seconds[path] = float(stored["seconds"])
            return torch.from_numpy(stored["frames"])


class Joined:
    """The data as one recording, and the model."""

    def __init__(self, args):
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self.rows, self.audio = rows_of(args), self.folder / "joined.wav"
        self.said = join(self.rows, self.audio)
        self.model = load_model(args.model)
        self.runs = StoredRuns(self.model, args.model, args.store or self.folder)
        print(f"{len(self.said)} utterances, {self.said[-1].end / 60:.1f} minutes")
