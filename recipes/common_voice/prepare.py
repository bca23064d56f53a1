"""Write manifests of one language of Common Voice, from its unpacked release."""

import logging
import re
import unicodedata
from pathlib import Path
from typing import Any

from motet.core.data import write_manifest
from motet.utils.errors import InputError
from motet.utils.files import PathLike

logger = logging.getLogger(__name__)
SHEETS = {"train": "train.tsv", "valid": "dev.tsv", "test": "test.tsv"}
DURATIONS = "clip_durations.tsv"
DOTLESS_I_LANGUAGES = ("az", "tr")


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
    manifests = {}
    for split, sheet in SHEETS.items():
        rows: list[dict[str, Any]] = [
            {
                "id": Path(clip).stem,
                "wav": str(corpus / "clips" / clip),
                "duration": seconds.get(clip),
                "text": normalized(sentence, language) if normalize else sentence.strip(),
                "speaker": client[:16],
            }
            for clip, sentence, client in _read_sheet(
                corpus / sheet, "path", "sentence", "client_id"
            )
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
    """Small letters without punctuation. Accents, vowel signs and inner apostrophes stay.

    >>> normalized("“Ná M’ani—nnye!”")
    "ná m'ani nnye"
    """
    text = unicodedata.normalize("NFC", sentence).replace("’", "'")
    if language in DOTLESS_I_LANGUAGES:
        text = text.replace("I", "ı").replace("İ", "i")
    kept = (c if c == "'" or unicodedata.category(c)[0] != "P" else " " for c in text.lower())
    return " ".join(re.sub(r"(?<!\S)'+|'+(?!\S)", "", "".join(kept)).split())


def _read_sheet(path: Path, *columns: str) -> list[list[str]]:
    """Quotes are part of the sentences, and often unbalanced, so this is not read as CSV."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n") if path.exists() else []
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Unpack the release again.") from None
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
