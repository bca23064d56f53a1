"""Tiny corpora of hums, and runs of the shipped scripts on them."""

import json

import numpy as np
import soundfile

from motet.core.data import write_manifest
from tests.harness import Cluster
from tests.harness.forks import ROOT

SMALL_ECAPA = ["--encoder.channels", 16, "--n_mels", 24, "--embedding_size", 8, "--lr", 0.02]


def hum(pitch, seconds, rate, seed=0):
    """Bursts of a harmonic tone, over faint noise."""
    draw, times = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    tone = sum(np.sin(2 * np.pi * pitch * k * times) / k for k in (1, 2, 3))
    bursts = np.sin(2 * np.pi * (3 * times + draw.random())).clip(0)
    return (0.2 * tone * bursts + 1e-3 * draw.standard_normal(len(times))).astype(np.float32)


def write_corpus(manifest, pitches, each, rate=22050):
    """A speaker for each pitch, labelled `low` or `high`. Returns the rows."""
    rows = []
    for pitch in pitches:
        for take in range(each):
            wav = manifest.with_name(f"{manifest.stem}-{pitch}-{take}.wav")
            soundfile.write(wav, hum(pitch, 0.5 + 0.07 * take, rate, [pitch, take]), rate)
            label = "low" if pitch < 500 else "high"
            rows.append({"id": wav.stem, "wav": str(wav), "speaker": f"s{pitch}", "label": label})
    write_manifest(manifest, rows)
    return rows


def train(output, script, *flags, ranks=1):
    """The run's records."""
    with Cluster(output.with_suffix(".job"), [ranks], mounts=False) as cluster:
        flags = [*flags, "--output_folder", output, "--device", "cpu"]
        cluster.run(ROOT / script, *flags, launcher="fork" if ranks > 1 else None).succeeded()
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
