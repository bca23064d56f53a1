"""A manifest as its reader found it, with what is needed to point at a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from motet.core.data import limits
from motet.utils.errors import InputError


@dataclass(frozen=True)
class Raw:
    """`numbers` are the rows' places as the user's editor counts them, in `unit`s."""

    table: pa.Table
    path: Path | None
    numbers: Sequence[int] | np.ndarray | None = None
    unit: str = "row"
    # What the reader knows, and what would take seconds to check in millions of rows.
    has_absolute_paths: bool = False
    has_distinct_ids: bool = False

    @property
    def name(self) -> str:
        return str(self.path or "The data")

    def number(self, index: int) -> int:
        return index + 1 if self.numbers is None else int(self.numbers[index])

    def part(self, start: int, stop: int) -> "Raw":
        numbers = range(1, len(self.table) + 1) if self.numbers is None else self.numbers
        return Raw(self.table[start:stop], self.path, numbers[start:stop], self.unit)

    def error(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {self.number(index)}: {problem}")


def shorten(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def check_width(columns: int, path: Path | None) -> None:
    if columns > limits.COLUMNS:
        raise InputError(f"{path or 'The data'} has over {limits.COLUMNS:,} columns, the limit.")


def too_deep(path: Path | None) -> InputError:
    return InputError(f"{path or 'The data'} is nested over {limits.NESTING} deep, the limit.")


FIELD_TOO_LARGE = f"a field is over the limit of {limits.FIELD_BYTES:,} bytes."
