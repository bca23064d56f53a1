"""Fold a manifest's columns of offsets and channels into its `wav` values."""

import logging
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.manifests.names import plain, unit_of
from motet.core.data.manifests.numbers import read_numbers
from motet.core.data.manifests.raw import Raw
from motet.core.data.segment import SEGMENT_KEYS
from motet.core.data.tables import Column
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

# A typical segment this long is not counted in seconds.
MANY_SECONDS = 600
_DATE = re.compile(r"^\d+([-/.])\w+\1\d+")
SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)


def as_source(raw: Raw, name: str) -> Column:
    """A column of paths, or of structs whose fields `read_audio` knows."""
    column = raw.table[name]
    if pa.types.is_list(column.type):
        raise raw.error(0, f"{name} lists several files, and a row can have one. Use more columns.")
    if not pa.types.is_struct(column.type):
        return column if tables.is_text(column.type) else column.cast(pa.string())
    fields = tables.fields_of(column)
    if "bytes" in fields and fields["bytes"].null_count < len(column):
        raise InputError(
            f"{raw.name} holds the audio itself in '{name}'. Write it to files, and list those."
        )
    files = fields.get("file", fields.get("path"))
    if files is None or not tables.is_text(files.type):
        raise raw.error(0, f"{name} must be a path, or have a 'file' with one.")
    known = {key: fields[key] for key in SEGMENT_KEYS[1:] if key in fields}
    return tables.struct_of({"file": files, **known}) if known else files


def with_segments(
    raw: Raw, names: dict[str, str], wav: Column, durations: np.ndarray
) -> tuple[Column, np.ndarray]:
    """The `wav` column, and the durations with those that the segments imply."""
    nested = pa.types.is_struct(wav.type)
    fields = tables.fields_of(wav) if nested else {"file": wav}
    found = {} if nested else _times(raw, names, durations) | _channels(raw, names.get("channel"))
    for key, values in found.items():
        if not (blank := np.isnan(values)).all():
            kind = pa.float64() if key in ("offset", "duration") else pa.int64()
            fields[key] = pa.chunked_array([pa.array(values, mask=blank).cast(kind)])
    if len(fields) == 1:
        return wav, durations
    if "duration" in fields:
        implied = read_numbers(Raw(pa.table(fields), raw.path, raw.numbers, raw.unit), "duration")
        durations = np.where(np.isnan(implied), durations, implied)
    return tables.struct_of(fields), durations


def _times(raw: Raw, names: dict[str, str], durations: np.ndarray) -> dict[str, np.ndarray]:
    found = {
        key: read_numbers(raw, names[role], whole=True)
        for key, role in (("start", "start_sample"), ("stop", "stop_sample"))
        if role in names
    }
    if "start" not in names or _holds_dates(raw.table[names["start"]]):
        return found
    starts = read_numbers(raw, names["start"])
    if "end" not in names:
        return found | {"offset": starts, "duration": np.where(np.isnan(starts), np.nan, durations)}
    ends = read_numbers(raw, names["end"])
    starts = np.where(np.isnan(starts) & ~np.isnan(ends), 0, starts)
    if (backwards := np.flatnonzero(ends < starts)).size:
        raise raw.error(backwards[0], "the segment ends before it starts.")
    unit = _unit(raw, names, starts, ends, durations)
    if unit is None:
        return {"start": starts, "stop": ends}
    return found | {"offset": starts * unit, "duration": np.round((ends - starts) * unit, 9)}


def _holds_dates(column: Column) -> bool:
    """`start_time` may also be when the recording was made."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return True
    return tables.mostly(_DATE, column)


def _unit(
    raw: Raw, names: dict[str, str], starts: np.ndarray, ends: np.ndarray, durations: np.ndarray
) -> float | None:
    """The seconds in one step of the start and end, or None if they count samples."""
    stated = any(unit_of(names[role]) for role in ("start", "end"))
    clock = any(":" in text for text in tables.some_texts(raw.table[names["end"]]))
    lengths = ends - starts
    if stated or clock or np.isnan(lengths).all():
        return 1.0
    ratios = lengths[durations > 0] / durations[durations > 0]
    ratio = np.nanmedian(ratios) if np.isfinite(ratios).any() else np.nan
    if np.isclose(ratio, 1000, rtol=0.02):
        return 0.001
    fractional = np.any(starts % 1 > 0) or np.any(ends % 1 > 0)
    if fractional or np.isclose(ratio, 1, rtol=0.02) or np.nanmedian(lengths) < MANY_SECONDS:
        return 1.0
    if plain(names["end"]) == "stop" or np.isclose(ratio, SAMPLE_RATES, rtol=0.02).any():
        return None
    raise InputError(
        f"{raw.name} is ambiguous: '{names['start']}' and '{names['end']}' may count seconds, "
        "milliseconds or samples. Name them start_s and end_s, start_ms and end_ms, or "
        "start_sample and stop_sample."
    )


def _channels(raw: Raw, name: str | None) -> dict[str, np.ndarray]:
    if name is None or pa.types.is_nested(raw.table[name].type):
        return {}
    column = raw.table[name].cast(pa.string())
    values = set(pc.unique(column).to_pylist()) - {None, ""}
    if values and values <= {"A", "B"}:
        return {"channel": pc.index_in(column, pa.array(["A", "B"])).to_numpy().astype(float)}
    if not values or not all(value.isdecimal() for value in values):
        return {}
    if "0" in values or plain(name) == "channelselector":
        return {"channel": read_numbers(raw, name, whole=True)}
    logger.warning(
        "%s: '%s' may count from 0 or from 1, so all channels are mixed. To choose one, name the "
        "column channel_selector and count from 0.",
        *(raw.name, name),
    )
    return {}
