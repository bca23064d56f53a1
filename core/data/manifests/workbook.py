"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
import zlib
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from motet.core.data import limits
from motet.core.data.manifests import grid
from motet.core.data.manifests.delimited import PADDING
from motet.core.data.manifests.encoding import check_unpacked
from motet.core.data.manifests.raw import Raw
from motet.utils.errors import InputError

ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_workbook(data: bytes, path: Path) -> Raw:
    try:
        if data.startswith(ZIP):
            _check_size(data, path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} can't be read as a workbook ({error}).") from None

    cells = {name: [list(map(_as_text, row)) for row in rows] for name, rows in sheets.items()}
    headers = {
        name: header
        for name, rows in cells.items()
        if (header := grid.find_header(rows[: grid.HEADER_WITHIN_ROWS]))
    }
    if not headers:
        raise InputError(f"{path} {grid.NO_HEADER}")
    # A sheet of notes may hold one such word, but hardly two in a row.
    best = max(header.known_names for header in headers.values())
    name, *others = (name for name in headers if headers[name].known_names >= min(best, 2))
    if others:
        raise InputError(
            f"{path} is ambiguous: the sheets '{name}' and '{others[0]}' both hold a table. "
            "Save the one that you mean as a file of its own, or hide the others."
        )
    place = headers[name].place
    return grid.from_rows(cells[name][place], enumerate(cells[name][place + 1 :], place + 2), path)


def _check_size(data: bytes, path: Path) -> None:
    """A sheet is read as a full rectangle, so one far cell could exhaust the memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_unpacked(sum(entry.file_size for entry in archive.infolist()), len(data), path)
        for name in archive.namelist():
            if not name.startswith("xl/worksheets/"):
                continue
            filled = re.findall(rb'\br="([A-Z]{1,3})(\d{1,9})"[^>/]*>', archive.read(name))
            width = max(map(_column_number, {letters for letters, _ in filled}), default=0)
            if width * max((int(row) for _, row in filled), default=0) > limits.SHEET_CELLS:
                raise InputError(
                    f"{path} has a sheet that spans over {limits.SHEET_CELLS:,} cells, the limit. "
                    "Clear the cells outside the table."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _as_text(cell: object) -> str:
    """The cell as Excel's general format shows it."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return str(cell).strip(PADDING)
