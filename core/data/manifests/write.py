"""Write a manifest in the form that its file name asks for."""

import gzip
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.manifests import durations
from motet.core.data.manifests.delimited import PADDING
from motet.core.data.manifests.names import SEGMENT_ROLES, role_of
from motet.core.data.manifests.read import Rows, locator_for, raw_of
from motet.core.data.manifests.segments import holds_times
from motet.core.data.manifests.standard import refuse_duplicates, standardize
from motet.utils.errors import InputError
from motet.utils.files import PathLike, atomic_path

FORMATS = ("csv", "tsv", "json", "jsonl", "parquet")
SEGMENT_COLUMNS = {
    "start": "start_sample",
    "stop": "stop_sample",
    "offset": "offset",
    "channel": "channel_selector",
}
ROWS_AT_ONCE = 1 << 14


def write_manifest(path: PathLike, rows: Rows, data_root: PathLike | None = None) -> None:
    """Write a table, a list of dicts or a dict of them by id, filling in ids and durations.

    The name ends in .csv, .tsv, .json, .jsonl or .parquet, and perhaps .gz. `data_root` is where
    to measure the audio of relative paths, as it will be for `read_manifest`.
    """
    target = Path(path).expanduser().absolute()
    if not (form := format_of(target)):
        raise InputError(f"Can't write {path}: a manifest's name ends in .{', .'.join(FORMATS)}.")
    table = _complete(rows, target, data_root)
    try:
        with atomic_path(target) as temporary, temporary.open("wb") as file:
            # Without a name and a time in it, equal manifests are equal files.
            packed = target.suffix == ".gz"
            with gzip.GzipFile("", "wb", 6, file, mtime=0) if packed else file as out:
                for piece in _encode(table, form):
                    out.write(piece)
    except OSError as error:
        raise InputError(f"Can't write {path} ({error.strerror}).") from None


def format_of(path: Path) -> str | None:
    form = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    return form if form in FORMATS else None


def _complete(rows: Rows, target: Path, data_root: PathLike | None) -> pa.Table:
    raw = raw_of(rows)
    locator = locator_for(target, data_root)
    columns = tables.columns_of(raw.table)
    # A script's relative paths are usually from its own folder, where no reader would look.
    for name in durations.audio_columns(raw.table):
        first = tables.some_texts(columns[name])[:1]
        if first and not os.path.lexists(locator.root / first[0]) and os.path.lexists(first[0]):
            columns[name] = locator_for(Path.cwd(), None).resolve(columns[name], raw.name)
    raw = replace(raw, table=pa.table(columns))

    standard = standardize(raw, None)
    refuse_duplicates(raw, standard["id"])
    if "duration" in standard.column_names and not np.all(standard["duration"].to_numpy() > 0):
        standard = durations.with_durations(standardize(raw, locator), str(target))
    filled = {name: standard[name] for name in ("id", "duration") if name in standard.column_names}
    columns.pop("ID", None)
    return pa.table({"id": filled["id"]} | columns | filled)


def _encode(table: pa.Table, form: str) -> Iterator[bytes]:
    if form == "parquet":
        # Imported here because it is slow to load, and few manifests need it.
        from pyarrow import parquet

        parquet.write_table(table, sink := pa.BufferOutputStream())
        yield sink.getvalue()
    elif form == "jsonl":
        yield from (f"{_to_json(row)}\n".encode() for row in _records(table))
    elif form == "json":
        yield b"{"
        for place, row in enumerate(_records(table)):
            key = _to_json(row.pop("id"))
            yield f"{',' if place else ''}\n  {key}: {_to_json(row)}".encode()
        yield b"\n}\n"
    else:
        yield from _lines(_flat(table), "," if form == "csv" else "\t")


def _records(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(ROWS_AT_ONCE):
        yield from map(_without_nulls, batch.to_pylist())


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _flat(table: pa.Table) -> pa.Table:
    """Segments go into columns of their own, under names that say their units."""
    columns = tables.columns_of(table)
    if "wav" in columns and pa.types.is_struct(columns["wav"].type):
        fields = tables.fields_of(columns["wav"])
        if "duration" in fields:
            cut = fields["duration"].is_valid()
            zero = pc.if_else(cut, 0.0, pa.scalar(None, pa.float64()))
            fields["offset"] = pc.coalesce(fields.get("offset", zero).cast(pa.float64()), zero)
        columns = {
            name: column
            for name, column in columns.items()
            if role_of(name) not in SEGMENT_ROLES and not holds_times(name, column)
        }
        columns["wav"] = fields["file"]
        columns |= {name: fields[key] for key, name in SEGMENT_COLUMNS.items() if key in fields}
    for name, column in columns.items():
        if pa.types.is_nested(column.type):
            raise InputError(
                f"The column '{name}' holds lists or dicts, which a sheet can't. "
                "Write the manifest as .jsonl or .parquet."
            )
    # SpeechBrain reads only sheets that spell it so.
    return pa.table({"ID": columns.pop("id")} | columns)


def _lines(table: pa.Table, separator: str) -> Iterator[bytes]:
    header = [pa.array([name]) for name in table.column_names]
    for columns in [header, *(batch.columns for batch in table.to_batches(ROWS_AT_ONCE))]:
        cells = [_quoted(column.cast(pa.string()).fill_null(""), separator) for column in columns]
        lines = pc.binary_join_element_wise(*cells, separator).to_pylist()
        yield "".join(f"{line}\n" for line in lines).encode()


def _quoted(cells: pa.Array, separator: str) -> pa.Array:
    special = f'["\r\n{separator}]|^[#\ufeff{PADDING}]|[\x1a{PADDING}]$'
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, special), quoted, cells)
