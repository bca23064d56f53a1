"""Recognize a manifest by its content, and hand it to its reader."""

import logging
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.manifests import kaldi
from motet.core.data.manifests.annotations.read import read_annotation
from motet.core.data.manifests.delimited import read_delimited
from motet.core.data.manifests.encoding import (
    check_unpacked,
    map_utf8,
    read_bytes,
    to_utf8,
)
from motet.core.data.manifests.folders import (
    MANIFEST_SUFFIXES,
    files_in,
    lists_audio,
    read_folder,
    with_split_folders,
)
from motet.core.data.manifests.names import split_named
from motet.core.data.manifests.paths import Locator
from motet.core.data.manifests.raw import Raw
from motet.core.data.manifests.records import is_json, read_json
from motet.core.data.manifests.shards import nemo
from motet.core.data.manifests.shards import read as shards
from motet.core.data.manifests.shards.patterns import files_matching, is_pattern
from motet.core.data.manifests.standard import choose_names, standardize
from motet.core.data.manifests.workbook import OLE, ZIP, read_workbook
from motet.core.data.members import container_of
from motet.core.data.tables import AUDIO_FILE
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike
from motet.utils.stores.requests import url_of
from motet.utils.stores.urls import Url, location

logger = logging.getLogger(__name__)

CLIP_DURATIONS = "clip_durations.tsv"
METADATA = [f"metadata{suffix}" for suffix in MANIFEST_SUFFIXES]
_HELD_OUT = r"(?i)(test|eval|val|dev)[^/]*[/\\]"
_OTHER_ARCHIVE = re.compile(r"(?i)\.(tar\.(bz2|xz|zst)|tbz2?|txz|7z|rar)$")
# The manifests that stand for their folder, best first.
FOLDER_MANIFESTS = ["wav.scp", *METADATA, "validated.tsv", nemo.MANIFEST]


def locate(source: PathLike) -> Path:
    """The file that lists a source's utterances, or else its folder or its pattern."""
    path = location(source).expanduser().absolute()
    if is_pattern(path):
        return path
    if isinstance(path, Url) and not path.exists():
        # A web server may have files in a folder, and yet no page for it.
        if not (listed := _manifest_in(path)):
            raise InputError(f"{path} doesn't exist.")
        return listed
    if not path.exists():
        near = [other.name for other in path.parent.glob("*")]
        raise InputError(f"{source} doesn't exist.{did_you_mean(path.name, near)}")
    return (path.is_dir() and _manifest_in(path)) or path


def files_behind(path: Path, several: list[Path] | None = None) -> list[Path]:
    """Every file that reading this one may open, apart from loose audio. A folder is all its own.

    `several` is what `files_read_together` gives, if that is known.
    """
    if several := files_read_together(path) if several is None else several:
        return list(dict.fromkeys([*several, *shards.companions_of(several)]))
    if path.is_dir():
        return [path]
    others = kaldi.ALL_FILES if _is_kaldi(path) else [CLIP_DURATIONS]
    beside = filter(None, (kaldi.find(path.parent, name) for name in others))
    return [path, *beside, *shards.companions_of([path])]


def files_read_together(path: Path) -> list[Path]:
    """A pattern's files, or shards. There are none for a manifest or a folder of audio."""
    if is_pattern(path):
        return files_matching(path)
    if not path.is_dir():
        return [path] if shards.is_shard(path) else []
    if not isinstance(path, Url):
        # An archive may still lie beside what was unpacked from it.
        return [] if lists_audio(path, FOLDER_MANIFESTS) else shards.shards_among(files_in(path))
    files: list[Path] = [file for file in path.glob("**") if not file.name.startswith(".")]
    found = shards.shards_among(files) or [file for file in files if AUDIO_FILE.search(file.name)]
    if not found:
        raise InputError(f"{path} holds no shards, audio files or metadata.csv. Name a manifest.")
    if AUDIO_FILE.search(found[0].name) and any(file.suffix in (".txt", ".lab") for file in files):
        text = "%s is read without its transcripts. In a store, list them in a metadata.csv."
        logger.warning(text, path)
    return found


def read_raw(path: Path, locator: Locator, several: list[Path] | None = None) -> Raw:
    if several := files_read_together(path) if several is None else several:
        readers = partial(_read_file, locator=locator), partial(_read_one, path, locator)
        return shards.read_files(path, several, *readers)
    if path.is_dir():
        return read_folder(path, partial(_read_subfolder, root=path, locator=locator))
    if _is_kaldi(path):
        return kaldi.read_kaldi(path, locator)
    raw = nemo.with_members(_read_file(path, locator))
    if path.name.removesuffix(".gz") in METADATA and (name := choose_names(raw).get("wav")):
        files = tables.files_of(raw.table[name])
        if tables.is_text(files.type) and tables.anywhere(
            pc.match_substring_regex(files, _HELD_OUT)
        ):
            return with_split_folders(raw, path.parent, files.fill_null("").to_pylist())
    return raw


def _manifest_in(folder: Path) -> Path | None:
    return next(filter(None, (kaldi.find(folder, name) for name in FOLDER_MANIFESTS)), None)


def _read_one(pattern: Path, locator: Locator, path: Path) -> pa.Table:
    """One of the manifests that a pattern stands for."""
    if locator.root == pattern.parent:
        given = {k: v for k, v in locator.replacements.items() if v != str(locator.root)}
        locator = Locator.of(path.parent, None, given)
    return standardize(read_raw(path, locator), locator)


def _read_subfolder(
    folder: Path, names: list[str], root: Path, locator: Locator
) -> pa.Table | None:
    """The rows of the folder's own manifest, if it has one that lists audio."""
    if not any(name.removesuffix(".gz") in FOLDER_MANIFESTS for name in names):
        return None
    path = locate(folder)
    # Paths may start at the manifest, or like Kaldi's at the folder above the splits.
    own = Locator.of(folder, folder, locator.replacements)
    try:
        for each in (own, locator) if locator.root == root else (locator, own):
            table = standardize(read_raw(path, each), each)
            files = tables.some_texts(table["wav"]) if "wav" in table.column_names else []
            if any(url_of(file) or os.path.isfile(container_of(file)) for file in files):  # noqa: PTH113
                return table
        raise InputError(f"{path} names no audio that can be found.")
    except InputError as error:
        if split_named(folder.name):
            raise
        logger.warning("%s So it was not used.", error)
        return None


def _read_file(path: Path, locator: Locator) -> Raw:
    if AUDIO_FILE.search(path.name):
        raise InputError(f"{path} is audio. Give a manifest that lists it, or its folder.")
    if _OTHER_ARCHIVE.search(path.name):
        raise InputError(f"Of archives, .tar and .tar.gz can be read. Unpack {path} first.")
    data = map_utf8(path) or read_bytes(path)
    if data[257:262] == b"ustar":
        raise InputError(f"{path} is a tar. Give it a name that ends in .tar or .tar.gz.")
    if data[:4] == b"PAR1":
        return _read_parquet(bytes(data), path)
    if data[: len(OLE)].startswith((ZIP, OLE)):
        return read_workbook(bytes(data), path)
    if isinstance(data, bytes):
        data = to_utf8(data, path)
    if not re.search(rb"\S", data):
        if ".jsonl" in path.suffixes:
            return Raw(pa.table({}), path)
        raise InputError(f"{path} is empty.")
    if spans := read_annotation(data, path, locator):
        return spans
    if is_json(data) or ({".json", ".jsonl"} & set(path.suffixes) and b"{" in data[:4096]):
        return read_json(bytes(data), path)
    return _with_clip_durations(
        read_delimited(data, path, locator), path.with_name(CLIP_DURATIONS), locator
    )


def _is_kaldi(path: Path) -> bool:
    return path.name.removesuffix(".gz").endswith(".scp")


def _with_clip_durations(raw: Raw, path: Path, locator: Locator) -> Raw:
    """Common Voice keeps its durations in a file of their own."""
    if raw.table.column_names[:2] != ["client_id", "path"] or not path.is_file():
        return raw
    clips, milliseconds, *_ = _read_file(path, locator).table.columns
    found = milliseconds.take(pc.index_in(raw.table["path"], clips))
    return replace(raw, table=raw.table.append_column("duration_ms", found))


def _read_parquet(data: bytes, path: Path) -> Raw:
    # Imported here because it is slow to load, and few manifests need it.
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_unpacked(sum(group.total_byte_size for group in groups), len(data), path)
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}).") from None
    return Raw(table, path)
