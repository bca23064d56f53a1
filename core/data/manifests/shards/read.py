"""Reads many files as one manifest: shards, or whatever else a pattern or a store's folder has."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.manifests.names import SPLIT_COLUMNS, candidates, plain, split_named
from motet.core.data.manifests.raw import Raw
from motet.core.data.manifests.shards import nemo, shar
from motet.core.data.manifests.shards.index import indexes_of
from motet.core.data.manifests.shards.parquet import holds_audio, read_parquet_shard
from motet.core.data.manifests.shards.tars import TAR, list_tar, read_webdataset
from motet.core.data.manifests.standard import duplicates
from motet.utils.stores.urls import plain_name

# Finding a row takes longer the more chunks a column has.
SHARDS_A_CHUNK = 64
_ENDING = re.compile(r"\.\w+(\.gz)?$")
Part = tuple[Path, pa.Table]


def is_shard(path: Path) -> bool:
    name = plain_name(path)
    if name.lower().endswith(".parquet"):
        return holds_audio(path)
    return bool(TAR.search(name) or shar.shards_among([path]))


def shards_among(files: list[Path]) -> list[Path]:
    """Of a folder's files. Its Parquet files are taken to be alike."""
    parquet = [file for file in files if file.name.lower().endswith(".parquet")]
    with_audio = set(parquet if parquet and holds_audio(parquet[-1]) else ())
    return [file for file in files if TAR.search(file.name) or file in with_audio]


def companions_of(files: list[Path]) -> list[Path]:
    """The other files that reading these opens."""
    shards = shar.shards_among(files).values()
    found = [file for shard in shards for file in (shard.cuts, shard.recordings, *shard.fields)]
    folders = {file.parent for file in files if nemo.number_of(file) is not None}
    found += (each for folder in sorted(folders) if (each := folder / nemo.MANIFEST).is_file())
    return list(dict.fromkeys([*found, *nemo.tars_beside(files[0])]))


def read_files(
    source: Path,
    files: list[Path],
    read_raw: Callable[[Path], Raw],
    read_table: Callable[[Path], pa.Table],
) -> Raw:
    """A manifest among the files is read by `read_table`, or NeMo's for its tars by `read_raw`."""
    top, parts = _common_folder(files), _parts(files, read_raw, read_table)
    splits = {file: _split_of(file, top) for file in files}
    if len(set(splits.values()) - {None}) < 2:
        splits = {}
    chunks, sizes = [], []
    while some := list(islice(parts, SHARDS_A_CHUNK)):
        sizes += [(file, len(table)) for file, table in some]
        named = [_with_names(table, file, top, splits) for file, table in some if len(table)]
        chunks += [tables.concatenate(named).combine_chunks()] if named else []
    table = tables.concatenate(chunks) if chunks else pa.table({})
    name = next(iter(candidates("id", table.column_names)), None)
    are_distinct = bool(name) and not duplicates(ids := table[name].cast(pa.string()))
    if name and len(sizes) > 1 and not are_distinct:
        # Each shard may number its samples from 0.
        stems = [pa.repeat(_ENDING.sub("", _below(file, top)), size) for file, size in sizes]
        ids = pc.binary_join_element_wise(pa.chunked_array(stems), ids, "/")
        table = tables.with_column(table, name, ids)
    return Raw(table, source, has_absolute_paths=True, has_distinct_ids=are_distinct)


def _parts(
    files: list[Path], read_raw: Callable[[Path], Raw], read_table: Callable[[Path], pa.Table]
) -> Iterator[Part]:
    in_shar = shar.shards_among(files)

    def kind_of(file: Path) -> tuple[str, Path | None]:
        name = plain_name(file).lower()
        if file in in_shar:
            return "shar", None
        if nemo.number_of(file) is not None:
            return "nemo", file.parent / nemo.MANIFEST
        if TAR.search(name):
            return "tar", None
        return "audio" if tables.AUDIO_FILE.search(name) else name.rpartition(".")[2], None

    for (kind, manifest), group in groupby(files, kind_of):
        alike = list(group)
        if kind == "shar":
            shards = list({in_shar[file].cuts: (file, in_shar[file]) for file in alike}.values())
            listings = indexes_of([shard.recordings for _, shard in shards], list_tar)
            for (file, shard), listing in zip(shards, listings, strict=True):
                yield file, shar.read_shar(shard, listing)
        elif manifest and manifest.is_file():
            yield alike[0], nemo.with_members(read_raw(manifest), alike).table
        elif kind in ("tar", "nemo"):
            yield from zip(alike, indexes_of(alike, read_webdataset), strict=True)
        elif kind == "parquet" and holds_audio(alike[0]):
            yield from zip(alike, indexes_of(alike, read_parquet_shard), strict=True)
        elif kind == "audio":
            yield from ((file, pa.table({"wav": [str(file)]})) for file in alike)
        else:
            yield from ((file, read_table(file)) for file in alike)


def _with_names(table: pa.Table, file: Path, top: int, splits: dict[Path, str | None]) -> pa.Table:
    """Folders such as `language=tw` are columns, and a shard's name may be its split."""
    folders = (part.partition("=") for part in file.parts[top:-1])
    stated = {key: value for key, equals, value in folders if equals}
    if splits and not set(SPLIT_COLUMNS) & set(map(plain, [*table.column_names, *stated])):
        stated["split"] = splits[file] or ""
    for name in sorted(stated.keys() - set(table.column_names)):
        table = table.append_column(name, pa.repeat(stated[name], len(table)))
    return table


def _common_folder(files: Iterable[Path]) -> int:
    """How many parts of their paths all the files' folders share."""
    levels = zip(*{file.parts[:-1] for file in files}, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _below(file: Path, top: int) -> str:
    return "/".join(file.parts[top:])


def _split_of(file: Path, top: int) -> str | None:
    return split_named(_below(file, top))
