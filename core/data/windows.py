"""Groups shards into windows, so that an epoch needs only a few shards at a time."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.dataset import DynamicItemDataset
from motet.core.data.members import Member
from motet.core.data.plan import Plan, draw, plan_epoch
from motet.core.data.read_ahead import is_cached
from motet.utils.errors import InputError
from motet.utils.logs import ON_ALL_RANKS
from motet.utils.seeds import derive_seed
from motet.utils.stores.cache import LIMIT_VARIABLE, cache_limit

logger = logging.getLogger(__name__)

USUAL_HOURS = 100
ROWS_SAMPLED = 1000


def cached_columns(dataset: Any) -> list[tables.Column]:
    """The columns of audio that the dataset reads from a store, or must unpack."""
    if not isinstance(dataset, DynamicItemDataset):
        return []
    # Another column may only say where on the web a recording came from.
    used = {"wav", *(key for step in dataset.steps for key in step.takes)}
    audio = (
        c
        for n, c in tables.columns_of(dataset.table).items()
        if n in used and tables.holds_paths(n, c)
    )
    columns = {tables.storage_of(files): files for files in map(tables.files_of, audio)}
    rows = range(0, len(dataset), -(-len(dataset) // ROWS_SAMPLED))
    return [
        files
        for files in columns.values()
        if tables.is_text(files.type) and any(is_cached(files[row].as_py() or "") for row in rows)
    ]


def hours_of_window(dataset: Any, given: Any) -> float:
    """0 stands for one window of everything."""
    if given is None:
        return USUAL_HOURS if cached_columns(dataset) else 0
    if isinstance(given, bool) or not isinstance(given, int | float) or not given >= 0:
        raise InputError(f"window_hours must be a number of hours, or 0 for all, not {given!r}.")
    return given


def windows_of(dataset: Any, hours: float, seed: int) -> list[np.ndarray]:
    """Each window's rows, or none if one would hold them all.

    Windows are the same in every epoch, so that without weights the number of batches is.
    """
    if not hours or (count := math.ceil(dataset.durations.sum() / 3600 / hours)) < 2:
        return []
    columns = tables.columns_of(dataset.table).items()
    audio = [column for name, column in columns if tables.holds_paths(name, column)]
    if not audio or (shards := _shards_of(tables.files_of(audio[0]))).max() + 1 == len(shards):
        return []
    seconds = np.bincount(shards, dataset.durations)
    order = np.random.default_rng(derive_seed(seed, "windows")).permutation(len(seconds))
    middles = (seconds[order].cumsum() - seconds[order] / 2) / seconds.sum()
    window_of = np.empty(len(seconds), np.min_scalar_type(count))
    window_of[order] = np.minimum(middles * count, count - 1)
    by_row = window_of[shards]
    windows = np.split(np.argsort(by_row, kind="stable"), np.bincount(by_row).cumsum()[:-1])
    windows = [rows for rows in windows if len(rows)]
    return windows if len(windows) > 1 else []


def warn_of_small_cache(columns: list[tables.Column], windows: list[np.ndarray]) -> None:
    """A window's size is estimated from some of its rows."""
    rows = windows[0] if windows else np.arange(len(columns[0]))
    sample = rows[:: -(-len(rows) // ROWS_SAMPLED)].tolist()
    members = (Member.parse(files[row].as_py() or "") for files in columns for row in sample)
    size = sum(member.size for member in members if member) * len(rows) / len(sample)
    if (needed := size * (2 if windows else 1)) > (limit := cache_limit()):
        logger.warning(
            "The cache holds %.3g GB, but the plan needs %.3g GB at a time, so audio will be "
            "fetched again and again. Raise %s, or lower the loader's window_hours.",
            *(limit / 1e9, needed / 1e9, LIMIT_VARIABLE),
            extra=ON_ALL_RANKS,
        )


def plan_by_window(
    durations: np.ndarray,
    windows: list[np.ndarray],
    *,
    weights: np.ndarray | None,
    kept: np.ndarray | None,
    seed: int,
    epoch: int,
    **batching: Any,
) -> Plan:
    """The windows in a random order, each planned alone. `weights` are those of the `kept` rows."""
    random = np.random.default_rng(derive_seed(seed, "windows", epoch))
    if weights is not None:
        kept = draw(weights, random) if kept is None else kept[draw(weights, random)]
    repeats = None if kept is None else np.bincount(kept, minlength=len(durations))
    plans, done = [], 0
    for number in random.permutation(len(windows)) if batching["shuffle"] else range(len(windows)):
        rows = windows[number]
        rows = rows if repeats is None else rows.repeat(repeats[rows])
        own = plan_epoch(durations[rows], seed=derive_seed(seed, number), epoch=epoch, **batching)
        plans.append(
            replace(own, rows=rows[own.rows], starts=own.starts + done, stops=own.stops + done)
        )
        done += len(own.rows)
    return Plan(
        *map(np.concatenate, zip(*((p.rows, p.starts, p.stops) for p in plans), strict=True))
    )


def _shards_of(files: tables.Column) -> np.ndarray:
    """Numbered by their first rows, so that it doesn't matter where they lie."""
    numbers: dict[str, int] = {}
    codes = []
    for chunk in files.fill_null("").chunks:
        names = pc.list_element(pc.split_pattern(chunk, "#", max_splits=1, reverse=True), 0)
        encoded = names.dictionary_encode()
        known = [numbers.setdefault(name, len(numbers)) for name in encoded.dictionary.to_pylist()]
        codes.append(np.array(known, np.int32)[encoded.indices.to_numpy()])
    return np.concatenate(codes)
