"""A folder of audio, with each file's transcript beside it."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from motet.core.data.manifests.encoding import read_bytes, to_utf8
from motet.core.data.manifests.kaldi import read_pairs
from motet.core.data.manifests.raw import Raw
from motet.core.data.manifests.records import from_records
from motet.core.data.tables import AUDIO_FILE
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".normalized.txt")
MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")


def read_folder(root: Path) -> Raw:
    """Subfolders name the speakers where there are transcripts, and else the labels."""
    rows, groups = [], []
    for folder, names in _walk(root, set()):
        by_lower_case = {name.lower(): name for name in names}
        listed = _listed_transcripts(folder, names)
        for name in filter(AUDIO_FILE.search, names):
            stem = name.rpartition(".")[0]
            row = {"wav": str(folder / name)}
            beside = [
                f"{base}{end}".lower() for end in TRANSCRIPT_SUFFIXES for base in (stem, name)
            ]
            if found := next(filter(None, map(by_lower_case.get, beside)), None):
                text = to_utf8(read_bytes(folder / found), folder / found).decode()
                row["text"] = " ".join(text.split())
            elif stem in listed:
                row["text"] = listed[stem]
            rows.append(row)
            # LibriSpeech has a folder for each chapter, inside the speaker's.
            groups.append(folder.parent.name if stem in listed else folder.name)

    transcribed = any("text" in row for row in rows)
    sheets = sorted(path.name for path in root.iterdir() if _is_manifest(path))
    advice = f" To read a manifest, name it: {', '.join(sheets[:5])}." if sheets else ""
    if not rows:
        raise InputError(f"{root} holds no audio files, wav.scp or metadata.csv.{advice}")
    if sheets and not transcribed:
        logger.warning("%s was read as a folder of audio without transcripts.%s", root, advice)
    table = from_records(rows).table
    if len(set(groups)) > 1:
        table = table.append_column("speaker" if transcribed else "label", [groups])
    return Raw(table, root, unit="file")


def _is_manifest(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(MANIFEST_SUFFIXES)


def _walk(folder: Path, seen: set[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Folders and their files in order of name, following links, without the hidden."""
    seen.add(folder.resolve())
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{folder} can't be listed ({error.strerror}).") from None
    entries = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    yield folder, [entry.name for entry in entries if not entry.is_dir()]
    for entry in entries:
        if entry.is_dir() and Path(entry).resolve() not in seen:
            yield from _walk(Path(entry), seen)


def _listed_transcripts(folder: Path, names: list[str]) -> dict[str, str]:
    tables = [read_pairs(folder / n, "text").table for n in names if n.endswith(".trans.txt")]
    return {row["id"]: row["text"] for table in tables for row in table.to_pylist()}
