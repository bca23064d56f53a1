"""With its defaults, the asr template learns a corpus of single short words at 8 kHz."""

import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from motet.core.data import read_audio, write_manifest
from motet.templates.demo.synthesize import VOICES

WORDS = "zero one two three four five six seven eight nine yes no up down left right stop go on off"
ACCENTS = ("en-us", "en-gb", "en-gb-scotland", "en-029")
RATE = 8000


def speak(word, voice, path, chance):
    speed, pitch = str(chance.randint(130, 330)), str(chance.randint(30, 70))
    subprocess.run(
        ["espeak-ng", "-v", voice, "-s", speed, "-p", pitch, "-w", path, word], check=True
    )
    samples = read_audio(path, RATE).numpy()
    loud = np.flatnonzero(abs(samples) > 0.02)
    samples = samples[loud[0] : max(loud[-1], loud[0] + round(0.15 * RATE))]
    noise = np.random.default_rng(chance.getrandbits(32)).normal(0, 0.004, len(samples))
    soundfile.write(path, samples * chance.uniform(0.2, 1) + noise, RATE)


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_the_template_learns_single_short_words(tmp_path):
    chance, rows = random.Random(0), {"train": [], "test": []}
    for voice in " ".join(VOICES.values()).split():
        accent = chance.choice(ACCENTS)
        for word in WORDS.split():
            speak(word, f"{accent}+{voice}", wav := tmp_path / f"{voice}-{word}.wav", chance)
            row = {"id": wav.stem, "wav": str(wav), "text": word, "speaker": voice}
            rows["test" if voice in VOICES["test"].split() else "train"].append(row)
    command = [sys.executable, "-m", "motet.templates.asr.train", "--output_folder", "run"]
    for split, part in rows.items():
        write_manifest(tmp_path / f"{split}.csv", part)
        command += [f"--{split}_data", f"{split}.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    *_, test = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert test["WER"] < 15
