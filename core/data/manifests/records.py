"""JSON, JSON Lines, and rows held as Python dicts."""

import json
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from motet.core.data import limits
from motet.core.data.manifests import lhotse
from motet.core.data.manifests.encoding import Content
from motet.core.data.manifests.names import role_of
from motet.core.data.manifests.raw import Raw, check_width, shorten, too_deep
from motet.utils.errors import InputError

Record = Mapping[str, Any]

_BETWEEN_VALUES = re.compile(r"[\s\x1e]*")
_SAMPLE_LINES = 1000


class _Repeats(dict[str, Any]):
    """An object in which a key comes twice. A plain dict would lose the first in silence."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def is_json(data: Content) -> bool:
    return bool(re.match(rb'[\s\x1e]*(\{\s*["\'}/]|\[\s*[\[\]{])', data))


def read_json(data: bytes, path: Path) -> Raw:
    if regular := _read_regular_lines(data, path):
        return regular
    values = _values(data.decode(), path)
    first = list(islice(values, 2))
    if len(first) == 1 and not lhotse.is_lhotse(first[0][1]):
        return _from_numbered(enumerate(_entries(first[0][1]), 1), path, "entry")
    return _from_numbered(chain(first, values), path, "line")


def from_records(rows: Iterable[Record] | Mapping[str, Record]) -> Raw:
    entries = _by_id(rows.items()) if isinstance(rows, Mapping) else rows
    return _from_numbered(enumerate(entries, 1), None, "row")


def _read_regular_lines(data: bytes, path: Path) -> Raw | None:
    """Arrow reads long, regular files. Unless told the types, it would make dates of text."""
    *lines, _ = data[: limits.FIELD_BYTES].split(b"\n", _SAMPLE_LINES)
    try:
        sample = [json.loads(line) for line in lines]
        if len(sample) < _SAMPLE_LINES or lhotse.is_lhotse(sample[0]):
            return None
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(block_size=16 * limits.FIELD_BYTES),
            arrow_json.ParseOptions(
                explicit_schema=from_records(sample).table.schema, unexpected_field_behavior="error"
            ),
        )
    except (ValueError, RecursionError, pa.ArrowException):
        return None
    line_count = data.count(b"\n") + (not data.endswith(b"\n"))
    return Raw(table, path, unit="line") if len(table) == line_count else None


def _values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """The JSON values that follow one another in the text, each with its line."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise too_deep(path) from None
        except json.JSONDecodeError as error:
            near = shorten(text[max(error.pos - 20, 0) : error.pos + 20])
            raise InputError(
                f"{path}, line {error.lineno}, column {error.colno} is not valid JSON "
                f"({error.msg.removesuffix(' at')}), near {near}. {_hint(text, error.pos)}".strip()
            ) from None
        except ValueError:
            raise InputError(f"{path}, line {line} holds a number too long to read.") from None
        yield line, value


def _hint(text: str, position: int) -> str:
    if text[position : position + 1] in ("/", "#"):
        return "JSON has no comments."
    if text[:position].rstrip().endswith(",") and text[position : position + 1] in ("]", "}"):
        return "Remove the trailing comma."
    return ""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else _Repeats(pairs)


def _entries(document: Any) -> Iterable[Any]:
    """The rows of a file that holds one value: a list of them, a dict of them by id, or one."""
    if not isinstance(document, dict):
        return document
    if all(isinstance(value, dict) for value in document.values()):
        return _by_id(document.pairs if isinstance(document, _Repeats) else document.items())
    if any(role_of(key) in ("wav", "text") for key in document):
        return [document]
    lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    return lists[0] if len(lists) == 1 else _by_id(document.items())


def _by_id(pairs: Iterable[tuple[str, Any]]) -> Iterator[Any]:
    for key, row in pairs:
        is_sound = isinstance(row, Mapping) and not isinstance(row, _Repeats)
        yield {**row, "id": key} if is_sound else row


def _from_numbered(rows: Iterable[tuple[int, Any]], path: Path | None, unit: str) -> Raw:
    columns: dict[str, list[Any]] = {}
    numbers: list[int] = []
    supervisions: dict[str, Hashable] = {}
    for number, entry in rows:
        try:
            records = _records_in(entry, supervisions)
        except InputError as error:
            raise InputError(f"{path or 'The data'}, {unit} {number}: {error}") from None
        for record in records:
            if record.keys() != columns.keys():
                for key in record:
                    if key not in columns:
                        columns[key] = [None] * len(numbers)
                        check_width(len(columns), path)
            for key, values in columns.items():
                values.append(record.get(key))
            numbers.append(number)
    try:
        table = pa.table({str(key): _to_array(key, values) for key, values in columns.items()})
    except UnicodeError as error:
        raise InputError(f"{path or 'The data'} holds broken Unicode: {error}.") from None
    except RecursionError:
        raise too_deep(path) from None
    return Raw(table, path, numbers, unit)


def _records_in(entry: Any, supervisions: dict[str, Hashable]) -> Sequence[Record]:
    if isinstance(entry, _Repeats):
        keys = [key for key, _ in entry.pairs]
        twice = next(key for key, kept in zip(keys, [*entry, None], strict=False) if key != kept)
        raise InputError(f"the key '{twice}' comes twice. Remove one.")
    if not isinstance(entry, dict | Mapping):
        raise InputError(f"an utterance is an object of named fields, unlike {shorten(entry)}.")
    return lhotse.rows_of(entry, supervisions) if lhotse.is_lhotse(entry) else (entry,)


def _to_array(name: str, values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        values = [_plain(value) for value in values]
    if any(isinstance(value, dict) and "file" in value for value in values):
        values = [{"file": value} if isinstance(value, str) else value for value in values]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        pass
    try:
        # An Arrow column has one type, so a column of mixed ones becomes text.
        texts = [
            v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False)
            for v in values
        ]
    except TypeError as error:
        raise InputError(
            f"The column '{name}' can hold only text, numbers, lists and dicts ({error}). "
            "Compute other values in a pipeline step."
        ) from None
    return pa.array(texts)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
