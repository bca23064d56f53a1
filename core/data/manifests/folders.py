"""A folder of audio, whose subfolders name splits, speakers or labels, or hold manifests."""

import logging
import os
import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path

import pyarrow as pa

from motet.core.data import tables
from motet.core.data.manifests.annotations.read import UNIT, is_declined, read_beside
from motet.core.data.manifests.kaldi import read_pairs
from motet.core.data.manifests.names import split_named
from motet.core.data.manifests.raw import Raw
from motet.core.data.manifests.standard import duplicates, standardize
from motet.core.data.manifests.transcripts import find_transcripts, warn_of_unused
from motet.core.data.tables import AUDIO_FILE
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
# Speech Commands names its held-out files in these, and keeps noise beside its words.
SPLIT_LISTS = {"validation_list.txt": "valid", "testing_list.txt": "test"}
NOISE_FOLDER = "_background_noise_"
_EXAMPLE = re.compile(r"(.+-)?\d+-(noisy|enhanced|clean)\.wav")


def read_folder(root: Path, read_listed: Callable[[Path, list[str]], pa.Table | None]) -> Raw:
    """`read_listed` gives the rows of a subfolder's own manifest, if its files include one."""
    listed: dict[Path, pa.Table] = {}
    audio: list[Path] = []
    others: list[Path] = []
    has_lists = all((root / name).is_file() for name in SPLIT_LISTS)
    for folder, names in _walk(root, set()):
        if not listed.keys().isdisjoint(folder.parents) or (
            has_lists and folder.name == NOISE_FOLDER
        ):
            continue
        if folder != root and (table := read_listed(folder, names)) is not None:
            listed[folder] = table
            continue
        for name in names if folder == root else _without_results(folder, names):
            (audio if AUDIO_FILE.search(name) else others).append(folder / name)
    known = {
        os.path.normpath(file)
        for table in listed.values()
        for file in tables.files_of(table["wav"]).to_pylist()
    }
    audio = [path for path in audio if os.path.normpath(path) not in known] if known else audio

    sheets = [path for path in others if _is_manifest(path) and path.parent == root]
    texts, unused = find_transcripts(root, audio, others)
    spans = read_beside(root, audio, others, has_text=bool(texts or listed))
    if not spans:
        unused = [path for path in unused if not is_declined(path)]
        warn_of_unused(root, [path for path in audio if path not in texts], unused)
    shown = ", ".join(path.name for path in sheets[:5])
    advice = f" To read a manifest, name it: {shown}." if sheets else ""
    if not audio and not listed:
        if any(path.suffix == ".arrow" for path in others):
            advice = " Save a Hugging Face dataset with to_parquet, not save_to_disk."
        raise InputError(f"{root} holds no audio files, shards, wav.scp or metadata.csv.{advice}")
    if sheets and not (texts or listed or spans):
        logger.warning("%s was read as a folder of audio without transcripts.%s", root, advice)

    table = pa.table({"wav": pa.array(map(str, audio), pa.string())})
    if texts:
        table = table.append_column("text", [[texts.get(path) for path in audio]])
    folders = [_home_of(path) if path in texts else path.parent for path in audio]
    if spans:
        table = spans
        folders = [Path(file).parent for file in tables.files_of(spans["wav"]).to_pylist()]
    if listed:
        folders += [folder for folder, part in listed.items() for _ in range(len(part))]
        table = _joined(
            root, ({root: standardize(Raw(table, root), None)} if audio else {}) | listed
        )
    table = _with_folder_names(root, table, folders)
    table = _with_listed_splits(root, table) if has_lists else table
    return Raw(table, root, unit=UNIT if spans else "file")


def files_in(root: Path) -> list[Path]:
    """At any depth, without the hidden."""
    return [folder / name for folder, names in _walk(root, set()) for name in names]


def lists_audio(root: Path, manifests: Container[str]) -> bool:
    """Whether there is audio at any depth, or a file with one of these names."""
    names = (name for _, names in _walk(root, set()) for name in names)
    return any(AUDIO_FILE.search(name) or name.removesuffix(".gz") in manifests for name in names)


def with_split_folders(raw: Raw, root: Path, files: list[str]) -> Raw:
    """Give a `split` to the rows of a manifest that lists train/a.wav beside test/b.wav."""
    folders = [file.replace("\\", "/").rpartition("/")[0] for file in files]
    places = {folder: Path(folder.removeprefix(str(root))).parts for folder in set(folders)}
    if "split" in raw.table.column_names or (depth := _split_depth(set(places.values()))) is None:
        return raw
    splits = {folder: _split_at(parts, depth) for folder, parts in places.items()}
    table = raw.table.append_column("split", [[splits[folder] for folder in folders]])
    return Raw(table, raw.path, raw.numbers, raw.unit)


def _home_of(path: Path) -> Path:
    """LibriSpeech and its kin have a folder for each chapter, inside the speaker's."""
    speaker, chapter, name = ("", *path.parts)[-3:]
    is_in_chapter = name.startswith((f"{speaker}-{chapter}-", f"{speaker}_{chapter}_"))
    return path.parent.parent if is_in_chapter else path.parent


def _with_folder_names(root: Path, table: pa.Table, folders: list[Path]) -> pa.Table:
    """Other than splits, folders name the speakers where there is text, and else the labels."""
    places = {
        folder: folder.relative_to(root).parts if folder.is_relative_to(root) else ()
        for folder in set(folders)
    }
    depth = _split_depth(set(places.values()))
    chains = {folder: parts or (folder.name,) for folder, parts in places.items()}
    columns = {}
    if depth is not None:
        for folder, parts in places.items():
            rest = (part for at, part in enumerate(parts) if at != depth or not split_named(part))
            chains[folder] = tuple(rest)
        columns["split"] = {folder: _split_at(parts, depth) for folder, parts in places.items()}
    # A name that all share, as in anna/wav and ben/wav, tells none apart.
    while all(chains.values()) and len({chain[-1] for chain in chains.values()}) == 1:
        chains = {folder: chain[:-1] for folder, chain in chains.items()}
    groups = {folder: "".join(chain[-1:]) for folder, chain in chains.items()}
    role = "speaker" if "text" in table.column_names else "label"
    if len(set(groups.values())) > 1 and role not in table.column_names:
        columns[role] = groups
        _warn_of_outer_folders(root, role, set(chains.values()))
    for name in sorted(columns.keys() - set(table.column_names)):
        table = table.append_column(name, [[columns[name][folder] for folder in folders]])
    return table


def _warn_of_outer_folders(root: Path, role: str, chains: set[tuple[str, ...]]) -> None:
    """In VoxCeleb's id1/video/1.wav it is the outer folder that names the speaker."""
    pairs = sorted({chain[-2:] for chain in chains if len(chain) > 1})
    if len({outer for outer, _ in pairs}) > 1:
        logger.warning(
            "%s: each %s is the name of the inner folder, such as '%s' in %s. If the outer one is "
            "meant, list the recordings in a metadata.csv with the columns file and %s.",
            *(root, role, pairs[0][1], "/".join(pairs[0]), role),
        )


def _split_depth(places: set[tuple[str, ...]]) -> int | None:
    """The level whose folders are splits. Among many others, `train` is a vehicle or a word."""
    for depth in range(max(map(len, places), default=0)):
        splits = [split_named(name) for name in {p[depth] for p in places if len(p) > depth}]
        if len(set(splits) - {None}) > 1 and 2 * splits.count(None) <= len(splits):
            return depth
    return None


def _split_at(parts: tuple[str, ...], depth: int) -> str:
    return split_named("".join(parts[depth : depth + 1])) or ""


def _with_listed_splits(root: Path, table: pa.Table) -> pa.Table:
    splits = {
        str(root / file): split
        for name, split in SPLIT_LISTS.items()
        for file in read_pairs(root / name, "rest").table["id"].to_pylist()
    }
    files = tables.files_of(table["wav"]).to_pylist()
    return tables.with_column(table, "split", [splits.get(file, "train") for file in files])


def _joined(root: Path, parts: dict[Path, pa.Table]) -> pa.Table:
    """If ids collide, each gets its folder as a prefix."""
    table = tables.concatenate(list(parts.values()))
    if not duplicates(table["id"]):
        return table
    ids = [
        f"{folder.relative_to(root).as_posix()}/{id}".removeprefix("./")
        for folder, part in parts.items()
        for id in part["id"].to_pylist()
    ]
    return tables.with_column(table, "id", ids)


def _is_manifest(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(MANIFEST_SUFFIXES)


def _without_results(folder: Path, names: list[str]) -> list[str]:
    """A run's output folder may lie inside its corpus, and its examples are no part of that."""
    if folder.name == "examples" and any((up / "env.json").is_file() for up in folder.parents[:3]):
        return [name for name in names if not _EXAMPLE.fullmatch(name)]
    return [] if "env.json" in names and not any(map(AUDIO_FILE.search, names)) else names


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
