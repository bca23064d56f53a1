"""Write manifests of CMU AN4, from any of its archives: WAV, SPHERE or raw audio."""

import re
from pathlib import Path

import numpy as np
import soundfile

from motet.core.data import write_manifest
from motet.utils.errors import InputError
from motet.utils.files import PathLike, atomic_path

SAMPLE_RATE = 16000
# AN4 has no validation set. This holds out 7 of its 74 training speakers.
VALID_SPEAKERS = slice(6, None, 10)


def prepare_an4(data_folder: PathLike, folder: PathLike) -> None:
    """Write `train.csv`, `valid.csv` and `test.csv` into `folder`. They share no speaker."""
    corpus, folder = _find_corpus(Path(data_folder).resolve()), Path(folder).resolve()
    rows = _read_split(corpus, "train", folder)
    held_out = sorted({row["speaker"] for row in rows})[VALID_SPEAKERS]
    write_manifest(folder / "train.csv", [row for row in rows if row["speaker"] not in held_out])
    write_manifest(folder / "valid.csv", [row for row in rows if row["speaker"] in held_out])
    write_manifest(folder / "test.csv", _read_split(corpus, "test", folder))


def _find_corpus(data_folder: Path) -> Path:
    for corpus in (data_folder, data_folder / "an4"):
        if (corpus / "etc/an4_train.fileids").is_file():
            return corpus
    raise InputError(
        f"{data_folder} has no etc/an4_train.fileids. "
        "Set --data_folder to the unpacked AN4 corpus, which holds etc/ and wav/."
    )


def _read_split(corpus: Path, split: str, folder: Path) -> list[dict[str, str]]:
    transcription = corpus / f"etc/an4_{split}.transcription"
    try:
        names = (corpus / f"etc/an4_{split}.fileids").read_text().split()
        lines = re.findall(r"^(.*)\((.+)\)\s*$", transcription.read_text(), re.MULTILINE)
    except OSError as error:
        raise InputError(f"Can't read {error.filename}. Unpack the corpus again.") from None
    texts = {key: re.sub(r"</?s>", "", text).strip() for text, key in lines}
    rows = []
    for name in map(Path, names):
        if name.name not in texts:
            raise InputError(f"{transcription} has no line for {name.name}.")
        wav = str(_audio_file(corpus / "wav" / name, folder))
        text, speaker = texts[name.name], name.parent.name
        rows.append({"id": name.name, "wav": wav, "text": text, "speaker": speaker})
    return rows


def _audio_file(stem: Path, folder: Path) -> Path:
    for suffix in (".wav", ".sph", ".flac"):
        if stem.with_suffix(suffix).is_file():
            return stem.with_suffix(suffix)
    if stem.with_suffix(".raw").is_file():
        return _convert_raw(stem.with_suffix(".raw"), folder / "wav" / f"{stem.name}.wav")
    raise InputError(f"{stem} is missing: there is no such .wav, .sph or .raw file.")


def _convert_raw(raw: Path, wav: Path) -> Path:
    # Nothing names the byte order, but speech read in the wrong one is loud noise.
    readings = [np.fromfile(raw, order).astype(np.int16) for order in ("<i2", ">i2")]
    samples = min(readings, key=lambda reading: np.abs(reading.astype(float)).sum())
    with atomic_path(wav) as temporary:
        soundfile.write(temporary, samples, SAMPLE_RATE)
    return wav
