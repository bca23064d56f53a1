"""Parquet files with the audio inside, as Hugging Face's and Omnilingual ASR's are."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from motet.core.data import tables
from motet.core.data.manifests.durations import seconds_of
from motet.core.data.manifests.names import plain, role_of
from motet.core.data.members import Member, cells_of, open_shard, tag_of
from motet.utils.errors import InputError
from motet.utils.stores.urls import location


def holds_audio(path: Path) -> bool:
    with suppress(InputError), _open(path) as (file, _):
        return any(_has_cells(file, name) for name in _audio_columns(file.schema_arrow))
    return False


def read_parquet_shard(path: Path) -> pa.Table:
    with _open(path) as (file, stream):
        schema = file.schema_arrow
        audio = _audio_columns(schema)
        others = [field.name for field in schema if not _is_binary(field.type)]
        columns = tables.columns_of(file.read([name for name in others if name not in audio]))
        # The files that the audio once came from are not where the shard is.
        named = [name for name in columns if role_of(name) == "wav" and audio]
        files = [columns.pop(name) for name in named]
        seconds: list[float | None] | None = None if "duration" in map(role_of, columns) else []
        for place, name in enumerate(audio):
            own_files = files[0].to_pylist() if files and tables.is_text(files[0].type) else None
            found = _Cells(path, file, stream, name, own_files, None if place else seconds)
            columns["wav" if len(audio) == 1 else name] = pa.array(found.values(), pa.string())
        if seconds:
            columns["duration"] = pa.array(seconds, pa.float64())
    for name, labels in _class_names(schema).items():
        if name in columns and pa.types.is_integer(columns[name].type):
            codes = [
                None if code is None or code < 0 else code for code in columns[name].to_pylist()
            ]
            columns[name] = pa.array(labels, pa.string()).take(pa.array(codes, pa.int64()))
    return pa.table(columns)


class _Cells:
    """Finds the audio of one column. `seconds` is a list to put the durations in, if any."""

    def __init__(
        self,
        path: Path,
        file: Any,
        stream: Any,
        name: str,
        files: list[str | None] | None,
        seconds: list[float | None] | None,
    ) -> None:
        self.path, self.file, self.stream, self.name = path, file, stream, name
        self.files, self.seconds, self.tag = files, seconds, tag_of(str(path))

    def values(self) -> list[str | None]:
        found: list[str | None] = []
        for group in range(self.file.num_row_groups):
            found += self._in_group(group, len(found))
        return found

    def _in_group(self, group: int, first_row: int) -> Iterator[str | None]:
        column = self.file.read_row_group(group, [self.name], use_threads=False)[0]
        fields = tables.fields_of(column) if pa.types.is_struct(column.type) else {}
        paths = fields["path"].to_pylist() if "path" in fields else [None] * len(column)
        piece = f"{self.file.schema_arrow.get_field_index(self.name)}.{group}"
        (start, stored), position, unpacked = self._stored(group), 0, 0
        shard = str(self.path)
        for row, (cell, path) in enumerate(zip(cells_of(column).to_pylist(), paths, strict=True)):
            row += first_row
            path = path or (self.files[row] if self.files else None)
            if cell is None:
                value = (
                    str(location(self.path.parent / path)) if path and "://" not in path else path
                )
            else:
                name = posixpath.basename((path or "").replace("\\", "/"))
                name = name or f"{self.path.stem}-{row}"
                # Decoders go by the content. The suffix only marks the column as audio.
                name += "" if tables.AUDIO_FILE.search(name) else ".wav"
                if (place := stored.find(cell, position) if stored else -1) >= 0:
                    member = Member(shard, self.tag, None, start + place, len(cell), name)
                    position = place + len(cell)
                else:
                    member = Member(shard, self.tag, piece, unpacked, len(cell), name)
                unpacked, value = unpacked + len(cell), str(member)
            if self.seconds is not None:
                self.seconds.append(seconds_of({"bytes": cell, "path": value}) if cell else None)
            yield value

    def _stored(self, group: int) -> tuple[int, bytes]:
        """Where the cells lie in the file, and those bytes, if they are stored as they are."""
        chunk = _chunk(self.file, group, self.name)
        if chunk.compression != "UNCOMPRESSED" or chunk.physical_type != "BYTE_ARRAY":
            return 0, b""
        start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
        self.stream.seek(start)
        return start, self.stream.read(chunk.total_compressed_size)


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    # Imported here because it is slow to load, and few manifests need it.
    from pyarrow import parquet

    try:
        with open_shard(str(path)) as stream:
            yield parquet.ParquetFile(stream), stream
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}).") from None


def _chunk(file: Any, group: int, name: str) -> Any:
    chunks = map((rows := file.metadata.row_group(group)).column, range(rows.num_columns))
    own = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(f"{name}.")]
    return next((chunk for chunk in own if chunk.path_in_schema.endswith(".bytes")), own[0])


def _has_cells(file: Any, name: str) -> bool:
    """A manifest may have the column, with only paths in it."""
    chunks = (_chunk(file, group, name) for group in range(file.num_row_groups))
    return any(not c.statistics or c.statistics.null_count != c.num_values for c in chunks)


def _audio_columns(schema: pa.Schema) -> list[str]:
    """Those that Hugging Face marks as audio, or else those of bytes that are named so."""
    features = _features(schema)
    marked = [name for name in schema.names if features.get(name, {}).get("_type") == "Audio"]
    binary = [field.name for field in schema if _is_binary(field.type) and field.name not in marked]
    named = [name for name in binary if role_of(plain(name).removesuffix("bytes")) == "wav"]
    unmarked = [name for name in binary if name not in features]
    return marked or named or [n for n in unmarked if pa.types.is_struct(schema.field(n).type)]


def _is_binary(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _is_binary(kind.field("bytes").type)
    if tables.is_list(kind):
        return kind.value_type in (pa.int8(), pa.uint8())
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if isinstance(each, dict)}
    return {}


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    features = _features(schema).items()
    return {name: each["names"] for name, each in features if each.get("_type") == "ClassLabel"}
