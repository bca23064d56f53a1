"""Split clean speech by speaker and noise by recording, so that a test hears nothing familiar."""

from pathlib import Path

from motet.core.data import read_manifest, split_by_speaker, write_manifest
from motet.utils.errors import InputError

SPEECH_SHARES = {"train": 0.8, "valid": 0.1, "test": 0.1}
# Dealt out in the order of their names, so that each kind of noise reaches each split.
NOISE_TURNS = ("train", "valid", "test", "train")


def prepare_mixtures(speech: Path, noise: Path, folder: Path) -> None:
    """Write `SPLIT.csv` and `noise_SPLIT.csv` into `folder`, from manifests or folders of audio."""
    voices = read_manifest(speech, spans_from="none")
    clips = read_manifest(noise, spans_from="none").sort_by("id")
    if len(clips) < len(SPEECH_SHARES):
        raise InputError(f"{noise} needs at least three recordings of noise, one for each split.")
    if "label" in clips.column_names:
        clips = clips.sort_by("label")
    if "speaker" not in voices.column_names and "label" in voices.column_names and speech.is_dir():
        # In a folder without transcripts, the subfolders were read as labels.
        voices = voices.append_column("speaker", voices["label"])
    turns = [NOISE_TURNS[row % len(NOISE_TURNS)] for row in range(len(clips))]
    for split, rows in split_by_speaker(voices, SPEECH_SHARES).items():
        write_manifest(folder / f"{split}.csv", rows)
        write_manifest(folder / f"noise_{split}.csv", clips.filter([t == split for t in turns]))
