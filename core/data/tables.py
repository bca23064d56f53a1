"""Small operations on Arrow tables."""

import hashlib
import re
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.utils.errors import InputError, did_you_mean

Column: TypeAlias = pa.ChunkedArray

AUDIO_SUFFIX = (
    r"\.(?:wave?|flac|mp[234]|og[ga]|opus|sph|wv[12]|nist|m4[ab]|aac|wma|aif[fc]?|au|caf|amr|3gp"
    r"|w64|rf64|webm|mk[av]|mov|avi)"
)
AUDIO_FILE = re.compile(rf"{AUDIO_SUFFIX}$", re.IGNORECASE)
_ABSOLUTE_FILE = re.compile(r"(/|[A-Za-z]:[\\/]).*\.\w{1,12}$")
TEXT_COLUMNS = ("id", "text", "speaker", "label")


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def column_of(table: pa.Table, name: str) -> Column:
    if name not in table.column_names:
        hint = did_you_mean(name, table.column_names) or f" Name the right one '{name}'."
        raise InputError(
            f"The data has no column '{name}'. It has: {', '.join(table.column_names)}.{hint}"
        )
    return table[name]


def columns_of(table: pa.Table) -> dict[str, Column]:
    return dict(zip(table.column_names, table.columns, strict=True))


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    return pa.table(columns_of(table) | {name: values})


def anywhere(mask: Column) -> bool:
    return bool(pc.any(mask).as_py())


def fields_of(column: Column) -> dict[str, Column]:
    return dict(zip((field.name for field in column.type), column.flatten(), strict=True))


def struct_of(fields: dict[str, Column]) -> Column:
    return pc.make_struct(*fields.values(), field_names=list(fields))


def files_of(column: Column) -> Column:
    """The file names in a column of paths or of segments."""
    return fields_of(column).get("file", column) if pa.types.is_struct(column.type) else column


def first_true(mask: Column) -> int | None:
    index = pc.index(mask, True).as_py()
    return None if index < 0 else index


def some_texts(column: Column) -> list[str]:
    """The first few texts or file names that are not empty."""
    files = files_of(column)
    if not is_text(files.type):
        return []
    start = first_true(pc.not_equal(files, "")) if len(files) and not files[0].as_py() else 0
    return [text for text in files.slice(start or 0, 20).to_pylist() if text]


def mostly(pattern: re.Pattern[str], column: Column) -> bool:
    texts = some_texts(column)
    return 2 * sum(bool(pattern.search(text.strip())) for text in texts) > len(texts)


def holds_paths(name: str, column: Column) -> bool:
    if name in TEXT_COLUMNS:
        return False
    texts = some_texts(column)
    absolute = bool(texts) and all(map(_ABSOLUTE_FILE.match, texts))
    return name == "wav" or absolute or mostly(AUDIO_FILE, column)


def codes_of(column: Column) -> np.ndarray:
    """Number a column's distinct values, null among them, in the order of their first rows."""
    return pc.index_in(column, pc.unique(column)).to_numpy()


def storage_of(column: Column) -> Hashable:
    """Equal for columns that are one and the same memory, as `text` and `wrd` may be."""
    return column.type, *(
        (chunk.offset, len(chunk), *(buffer.address if buffer else 0 for buffer in chunk.buffers()))
        for chunk in column.chunks
    )


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """`table.take` that keeps shared columns shared, and copes with over 2 GB of text."""
    taken: dict[Hashable, Column] = {}
    for column in table.columns:
        if (key := storage_of(column)) not in taken:
            kind = _widened(column.type) if column.nbytes >= 1 << 30 else column.type
            taken[key] = column.cast(kind).take(rows)
    return pa.table([taken[storage_of(column)] for column in table.columns], table.column_names)


def _widened(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_widened(field.type)) for field in kind])
    return pa.large_string() if is_text(kind) else kind


def concatenate(parts: list[pa.Table]) -> pa.Table:
    """A column that some parts lack is null there."""
    columns = [columns_of(part) for part in parts]
    _unify_segments([part for part in columns if "wav" in part])
    for name in {name for part in columns for name in part}:
        kinds = [part[name].type for part in columns if name in part]
        if any(map(is_text, kinds)) and not any(map(pa.types.is_nested, kinds)):
            for part in columns:
                if name in part and not is_text(part[name].type):
                    part[name] = part[name].cast(pa.string())
    if len({"duration" in part for part, rows in zip(columns, parts, strict=True) if rows}) > 1:
        raise InputError("Can't mix corpora that have durations with ones that don't.")
    try:
        return pa.concat_tables(map(pa.table, columns), promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The corpora's columns don't fit together: {error}") from None


def _unify_segments(parts: list[dict[str, Column]]) -> None:
    """Give every `wav` column the same fields, which pyarrow 16 can't do as it concatenates."""
    if not any(pa.types.is_struct(part["wav"].type) for part in parts):
        return
    fields = [
        fields_of(wav) if pa.types.is_struct((wav := part["wav"]).type) else {"file": wav}
        for part in parts
    ]
    schema = pa.unify_schemas(
        [pa.table(own).schema for own in fields], promote_options="permissive"
    )
    for part, own in zip(parts, fields, strict=True):
        blank = pa.chunked_array([pa.nulls(len(part["wav"]))])
        part["wav"] = struct_of({f.name: own.get(f.name, blank).cast(f.type) for f in schema})


def fingerprint_of(table: pa.Table) -> str:
    """A digest of all but the paths, whatever the order of columns and the size of chunks."""
    digests: dict[Hashable, bytes] = {}
    whole = hashlib.sha256()
    for name in sorted(table.column_names):
        column = table[name]
        if holds_paths(name, column):
            fields = fields_of(column) if pa.types.is_struct(column.type) else {}
            parts = {f"{name}.{key}": part for key, part in fields.items() if key != "file"}
        else:
            parts = {name: column}
        for key, part in parts.items():
            if (storage := storage_of(part)) not in digests or part is not column:
                digests[storage] = _digest(part)
            whole.update(key.encode() + digests[storage])
    return whole.hexdigest()[:32]


def _digest(column: Column) -> bytes:
    kind = column.type
    shape, content = hashlib.sha256(), hashlib.sha256()
    shape.update(np.packbits(column.is_null().to_numpy()).data)
    column = column.drop_null()
    if pa.types.is_struct(kind):
        for name, field in sorted(fields_of(column).items()):
            content.update(name.encode() + _digest(field))
    elif is_list(kind) or pa.types.is_fixed_size_list(kind):
        shape.update(pc.list_value_length(column).cast(pa.int64()).to_numpy().data)
        content.update(_digest(pc.list_flatten(column)))
    elif pa.types.is_floating(kind):
        content.update(column.cast(pa.float64()).to_numpy().data)
    else:
        binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
        for chunk in (column if binary else column.cast(pa.large_string())).chunks:
            if len(chunk):
                _, offsets, data = (wide := chunk.cast(pa.large_binary())).buffers()
                ends = np.frombuffer(offsets, np.int64, len(wide) + 1, wide.offset * 8)
                shape.update(np.diff(ends).data)
                content.update(memoryview(data or b"")[ends[0] : ends[-1]])
    return shape.digest() + content.digest()
