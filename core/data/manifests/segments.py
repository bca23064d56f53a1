"""Fold a manifest's columns of offsets and channels into its `wav` values."""

import logging
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.manifests import nemo, units
from motet.core.data.manifests.names import edge_of, plain, role_of, span_roles, unit_of
from motet.core.data.manifests.numbers import read_numbers
from motet.core.data.manifests.raw import Raw, shorten
from motet.core.data.segment import SEGMENT_KEYS
from motet.core.data.tables import Column
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

Times = dict[str, np.ndarray]

_DATE = re.compile(r"^\d+([-/.])\w+\1\d+")
_TIME = re.compile(r"^[\d.,:]*\d\s*[a-z]{0,7}$")


def as_source(raw: Raw, name: str) -> Column:
    """A column of paths, or of structs whose fields `read_audio` knows."""
    column = raw.table[name]
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        raise raw.error(0, f"{name} holds samples, not a path. Name that column 'sig'.")
    if pa.types.is_list(column.type):
        raise raw.error(0, f"{name} lists several files, and a row can have one. Use more columns.")
    if not pa.types.is_struct(column.type):
        return column if tables.is_text(column.type) else column.cast(pa.string())
    fields = tables.fields_of(column)
    if "bytes" in fields and fields["bytes"].null_count < len(column):
        raise InputError(
            f"{raw.name} holds the audio itself in '{name}'. Save it in a file whose name ends in "
            ".parquet, or write the audio to files and list those."
        )
    files = fields.get("file", fields.get("path"))
    if files is None or not tables.is_text(files.type):
        raise raw.error(0, f"{name} must be a path, or have a 'file' with one.")
    known = {key: fields[key] for key in SEGMENT_KEYS[1:] if key in fields}
    return tables.struct_of({"file": files, **known}) if known else files


def with_times_as_columns(raw: Raw) -> Raw:
    """Unnest `{"file": ..., "start": 0.5, "end": 1.2}`, whose times aren't `read_audio`'s."""
    columns = tables.columns_of(raw.table)
    for name, column in columns.items():
        if not pa.types.is_struct(column.type) or role_of(name) != "wav":
            continue
        fields = tables.fields_of(column)
        has_other_names = any(edge_of(key) for key in fields.keys() - set(SEGMENT_KEYS))
        stops = fields.get("stop", fields.get("start"))
        in_seconds = (
            stops is not None
            and pa.types.is_floating(stops.type)
            and (
                pc.max(stops).as_py() < units.MANY_SECONDS or not units.are_whole(stops.to_numpy())
            )
        )
        if has_other_names or in_seconds:
            times = {key: fields[key] for key in fields if edge_of(key) or key == "duration"}
            if "channel" in fields:
                times["channel_selector"] = fields["channel"]
            files = tables.files_of(as_source(raw, name))
            return replace(raw, table=pa.table(columns | times | {name: files}))
    return raw


def with_segments(
    raw: Raw, names: dict[str, str], wav: Column, durations: np.ndarray
) -> tuple[Column, np.ndarray]:
    """The `wav` column, and the durations with those that the segments imply."""
    nested = pa.types.is_struct(wav.type)
    fields = tables.fields_of(wav) if nested else {"file": wav}
    found = {} if nested else _times(raw, names, wav, durations) | _channels(raw, names)
    for key, values in found.items():
        if not (blank := np.isnan(values)).all():
            kind = pa.float64() if key in ("offset", "duration") else pa.int64()
            fields[key] = pa.chunked_array([pa.array(values, mask=blank).cast(kind)])
    if len(fields) > 1:
        wav = tables.struct_of(fields)
    if "duration" in fields:
        implied = read_numbers(Raw(pa.table(fields), raw.path, raw.numbers, raw.unit), "duration")
        durations = np.where(np.isnan(implied), durations, implied)
    elif "duration" in names and not unit_of(names["duration"]):
        durations = units.durations_in_seconds(raw, names["duration"], wav, durations)
    return wav, durations


def _times(raw: Raw, names: dict[str, str], files: Column, durations: np.ndarray) -> Times:
    names = _with_span_roles(raw, names, durations)
    found = _samples(raw, names, files, durations)
    if "start" in names and not _holds_dates(raw.table[names["start"]]):
        found |= _seconds(raw, names, files, durations)
    if nemo.is_nemo(names) and found.keys() <= {"offset", "duration"}:
        offsets, lengths = (
            found.get(key, np.full(len(files), np.nan)).copy() for key in ("offset", "duration")
        )
        rows = nemo.rows_to_cut(files, durations, ~np.isnan(offsets))
        offsets[rows], lengths[rows] = 0, durations[rows]
        # To NeMo, a duration of 0 is the rest of the file.
        return {"offset": offsets, "duration": np.where(lengths > 0, lengths, np.nan)}
    return found


def _with_span_roles(raw: Raw, names: dict[str, str], durations: np.ndarray) -> dict[str, str]:
    """Beside a duration, `offset` is a start, unless it lies that long after another column."""
    timed = [name for name in raw.table.column_names if holds_times(name, raw.table[name])]
    pair = span_roles({role: names[role] for role in names.keys() - {"duration"}}, timed)
    if "duration" in names and "start" in names and pair.get("end") == names["start"]:
        lengths = read_numbers(raw, pair["end"]) - read_numbers(raw, pair["start"])
        if np.allclose(lengths, durations, atol=0.01, equal_nan=True):
            return names | pair
    return span_roles(names, timed)


def _samples(raw: Raw, names: dict[str, str], files: Column, durations: np.ndarray) -> Times:
    """The times in columns whose names say that they count samples."""
    found = {
        key: read_numbers(raw, names[role], whole=True)
        for key, role in (("start", "start_sample"), ("stop", "stop_sample"))
        if role in names
    }
    if found.keys() == {"start"} and "start" not in names:
        if "sample_count" in names:
            found["stop"] = found["start"] + read_numbers(raw, names["sample_count"], whole=True)
        elif units.are_whole(durations) and np.any(durations > units.MANY_SAMPLES):
            found["stop"] = found["start"] + durations
        else:
            return found | {"duration": np.where(np.isnan(found["start"]), np.nan, durations)}
    if len(found) == 2 and units.Spans.sample(files, *found.values()).are_already_cut("samples"):
        return {}
    return found


def _seconds(raw: Raw, names: dict[str, str], files: Column, durations: np.ndarray) -> Times:
    """The times of a start, with an end or a duration. They may yet turn out to count samples."""
    first, last = names["start"], names.get("end", names.get("duration"))
    starts = read_numbers(raw, first)
    if last is None:
        return {"offset": starts}
    others = read_numbers(raw, last)
    starts, others = _in_unit_of(last, first, starts), _in_unit_of(first, last, others)
    if "end" in names:
        starts, ends = np.where(np.isnan(starts) & ~np.isnan(others), 0, starts), others
        if (backwards := np.flatnonzero(ends < starts)).size:
            raise raw.error(backwards[0], "the segment ends before it starts.")
    else:
        ends = starts + others

    clock = any(":" in text for text in tables.some_texts(raw.table[last]))
    stated = clock or unit_of(first) or unit_of(last)
    spans = units.Spans.sample(files, starts, ends)
    if any(map(spans.are_already_cut, units.UNITS[:1] if stated else units.UNITS)):
        return {}
    unit = "seconds" if stated else units.unit_of_spans(spans, starts, ends, durations, last)
    if unit is None:
        raise InputError(
            f"{raw.name} is ambiguous: '{first}' and '{last}' may count seconds, "
            "milliseconds or samples. Name them start_s and end_s, start_ms and end_ms, or "
            "start_sample and stop_sample."
        )
    if unit == "samples":
        return {"start": starts, "stop": ends}
    step = 0.001 if unit == "milliseconds" else 1.0
    if "end" in names:
        return {"offset": starts * step, "duration": np.round((ends - starts) * step, 9)}
    return {"offset": starts * step, "duration": np.where(np.isnan(starts), np.nan, others * step)}


def _in_unit_of(partner: str, name: str, values: np.ndarray) -> np.ndarray:
    """Beside `start_ms`, large whole numbers under `end` are milliseconds too."""
    shares_unit = not unit_of(name) and units.are_whole(values) and np.any(values >= 100)
    return values * min(unit_of(partner) or 1, 1) if shares_unit else values


def holds_times(name: str, column: Column) -> bool:
    """`from` and `to` may also be languages, and `onset` a consonant."""
    if not edge_of(name):
        return False
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return is_number or (tables.mostly(_TIME, column) and not _holds_dates(column))


def _holds_dates(column: Column) -> bool:
    """`start_time` may also be when the recording was made."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return True
    return tables.mostly(_DATE, column)


def _channels(raw: Raw, names: dict[str, str]) -> Times:
    if (name := names.get("channel")) is None:
        return {}
    column = raw.table[name]
    if tables.is_list(column.type) and plain(name) == "channelselector":
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    if pa.types.is_nested(column.type):
        return {}
    column = column.cast(pa.string())
    values = set(pc.unique(column).to_pylist()) - {None, ""}
    if values and values <= {"A", "B"}:
        return {"channel": pc.index_in(column, pa.array(["A", "B"])).to_numpy().astype(float)}
    if plain(name) == "channelselector":
        return {"channel": _selected_channels(raw, name, column)}
    if not values or not all(value.isdecimal() for value in values):
        return {}
    if "0" in values:
        return {"channel": read_numbers(raw, name, whole=True)}
    logger.warning(
        "%s: '%s' may count from 0 or from 1, so all channels are mixed. To choose one, name the "
        "column channel_selector and count from 0.",
        *(raw.name, name),
    )
    return {}


def _selected_channels(raw: Raw, name: str, column: Column) -> np.ndarray:
    """NeMo's selector is a number, a list of them, or "average"."""
    numbers = pc.struct_field(pc.extract_regex(column, r"^\[?(?P<n>\d{1,4})(?:\.0)?\]?$"), "n")
    is_mean = pc.is_in(pc.utf8_lower(column.fill_null("")), pa.array(["", "average"]))
    if (row := tables.first_true(pc.and_not(numbers.is_null(), is_mean))) is not None:
        logger.warning(
            "%s, %s %d: %s is %s, which is not one channel, so all channels are mixed.",
            *(raw.name, raw.unit, raw.number(row), name, shorten(column[row].as_py())),
        )
    return numbers.cast(pa.float64()).to_numpy()
