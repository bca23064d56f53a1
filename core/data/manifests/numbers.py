"""Numbers and times as sheets spell them."""

import math
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data.manifests.names import SECONDS_IN, role_of, unit_of
from motet.core.data.manifests.raw import Raw, shorten

BLANKS = ("", "none", "nan")
# A duration can be measured instead. A start that is unknown can't.
_UNKNOWN = re.compile(r"[-–—?]|n/?a|null|\\n|#[\w/]+[!?]?")
_WITH_UNIT = re.compile(rf"(.*\d)\s*({'|'.join(SECONDS_IN)})\.?")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d?(?:[.,]\d+)?)")
_GROUPED = re.compile(r"\+?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def read_numbers(raw: Raw, name: str, *, whole: bool = False) -> np.ndarray:
    """A column as floats, times in seconds, with NaN for blanks. `whole` ones have no decimals."""
    column = raw.table[name]
    unit = unit_of(name) or 1.0
    try:
        values = column.cast(pa.float64()).to_numpy() * unit
        if whole and np.any(values % 1 > 0):
            raise pa.ArrowInvalid
    except pa.ArrowException:
        values = _read_spelled(raw, name, unit, whole)
    if (bad := np.flatnonzero((values < 0) | (values > 2**53))).size:
        raise raw.error(bad[0], f"{name} can't be {shorten(column[int(bad[0])].as_py())}.")
    return values


def _read_spelled(raw: Raw, name: str, unit: float, whole: bool) -> np.ndarray:
    column = raw.table[name]
    if pa.types.is_nested(column.type):
        raise raw.error(0, f"{name} must be a number.")
    distinct = pc.unique(column)
    places = pc.index_in(column, distinct).to_numpy()
    texts = [unicodedata.normalize("NFKC", str(value)).lower() for value in distinct.to_pylist()]
    texts = [re.sub(r"[\s'’]", "", text) for text in texts]
    if role_of(name) == "duration":
        texts = ["" if _UNKNOWN.fullmatch(text) else text for text in texts]
    marks = set() if whole or unit < 1 else _decimal_marks(texts)
    values = np.empty(len(texts))
    for place, text in enumerate(texts):
        try:
            values[place] = _parse(text, unit, marks)
            if whole and values[place] % 1 > 0:
                raise ValueError("is not a whole number")
        except ValueError as error:
            row = int(np.argmax(places == place))
            raise raw.error(row, f"{name} {shorten(column[row].as_py())} {error}.") from None
    return values[places]


def _decimal_marks(texts: list[str]) -> set[str]:
    """What may mark decimals in this column, judging by the values that leave no doubt."""
    clear = [text for text in texts if not _EITHER.fullmatch(text)]
    marks = {match[1] for text in clear if (match := re.search(r"([.,])\d+\D*$", text))}
    # 950 beside 1,234 suggests thousands as much as decimals.
    return marks or (
        {".", "?"} if any(re.fullmatch(r"\d{3}", text) for text in clear) else {".", ","}
    )


def _parse(text: str, unit: float, marks: set[str]) -> float:
    if text in BLANKS:
        return math.nan
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if with_unit := _WITH_UNIT.fullmatch(text):
        text, unit = with_unit[1], SECONDS_IN[with_unit[2]]
    if (either := _EITHER.fullmatch(text)) and marks:
        if either[1] not in marks:
            raise ValueError(
                f"is ambiguous: '{either[1]}' may mark thousands or decimals. "
                "Write the column without thousands marks"
            )
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", ".").replace("−", "-")) * unit
    except ValueError:
        raise ValueError("is not a number") from None
