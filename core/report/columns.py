"""Reads a file of up to millions of updates as columns, and thins them for a chart."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from motet.utils.errors import InputError
from motet.utils.files import CHUNK_BYTES

# About one for each unit of a chart's width.
BUCKETS = 260
Points = list[tuple[float, float | None]]


class Column(NamedTuple):
    """One name's values by update. Those that are null or absent are NaN."""

    steps: np.ndarray
    values: np.ndarray

    def thinned(self) -> tuple[Points, Points]:
        """The mean of each stretch of updates, and its extremes, which keep every spike.

        A short column comes whole, with no extremes.
        """
        is_finite = np.isfinite(self.values)
        steps, values = self.steps[is_finite], self.values[is_finite]
        if len(steps) <= BUCKETS:
            return list(zip(steps.tolist(), values.tolist(), strict=True)), []
        means: Points = []
        extremes: Points = []
        for x, y in zip(*(np.array_split(each, BUCKETS) for each in (steps, values)), strict=True):
            means.append((float(x.mean()), float(y.mean())))
            extremes += [(float(x[at]), float(y[at])) for at in sorted({y.argmin(), y.argmax()})]
        return means, extremes


def read_columns(path: Path) -> dict[str, Column]:
    pieces = defaultdict(list)
    for table in _tables(path):
        steps = table["optimizer_step"].to_numpy()
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
            if name not in ("optimizer_step", "epoch") and (is_number or column.type == pa.null()):
                pieces[name].append((steps, column.cast(pa.float64(), safe=False).to_numpy()))
    return {
        name: Column(*map(np.concatenate, zip(*parts, strict=True)))
        for name, parts in pieces.items()
    }


def _tables(path: Path) -> Iterator[pa.Table]:
    if not path.is_file():
        return
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES) + file.readline():
            whole_lines = chunk[: chunk.rfind(b"\n") + 1]  # The last one may be being written.
            if whole_lines.strip():
                yield _parse(whole_lines, path)
            if whole_lines != chunk:
                return


def _parse(lines: bytes, path: Path) -> pa.Table:
    options = pyarrow.json.ParseOptions(pa.schema({"optimizer_step": pa.int64()}))
    try:
        return pyarrow.json.read_json(pa.BufferReader(lines), parse_options=options)
    except pa.ArrowInvalid:
        raise InputError(f"{path} is damaged: each line should hold a JSON object.") from None
