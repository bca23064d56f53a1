"""Plain text for a terminal or a pipe."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from motet.core.metrics.alignment import display_width

# A transcript or a file name must not move the cursor or retitle the window.
_CONTROLS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if code != 10}


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(" ".join(str(cell).splitlines())) for cell in row] for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]

    def line(row: list[str]) -> str:
        pairs = zip(row, widths, strict=True)
        return "  ".join(cell + " " * (width - display_width(cell)) for cell, width in pairs)

    return "\n".join((indent + line(row)).rstrip() for row in cells)


def warn(message: str) -> None:
    print(f"motet: {printable(message)}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
