"""Write manifests of LibriSpeech or Mini LibriSpeech, from the unpacked archives."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from motet.core.data import write_manifest
from motet.utils.errors import InputError
from motet.utils.files import PathLike

TRANSCRIPTS = "*/*/*.trans.txt"
AUDIO_SUFFIXES = (".flac", ".wav", ".opus", ".ogg", ".mp3")
PLAIN_PARTS = {"train": "train", "valid": "dev", "test": "test"}
Parts = Mapping[str, str | Sequence[str] | None]


def find_parts(data_folder: PathLike, parts: Parts) -> dict[str, list[Path]]:
    """Each split's folders. A part is a name such as dev-clean, and may have wildcards.

    A split whose wildcards match nothing is left out, unless it is the training set. In a subset
    that has only the folders train, dev and test, those stand for the wildcards.
    """
    corpus = Path(data_folder).expanduser().resolve()
    corpus = corpus / "LibriSpeech" if (corpus / "LibriSpeech").is_dir() else corpus
    present = sorted(path for path in corpus.glob("*") if any(path.glob(TRANSCRIPTS)))
    if not present:
        raise InputError(
            f"{data_folder} holds no part of LibriSpeech. Set --data_folder to the folder that "
            "holds train-clean-100, dev-clean and the like."
        )
    wanted = {
        split: [given] if isinstance(given, str) else given or [] for split, given in parts.items()
    }
    is_plain = all(path.name in PLAIN_PARTS.values() for path in present) and not any(
        path.match(pattern) for path in present for pattern in wanted.get("train", ())
    )
    found = {}
    for split, patterns in wanted.items():
        if is_plain and split in PLAIN_PARTS:
            patterns = [f"{PLAIN_PARTS[split]}*" if "*" in each else each for each in patterns]
        for pattern in patterns:
            is_required = split == "train" or "*" not in pattern
            if is_required and not any(path.match(pattern) for path in present):
                raise InputError(
                    f"{corpus} has no {pattern}. Unpack it there, or set --parts.{split} to some "
                    f"of {', '.join(path.name for path in present)}."
                )
        if folders := [path for path in present if any(map(path.match, patterns))]:
            found[split] = folders
    return found


def prepare_librispeech(parts: Mapping[str, list[Path]], folder: Path) -> dict[str, Path]:
    """Write a manifest for each split, and return them as `train_data` and so on."""
    manifests = {f"{split}_data": folder.resolve() / f"{split}.csv" for split in parts}
    for manifest, folders in zip(manifests.values(), parts.values(), strict=True):
        write_manifest(manifest, [row for part in folders for row in _read_part(part)])
    return manifests


def transcripts_of(parts: Mapping[str, list[Path]]) -> list[Path]:
    """These tell whether the corpus has changed, at a fiftieth of the cost of all its files."""
    return sorted(
        file for each in parts.values() for part in each for file in part.glob(TRANSCRIPTS)
    )


def _read_part(part: Path) -> Iterator[dict[str, str]]:
    for transcript in sorted(part.glob(TRANSCRIPTS)):
        for line in filter(str.strip, transcript.read_text(encoding="utf-8").splitlines()):
            id, _, text = line.strip().partition(" ")
            files = [transcript.with_name(id + suffix) for suffix in AUDIO_SUFFIXES]
            wav = next(filter(Path.exists, files), files[0])
            yield {"id": id, "wav": str(wav), "text": text, "speaker": id.partition("-")[0]}
