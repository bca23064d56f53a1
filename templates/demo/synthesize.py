"""Make the demo corpus again, with espeak-ng.

python -m motet.templates.demo.synthesize FOLDER
"""

import argparse
import csv
import io
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import torch
from torchaudio.functional import resample

SAMPLE_RATE = 16000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ACCENTS = {"american": "en-us", "caribbean": "en-029", "scottish": "en-gb-scotland"}
# espeak-ng's voice variants. Each speaks in every accent, so that a voice never gives it away.
VOICES = {
    "train": "m1 m2 m3 m4 m7 m8 f1 f2 f3 f5 klatt Alex Alicia Andy Annie aunty "
    "belinda boris david Gene grandma grandpa Hugo john linda max norbert steph",
    "valid": "m5 Andrea Lee paul quincy",
    "test": "m6 f4 Michael rob steph2 travis",
}
UTTERANCES_A_VOICE = 12


def speak(text: str, voice: str, chance: random.Random) -> np.ndarray:
    style = ["-s", str(chance.randint(150, 200)), "-p", str(chance.randint(35, 65))]
    command = ["espeak-ng", "--stdout", "-z", "-v", voice, *style, text]
    wave = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wave), dtype="float32")
    speech = resample(torch.from_numpy(samples), rate, SAMPLE_RATE).numpy()
    pauses = chance.randint(800, 2400), chance.randint(800, 2400)
    return np.pad(speech * 0.5 / np.abs(speech).max(), pauses)


def write_split(folder: Path, split: str) -> None:
    rows = []
    for voice in VOICES[split].split():
        chance, speaker = random.Random(voice), voice.lower()
        for number in range(UTTERANCES_A_VOICE):
            name, accent = f"{speaker}-{number:02}", list(ACCENTS)[number % len(ACCENTS)]
            text = " ".join(chance.choices(DIGITS, k=chance.randint(3, 6)))
            samples = speak(text, f"{ACCENTS[accent]}+{voice}", chance)
            wav = f"audio/{name}.opus"
            soundfile.write(
                folder / wav, samples, SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.955
            )
            rows.append([name, wav, len(samples) / SAMPLE_RATE, text, speaker, accent])
    with (folder / f"{split}.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([["id", "wav", "duration", "text", "speaker", "label"], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    for split in VOICES:
        write_split(folder, split)


if __name__ == "__main__":
    main()
