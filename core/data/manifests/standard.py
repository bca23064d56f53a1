"""Give any manifest the canonical columns, beside its own."""

from dataclasses import replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import limits, tables
from motet.core.data.manifests import names as column_names
from motet.core.data.manifests.names import CANONICAL, SEGMENT_ROLES, TIMES, WEIGHT
from motet.core.data.manifests.numbers import read_numbers
from motet.core.data.manifests.paths import Locator
from motet.core.data.manifests.raw import FIELD_TOO_LARGE, Raw, check_width, shorten, too_deep
from motet.core.data.manifests.segments import as_source, with_segments, with_times_as_columns
from motet.core.data.tables import AUDIO_FILE, AUDIO_SUFFIX, Column, anywhere, first_true
from motet.utils.errors import InputError

SAME_AUDIO = (
    "has the same audio, but another text or label. If the rows are parts of one recording, "
    "name the columns of their times start_s and end_s."
)
IDS_AT_ONCE = 1 << 14


def standardize(raw: Raw, locator: Locator | None) -> pa.Table:
    """Durations that aren't stated are NaN. Without a locator, paths stay as they are."""
    _check_limits(raw)
    if not raw.table.num_columns:
        return pa.table({"id": pa.array([], pa.string())})
    raw = with_times_as_columns(replace(raw, table=_with_plain_types(raw.table)))
    names = choose_names(raw)
    own = tables.columns_of(raw.table)
    found = {role: _as_text(own[names[role]]) for role in tables.TEXT_COLUMNS if role in names}

    if "wav" in names:
        own[names["wav"]] = as_source(raw, names["wav"])
    audio = [name for name in own if _holds_audio(name, own[name], names)]
    if locator and not raw.has_absolute_paths:
        for name in own.keys() - {names.get(role) for role in tables.TEXT_COLUMNS}:
            if name in audio:
                own[name] = locator.resolve(own[name], raw.name)
            elif locator.has_variable(own[name]):
                own[name] = locator.replace(own[name])

    durations = np.full(len(raw.table), np.nan)
    if "duration" in names:
        durations = read_numbers(raw, names["duration"])
        if not column_names.unit_of(names["duration"]):
            own[names["duration"]] = pa.array(durations, from_pandas=True)
    if "wav" in names:
        found["wav"], durations = with_segments(raw, names, own[names["wav"]], durations)
    if audio or "duration" in names:
        found["duration"] = pa.array(durations)
    if WEIGHT in own:
        own[WEIGHT] = pa.array(np.nan_to_num(read_numbers(raw, WEIGHT), nan=1.0))

    if "id" not in found and not audio and "text" not in found and raw.path:
        raise InputError(
            f"{raw.name} has no column of audio files, ids or text. It has: "
            f"{shorten(', '.join(own))}. Name the column of audio files 'file' or 'wav'."
        )
    source = found.get("wav", own[audio[0]] if audio else None)
    found["id"] = _complete_ids(found.get("id"), source, len(raw.table))
    rest = {name: own[name] for name in own if name not in found and name != "ID"}
    return pa.table({name: found[name] for name in CANONICAL if name in found} | rest)


def choose_names(raw: Raw) -> dict[str, str]:
    """The column that plays each role."""
    own = tables.columns_of(raw.table)
    chosen: dict[str, str] = {}
    for role in (*CANONICAL, *SEGMENT_ROLES, "sample_count"):
        fitting = [
            name
            for name, column in own.items()
            if role in (name, "wav", "label", "channel") or not pa.types.is_nested(column.type)
        ]
        names = column_names.candidates(role, fitting)
        if role == "wav":
            names = _audio_columns(names, own, chosen.get("id"))
        names = [name for name in names if name == names[0] or not own[name].equals(own[names[0]])]
        # ELAN gives each time in several units.
        is_in_several_units = role in TIMES and all(map(column_names.unit_of, names))
        if len(names) > 1 and not (role == "sample_count" or is_in_several_units):
            raise InputError(
                f"{raw.name} is ambiguous: '{names[0]}' and '{names[1]}' could each be the {role} "
                f"column. Rename the one that you mean to '{role}'."
            )
        if names:
            chosen[role] = names[0]
    return chosen


def refuse_duplicates(raw: Raw, ids: Column) -> None:
    for row, first in duplicates(ids)[:1]:
        raise raw.error(
            row,
            f"duplicate id {shorten(ids[row].as_py())}, as in {raw.unit} {raw.number(first)}. "
            "Give each utterance an id of its own.",
        )


def duplicates(ids: Column) -> list[tuple[int, int]]:
    """Each row whose id came before, and the row where it first did."""
    if _all_distinct(ids):
        return []
    codes = tables.codes_of(ids)
    firsts = np.unique(codes, return_index=True)[1][codes]
    return [(int(row), int(firsts[row])) for row in np.flatnonzero(firsts != np.arange(len(ids)))]


def sharing_audio(table: pa.Table) -> list[tuple[int, int]]:
    """Each row with an earlier row's audio but another text or label, and that earlier row.

    Such rows are segments whose times were not understood. Audio that runs on to the end of its
    file counts as the same wherever it starts.
    """
    columns = tables.columns_of(table)
    targets = columns.get("text", columns.get("label"))
    if "wav" not in columns or targets is None or not tables.is_text(targets.type):
        return []
    wav = columns["wav"]
    fields = tables.fields_of(wav) if pa.types.is_struct(wav.type) else {"file": wav}
    if not fields.keys() & {"stop", "duration"}:
        fields = {key: fields[key] for key in fields.keys() - {"start", "offset"}}
    parts = (field.cast(pa.string()).fill_null("") for field in fields.values())
    pairs = np.reshape(duplicates(pc.binary_join_element_wise(*parts, "\n")), (-1, 2)).astype(int)
    later, earlier = (targets.take(rows) for rows in pairs.T)
    filled = pc.and_(pc.not_equal(later, ""), pc.not_equal(earlier, ""))
    differ = pc.and_(filled, pc.not_equal(later, earlier)).fill_null(False).to_numpy()
    return [(row, first) for row, first in pairs[differ.astype(bool)].tolist()]


def _all_distinct(column: Column) -> bool:
    """Sorted hashes answer this in a fraction of the time and memory of a hash table."""
    hashes = np.empty(len(column), np.int64)
    for start in range(0, len(column), IDS_AT_ONCE):
        ids = column.slice(start, IDS_AT_ONCE).to_numpy()
        hashes[start : start + len(ids)] = np.fromiter(map(hash, ids), np.int64, len(ids))
    hashes.sort()
    return bool(np.all(hashes[1:] != hashes[:-1])) or len(pc.unique(column)) == len(column)


def _with_plain_types(table: pa.Table) -> pa.Table:
    """Undo the encodings that pandas and Polars choose, which few of Arrow's functions take."""
    columns = tables.columns_of(table)
    for name, column in columns.items():
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        kind = pa.large_string() if pa.types.is_string_view(kind) else kind
        columns[name] = column.cast(kind)
    return pa.table(columns)


def _audio_columns(named: list[str], own: dict[str, Column], id_name: str | None) -> list[str]:
    """Go by the values where the names leave no choice, or more than one."""
    if len(named) == 1:
        return named
    like_audio = [name for name in named or own if tables.mostly(AUDIO_FILE, own[name])]
    if not named:
        like_audio = [name for name in like_audio if name != id_name] or like_audio
        return like_audio if len(like_audio) == 1 else []
    first = {name: tables.some_texts(own[name])[0] for name in like_audio}
    fullest = [name for name in first if all(first[name].endswith(f) for f in first.values())]
    return fullest[:1] or like_audio or named


def _holds_audio(name: str, column: Column, names: dict[str, str]) -> bool:
    if name in names.values():
        return name == names.get("wav")
    return tables.mostly(AUDIO_FILE, column)


def _as_text(column: Column) -> Column:
    """Lists, such as several labels for one utterance, stay as they are."""
    if pa.types.is_nested(column.type):
        return column
    column = column if tables.is_text(column.type) else column.cast(pa.string())
    return column.fill_null("") if column.null_count else column


def _complete_ids(ids: Column | None, source: Column | None, count: int) -> Column:
    if ids is not None and not tables.is_text(ids.type):
        raise InputError(f"Ids must be text or numbers, not {ids.type}.")
    if ids is not None and not anywhere(pc.equal(ids, "")):
        return ids
    numbers = pa.chunked_array([pa.array(np.arange(count)).cast(pa.string())])
    made = numbers if source is None else _ids_from_files(source)
    made = pc.if_else(pc.equal(made, ""), numbers, made)
    return made if ids is None else pc.if_else(pc.equal(ids, ""), made, ids)


def _ids_from_files(source: Column) -> Column:
    """The files' stems, with as much more as it takes to tell the rows apart."""
    files = tables.files_of(source).fill_null("").cast(pa.string())
    ids = _without(pc.replace_substring_regex(files, r"(?s)^.*/", ""), f"(?i){AUDIO_SUFFIX}$")
    if _all_distinct(ids):
        return ids
    named = files.filter(pc.not_equal(files, ""))
    distinct_files = pc.count_distinct(files).as_py()
    if pc.count_distinct(ids).as_py() < distinct_files:
        # Only what lies below the files' common folder is the same on every node.
        first, last = (end.as_py().split("/")[:-1] for end in pc.min_max(named).values())
        common = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
        below = pc.utf8_slice_codeunits(files, sum(len(part) + 1 for part, _ in common))
        ids = _without(below, f"(?i){AUDIO_SUFFIX}$")
        ids = ids if pc.count_distinct(ids).as_py() == distinct_files else below
    fields = tables.fields_of(source) if pa.types.is_struct(source.type) else {}
    for key in ("channel", "start", "offset", "stop", "duration"):
        if key in fields and not _all_distinct(ids):
            part = fields[key].cast(pa.string())
            ids = pc.binary_join_element_wise(ids, part, "-", null_handling="skip")
    return ids


def _without(column: Column, pattern: str) -> Column:
    return pc.replace_substring_regex(column, pattern, "", max_replacements=1)


def _check_limits(raw: Raw) -> None:
    check_width(raw.table.num_columns, raw.path)
    for name, column in tables.columns_of(raw.table).items():
        if _depth(column.type) > limits.NESTING:
            raise too_deep(raw.path)
        if (row := _oversized(column)) is not None:
            raise raw.error(row, f"{FIELD_TOO_LARGE} It is in the column {shorten(name)}.")


def _depth(kind: pa.DataType) -> int:
    depth, level = 0, [kind]
    while level := [outer.field(i).type for outer in level for i in range(outer.num_fields)]:
        depth += 1
    return depth


def _oversized(column: Column) -> int | None:
    if tables.is_text(column.type):
        return first_true(pc.greater(pc.binary_length(column), limits.FIELD_BYTES))
    if pa.types.is_struct(column.type):
        return next(
            (row for part in column.flatten() if (row := _oversized(part)) is not None), None
        )
    if tables.is_list(column.type):
        if (item := _oversized(pc.list_flatten(column))) is not None:
            return pc.list_parent_indices(column)[item].as_py()
        return first_true(pc.greater(pc.list_value_length(column), limits.FIELD_BYTES))
    return None
