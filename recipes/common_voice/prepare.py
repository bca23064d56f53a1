"""Write manifests of one language of Common Voice, from its unpacked release."""

import logging
import re
import unicodedata
from pathlib import Path
from typing import Any

from motet.core.data import read_manifest, write_manifest
from motet.core.text import normalize_text
from motet.utils.encoding import decode_text
from motet.utils.errors import InputError
from motet.utils.files import PathLike

logger = logging.getLogger(__name__)
SHEETS = {"train": "train.tsv", "valid": "dev.tsv", "test": "test.tsv"}
DURATIONS = "clip_durations.tsv"


def find_language(data_folder: PathLike, language: str) -> Path:
    """`data_folder` is the language's own folder, or the release's, which holds that."""
    root = Path(data_folder).expanduser().resolve()
    for corpus in (root / language, root):
        if (corpus / "train.tsv").is_file():
            return corpus
    present = ", ".join(sorted(path.parent.name for path in root.glob("*/train.tsv")))
    advice = f"Set --language to one of {present}" if present else "Unpack Common Voice there"
    raise InputError(f"{data_folder} has no train.tsv and no {language}/train.tsv. {advice}.")


def prepare_common_voice(
    corpus: Path, language: str, normalize: bool, folder: Path
) -> dict[str, Path]:
    """Write a manifest for each sheet that has rows, and return them as `train_data` and so on."""
    lengths = _read_sheet(corpus / DURATIONS, "clip", "duration[ms]")
    seconds = {clip: int(ms) / 1000 for clip, ms in lengths if ms.isdigit() and int(ms)}
    sheets = {
        split: _read_sheet(corpus / sheet, "path", "sentence", "client_id")
        for split, sheet in SHEETS.items()
    }
    is_older = normalize and _has_older_text(folder, sheets, language)
    rule = _normalized_as_in_0_1 if is_older else normalized
    manifests = {}
    for split, sheet in SHEETS.items():
        rows: list[dict[str, Any]] = [
            {
                "id": Path(clip).stem,
                "wav": str(corpus / "clips" / clip),
                "duration": seconds.get(clip),
                "text": rule(sentence, language) if normalize else sentence.strip(),
                "speaker": client[:16],
            }
            for clip, sentence, client in sheets[split]
        ]
        if rows:
            manifests[f"{split}_data"] = folder.resolve() / f"{split}.csv"
            write_manifest(manifests[f"{split}_data"], rows)
        elif split == "train":
            raise InputError(f"{corpus / sheet} has no rows. Try a later release of this language.")
        else:
            logger.info("%s has no rows.", corpus / sheet)
    return manifests


def normalized(sentence: str, language: str = "") -> str:
    return normalize_text(sentence, language)


def _has_older_text(folder: Path, sheets: dict[str, list[list[str]]], language: str) -> bool:
    """Whether Motet 0.1 prepared `folder` with other text than today's, which its runs need."""
    differs = False
    for split, rows in sheets.items():
        if not (path := folder / f"{split}.csv").is_file():
            continue
        table = read_manifest(path, measure=False)
        stored = dict(zip(table["id"].to_pylist(), table["text"].to_pylist(), strict=True))
        for clip, sentence, _ in rows:
            text = stored.get(Path(clip).stem)
            if text and text != _normalized_as_in_0_1(sentence, language):
                return False
            differs = differs or bool(text and text != normalized(sentence, language))
    if differs:
        logger.warning(
            "%s keeps the text that Motet 0.1 gave it, so that its runs can resume. For a new run, "
            "delete it: marks inside words and scripts without spaces are normalized better now.",
            folder,
        )
    return differs


def _normalized_as_in_0_1(sentence: str, language: str) -> str:
    text = unicodedata.normalize("NFC", sentence).replace("’", "'")
    if language in ("az", "tr"):
        text = text.replace("I", "ı").replace("İ", "i")
    kept = (c if c == "'" or unicodedata.category(c)[0] != "P" else " " for c in text.lower())
    return " ".join(re.sub(r"(?<!\S)'+|'+(?!\S)", "", "".join(kept)).split())


def _read_sheet(path: Path, *columns: str) -> list[list[str]]:
    """Quotes are part of the sentences, and often unbalanced, so this is not read as CSV."""
    lines = re.split(r"\r\n?|\n", decode_text(path.read_bytes(), path)) if path.exists() else []
    numbered = [(number, line.split("\t")) for number, line in enumerate(lines, 1) if line]
    if not numbered:
        return []
    (_, header), *rows = numbered
    if lacking := [name for name in columns if name not in header]:
        raise InputError(f"{path} has no column '{lacking[0]}'. Is it Common Voice's own sheet?")
    places = [header.index(name) for name in columns]
    for number, cells in rows:
        if len(cells) <= max(places):
            raise InputError(f"{path}:{number} is cut short. Mend the line, or remove it.")
    return [[cells[place] for place in places] for _, cells in rows]
