"""Look at the headers of a few audio files, to settle what a manifest leaves open."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from motet.core.data.audio import AudioInfo, audio_info
from motet.core.data.manifests.durations import map_audio
from motet.core.data.tables import Column
from motet.utils.errors import InputError

# Enough for what holds for a whole column, such as its unit.
FEW = 24
# What may hold for only some rows is looked for in all of a small corpus. In a large one that would
# take minutes.
SMALL_CORPUS, SAMPLE_OF_LARGE = 2000, 100


def sample_headers(sources: Column, rows: np.ndarray, most: int) -> Iterator[tuple[int, AudioInfo]]:
    """Up to `most` of these rows, evenly spaced, each with its header if that can be read."""
    rows = spread(rows, most)
    infos = map_audio(header_of, sources.take(rows), "Reading headers") if rows.size else ()
    return ((int(row), info) for row, info in zip(rows, infos, strict=True) if info)


def search_size(rows: int) -> int:
    return rows if rows <= SMALL_CORPUS else SAMPLE_OF_LARGE


def spread(values: np.ndarray, most: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(most, len(values)), dtype=int)]


def header_of(source: Any) -> AudioInfo | None:
    with suppress(InputError):
        return audio_info(source)
    return None
