"""CSV, TSV and the like.

Arrow reads a regular file, and quickly. It would misread an irregular one in silence, so those go
through `_rows`, which gives the same cells for a regular one.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from motet.core.data import limits
from motet.core.data.manifests import grid, lists
from motet.core.data.manifests.encoding import Content, as_array
from motet.core.data.manifests.names import role_of
from motet.core.data.manifests.paths import Locator
from motet.core.data.manifests.raw import FIELD_TOO_LARGE, Raw, check_width, shorten
from motet.core.data.tables import AUDIO_SUFFIX, first_true
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

SEPARATORS = ",\t;|"
PADDING = " \t\xa0\u200b\u3000"
HEAD_BYTES = 1 << 17
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\r\n\x80-\xff])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_IN_PADDING = np.isin(np.arange(256), list(PADDING.encode()))
_LINE_END = r"\r*\n|\r"


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool = True


def read_delimited(data: Content, path: Path, locator: Locator) -> Raw:
    separators = SEPARATORS
    if declared := _SEPARATOR_LINE.match(data):
        separators, data = declared[1].decode(), data[declared.end() :]
    head = data[:HEAD_BYTES].decode(errors="ignore")
    if len(data) > limits.FIELD_BYTES and not re.search("[\r\n]", head):
        raise InputError(f"{path}, row 1: {FIELD_TOO_LARGE}")
    dialect, header, skipped, start = _sniff(head, separators, path, locator)
    check_width(len(header), path)
    body = memoryview(data)[len(head[:start].encode()) :]
    first = skipped + 1 + bool(declared)

    quoted = dialect.quotes and data.find(b'"') >= 0
    regular = len(header) > 1 and (not quoted or _has_regular_quotes(body, dialect.separator))
    if regular and (columns := _read_regular(body, dialect.separator, quoted, len(header))):
        raw = grid.from_columns(header, columns, np.arange(first, first + len(columns[0])), path)
    else:
        rows = (cells for cells, _ in _rows(str(body, "utf-8"), dialect))
        raw = grid.from_rows(header, enumerate(rows, first), path)
    if quoted:
        _refuse_swallowed_rows(raw, dialect.separator)
    _refuse_spilled_cells(raw, header, head[start:], dialect.separator)
    return raw


def _sniff(
    head: str, separators: str, path: Path, locator: Locator
) -> tuple[Dialect, list[str], int, int]:
    """The dialect, the column names, and the rows and characters before the data."""
    tops = {
        separator: list(islice(_rows(head, Dialect(separator)), grid.HEADER_WITHIN_ROWS))
        for separator in separators
    }
    for separator in sorted(tops, key=lambda separator: separator not in lists.SEPARATORS):
        if lists.begins_with_data([cells for cells, _ in tops[separator] if any(cells)], locator):
            return _without_header(head, separator, path, locator)
    headers = {
        separator: header
        for separator, rows in tops.items()
        if (header := grid.find_header([cells for cells, _ in rows]))
    }
    if not headers:
        return _without_header(head, "|", path, locator)
    separator = max(headers, key=lambda separator: headers[separator][:2])
    place = headers[separator].place
    names, end = tops[separator][place]
    # Common Voice never quotes, so its quotation marks are part of the sentence.
    common_voice = separator == "\t" and names[:2] == ["client_id", "path"] and head[0] != '"'
    return Dialect(separator, quotes=not common_voice), names, place + 1, end


def _without_header(
    head: str, separator: str, path: Path, locator: Locator
) -> tuple[Dialect, list[str], int, int]:
    """Lists in the manner of LJSpeech have no header and no quoting, by convention."""
    if separator not in lists.SEPARATORS:
        raise InputError(f"{path} {grid.NO_HEADER}")
    # A spreadsheet program may have quoted every cell, though.
    dialect = Dialect(separator, quotes=bool(re.match(rf'"[^"]*"\{separator}"', head)))
    rows = [cells for cells, _ in _rows(head, dialect) if any(cells)]
    header = lists.name_columns(rows, path, locator)
    # After a tab, a number is more often a length or a class than something said.
    are_numbers = all(cells[-1].replace(".", "").isdecimal() for cells in rows)
    if separator == "\t" and header[-1] == "text" and are_numbers:
        raise InputError(f"{path} {grid.NO_HEADER}")
    return dialect, header, 0, 0


def _rows(text: str, dialect: Dialect) -> Iterator[tuple[list[str], int]]:
    """Each row's cells and its end. A cell is quoted only if its quotes enclose it properly."""
    separator = re.escape(dialect.separator)
    space = "[ \t]*".replace(dialect.separator, "") if dialect.separator != " " else ""
    # ="007" is how programs stop Excel from taking text for a number.
    quoted = rf'{space}=?"([^"]*(?:""[^"]*)*)"{space}' if dialect.quotes else "(?!)()"
    cell = re.compile(rf"(?:{quoted}|([^{separator}\r\n]*))(?:({separator})|{_LINE_END}|\Z)")
    cells: list[str] = []
    for match in cell.finditer(text):
        inside, bare, more = match.groups()
        if not cells and match.start() == len(text):
            return
        is_comment = not cells and not more and bare and bare.startswith("# ")
        if inside is not None:
            cells.append(inside.replace('""', '"'))
        else:
            cells.append("" if is_comment else bare.strip(PADDING))
        if not more:
            yield cells, match.end()
            cells = []


def _has_regular_quotes(body: memoryview, separator: str) -> bool:
    """Whether quotes enclose whole cells only, and no padding, which would be trimmed away."""
    end = f"\\r\\n\\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"]|"")*"|[ \t]*(?:=?[^" \t={end}][^{end}]*)?)'
    padding = "|".join("".join(f"\\x{byte:02x}" for byte in char.encode()) for char in PADDING)
    regular = rf"\A{cell}(?:[{end}]{cell})*\z"
    padded = rf'(?:\A|[{end}])"(?:{padding})|(?:{padding})"(?:[{end}]|\z)'
    matches = (
        pc.match_substring_regex(as_array(body), each)[0].as_py() for each in (regular, padded)
    )
    return next(matches) and not next(matches)


def _read_regular(
    body: memoryview, separator: str, quoted: bool, width: int
) -> list[pa.Array] | None:
    names = [str(place) for place in range(width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(body),
            csv.ReadOptions(column_names=names, block_size=2 * limits.FIELD_BYTES),
            csv.ParseOptions(
                delimiter=separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return [pa.chunked_array(map(_trimmed, column.chunks), pa.string()) for column in table.columns]


def _trimmed(cells: pa.Array) -> pa.Array:
    """Trimming copies every cell, so first look whether any begins or ends with such a byte."""
    _, offsets, content = cells.buffers()
    if not content:
        return cells
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, cells.offset * 4)
    edges = np.frombuffer(content, np.uint8).take([bounds[:-1], bounds[1:] - 1], mode="clip")
    return pc.utf8_trim(cells, PADDING) if _IN_PADDING[edges].any() else cells


def _refuse_swallowed_rows(raw: Raw, separator: str) -> None:
    """A stray quote pairs up with another one rows below, and all between becomes one cell."""
    mark = f"\\x{ord(separator):02x}"
    another_row = rf"(?i)[\r\n][^\r\n]*(?:{AUDIO_SUFFIX}{mark}|{mark}[^\r\n]*{AUDIO_SUFFIX})"
    for column in raw.table.columns:
        row = pc.index(pc.match_substring_regex(column, another_row), True).as_py()
        if row >= 0:
            raise raw.error(
                row,
                "a double quote opens here and closes only in a later row. To keep it as text, "
                'write it twice and quote the whole cell, as in """so".',
            )


def _refuse_spilled_cells(raw: Raw, header: list[str], body: str, separator: str) -> None:
    """An unquoted separator in a text needn't make its row too long, if there are spare columns."""
    spaced = _first_spaced_row(header, body, separator)
    named = max(place for place, name in enumerate(header) if name) + 1
    if named < len(header) and (name := f"column_{named + 1}") in raw.table.column_names:
        filled = pc.not_equal(raw.table[name], "")
        # Texts seldom hold tabs, and hardly all of them the separator.
        is_own_column = len(filled) > 1 and pc.all(filled).as_py() and spaced is None
        error = raw.error(
            first_true(filled) or 0,
            f"a cell lies beyond the last named column. If a text holds {separator!r}, put "
            "double quotes round it. If the column is meant, give it a name.",
        )
        if not is_own_column and separator != "\t":
            raise error
        logger.warning("%s", error)
    elif spaced:
        logger.warning(
            "%s: the text seems to run on into the next column in %s. If so, put double quotes "
            "round it.",
            *(raw.name, shorten(spaced)),
        )


def _first_spaced_row(header: list[str], body: str, separator: str) -> str | None:
    """The first line where a space follows the separator after the text, and none before it."""
    place = next((at for at, name in enumerate(header[:-1]) if role_of(name) == "text"), None)
    if place is None:
        return None
    mark = re.escape(separator)
    cell = rf'(?:[^ "{mark}\r\n][^"{mark}\r\n]*)?'
    found = re.search(rf"(?m)^(?:{cell}{mark}){{{place + 1}}}(?<! .) +[^\s{mark}].*", body)
    return found[0].strip() if found else None
