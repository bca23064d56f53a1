"""Measure the durations that a manifest doesn't state."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from motet.core.data import tables
from motet.core.data.audio import AudioError, audio_info
from motet.utils.stores.requests import url_of

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
ROWS_A_TASK = 16
TASKS_AT_ONCE = 256


def audio_columns(table: pa.Table) -> list[str]:
    """`wav` first, and then such others as the clean and noisy sides of a pair."""
    distinct = {
        tables.storage_of(tables.files_of(column)): name
        for name, column in reversed(tables.columns_of(table).items())
        if name == "wav"
        or (name not in tables.TEXT_COLUMNS and tables.mostly(tables.AUDIO_FILE, column))
    }
    return [name for name in table.column_names if name in distinct.values()]


def map_audio(
    func: Callable[[Any], Result], sources: pa.ChunkedArray, title: str, threads: int | None = None
) -> Iterator[Result]:
    """Apply `func` to each value, in threads, since decoders and disks work outside the GIL."""

    def task(start: int) -> list[Result]:
        return [func(source) for source in sources.slice(start, ROWS_A_TASK).to_pylist()]

    starts: Sequence[int] = range(0, len(sources), ROWS_A_TASK)
    bar = tqdm(total=len(sources), desc=title, unit=" files", delay=0.5, disable=None, leave=False)
    is_remote = any(map(url_of, tables.some_texts(sources)))
    pool = ThreadPoolExecutor(threads or (16 if is_remote else min(16, os.cpu_count() or 1)))
    try:
        for first in range(0, len(starts), TASKS_AT_ONCE):
            for results in pool.map(task, starts[first : first + TASKS_AT_ONCE]):
                bar.update(len(results))
                yield from results
    finally:
        pool.shutdown(cancel_futures=True)
        bar.close()


def measure(table: pa.Table) -> tuple[np.ndarray, list[AudioError]]:
    """Every row's duration, which is 0 where it is not stated and the audio can't be read."""
    durations = np.nan_to_num(table["duration"].to_numpy())
    rows = np.flatnonzero(durations == 0)
    errors: list[AudioError] = []
    if rows.size and (names := audio_columns(table)):
        sources = tables.take_rows(table.select(names[:1]), rows)[0]
        for row, result in zip(rows, map_audio(_duration, sources, "Measuring"), strict=True):
            if isinstance(result, AudioError):
                errors.append(result)
            else:
                durations[row] = result
    return durations, errors


def with_durations(table: pa.Table, name: str) -> pa.Table:
    """One bad file is left for training to stop at or skip. If all are bad, the paths are wrong."""
    if "duration" not in table.column_names:
        return table
    durations, errors = measure(table)
    if errors and len(errors) == len(table):
        raise AudioError(
            f"{name}: none of its audio can be read. {errors[0]} Relative paths start at "
            "data_root if it is given, and else at the manifest's folder.",
            errors[0].kind,
        )
    warn_of(errors, name)
    return tables.with_column(table, "duration", durations)


def warn_of(errors: list[AudioError], name: str) -> None:
    if errors:
        logger.warning(
            "%s: %d of its audio files can't be read; `motet check` lists them. %s",
            *(name, len(errors), errors[0]),
        )


def seconds_of(source: Any) -> float | None:
    """None for bad audio, which `with_durations` reports."""
    return None if isinstance(seconds := _duration(source), AudioError) else seconds


def _duration(source: Any) -> float | AudioError:
    try:
        return audio_info(source).duration
    except AudioError as error:
        return AudioError(str(error), error.kind)
