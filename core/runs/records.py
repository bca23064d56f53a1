"""Scores as they stand in `metrics.jsonl` and in a checkpoint's manifest."""

import math
from collections.abc import Mapping
from typing import Any

from motet.utils.errors import InputError

Record = dict[str, Any]
PLACE_KEYS = ("stage", "epoch", "optimizer_step")


def as_json(value: Any, where: str) -> Any:
    """Tensors become numbers or lists, and numbers that JSON lacks become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_json(item, f"{where}['{key}']") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, where) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    raise InputError(f"{where} is a {type(value).__name__}. Use numbers or text.")


def scores_of(record: Record) -> Record:
    return {key: value for key, value in record.items() if key not in (*PLACE_KEYS, "split")}


def scores_text(record: Record) -> str:
    def text(key: str, value: Any) -> str:
        if not isinstance(value, float):
            return "nan" if value is None else str(value)
        return f"{value:.2f}" if abs(value) >= 1 and key != "loss" else f"{value:.4g}"

    return ", ".join(f"{key} {text(key, value)}" for key, value in scores_of(record).items())
