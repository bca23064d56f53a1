"""Find the table in a grid of cells: its header under any titles, and its rows."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data.manifests.names import role_of, unit_of
from motet.core.data.manifests.raw import Raw, check_width
from motet.core.data.tables import AUDIO_FILE, anywhere
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

HEADER_WITHIN_ROWS = 100
FOOTER_ROWS = 5
_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|sum|summe|gesamt|average|mean|count)\W*")
NO_HEADER = (
    "has no row that names its columns. Add one at the top, such as: file,text,speaker,label"
)


class Header(NamedTuple):
    """Compares greater the more it looks like one."""

    known_names: int
    filled_cells: int
    place: int


def find_header(rows: Sequence[Sequence[str]]) -> Header | None:
    found = []
    for place, row in enumerate(rows):
        filled = sum(map(bool, row))
        if any(map(AUDIO_FILE.search, row)):
            # The data has begun, so the row above it may name its columns in any language.
            above = sum(map(bool, rows[place - 1])) if place else 0
            if above >= filled > 1 and len(rows[place - 1]) == len(row):
                found.append(Header(0, above, place - 1))
            if filled > 1 or found:
                break
        elif known := len({role_of(cell) for cell in row} - {None}):
            # Below rows of its own shape, one such word is something said, as in `c3|stop`.
            shape = [bool(cell) for cell in row]
            is_data = place and filled > 1 and all([*map(bool, r)] == shape for r in rows[:place])
            if known > 1 or not is_data:
                found.append(Header(known, filled, place))
    return max(found, key=lambda header: header[:2], default=None)


def from_rows(header: list[str], rows: Iterable[tuple[int, list[str]]], path: Path) -> Raw:
    """A table of numbered rows, which may be ragged."""
    check_width(width := len(header), path)
    named = max(place for place, name in enumerate(header) if name) + 1
    numbers, kept, short = [], [], []
    for number, cells in rows:
        if not any(cells):
            continue
        if any(cells[width:]):
            raise InputError(
                f"{path}, row {number} has {len(cells)} cells under {width} column names. "
                "Put double quotes round a cell that holds the separator."
            )
        if len(cells) < named:
            short.append(number)
        numbers.append(number)
        kept.append(cells + [""] * (width - len(cells)))
    if short:
        logger.warning(
            "%s, row %d has fewer cells than there are columns (%d such rows); the last columns "
            "were left empty.",
            *(path, short[0], len(short)),
        )
    columns = [pa.array([cells[place] for cells in kept], pa.string()) for place in range(width)]
    return from_columns(header, columns, np.array(numbers, np.int64), path)


def from_columns(
    header: list[str], columns: list[pa.Array], numbers: np.ndarray, path: Path
) -> Raw:
    """Name the columns, and drop empty rows and the repeated headers of joined files."""
    named: dict[str, pa.Array] = {}
    empty = repeated = pa.scalar(True)
    for place, (name, column) in enumerate(zip(header, columns, strict=True), 1):
        empty = pc.and_(empty, pc.equal(column, ""))
        repeated = pc.and_(repeated, pc.equal(column, name))
        if not name and not anywhere(pc.not_equal(column, "")):
            continue
        if name in named and role_of(name) and not column.equals(named[name]):
            raise InputError(f"{path} has two columns named '{name}'. Rename or remove one.")
        named[name if name and name not in named else f"column_{place}"] = column
    table = pa.table(named)
    if anywhere(dropped := pc.or_(empty, repeated)):
        kept = pc.invert(dropped)
        table, numbers = table.filter(kept), numbers[np.asarray(kept)]
    return _without_footer(_without_units(Raw(table, path, numbers)))


def _without_units(raw: Raw) -> Raw:
    """A row of units under the header becomes part of the names."""
    cells = {name: cell for name, cell in _row(raw, 0).items() if cell}
    bracketed = all(re.fullmatch(r"\(.+\)|\[.+\]|-", cell) for cell in cells.values())
    with_units = {
        name: f"{name} {cell}" for name, cell in cells.items() if unit_of(f"{name} {cell}")
    }
    if not cells or not (with_units.keys() == cells.keys() or (bracketed and _has_audio(raw, 1))):
        return raw
    names = [with_units.get(name, name) for name in raw.table.column_names]
    return replace(raw, table=raw.table.rename_columns(names)).part(1, len(raw.table))


def _without_footer(raw: Raw) -> Raw:
    """Totals and notes may follow the last recording."""
    end = len(raw.table)
    while end > max(0, len(raw.table) - FOOTER_ROWS) and not _has_audio(raw, end - 1):
        first, *others = filter(None, _row(raw, end - 1).values())
        if others and not _TOTAL.fullmatch(first):
            break
        end -= 1
    if end == len(raw.table) or not _has_audio(raw, end - 1):
        return raw
    logger.warning(
        "%s: the rows from %d on name no audio, and were left out.", raw.name, raw.number(end)
    )
    return raw.part(0, end)


def _row(raw: Raw, index: int) -> dict[str, str]:
    return raw.table.slice(index, 1).to_pylist()[0] if 0 <= index < len(raw.table) else {}


def _has_audio(raw: Raw, index: int) -> bool:
    return any(map(AUDIO_FILE.search, _row(raw, index).values()))
