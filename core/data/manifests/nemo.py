"""NeMo reads only a row's `duration` of its file, even where the row has no `offset`."""

import numpy as np

from motet.core.data.manifests.headers import sample_headers, search_size
from motet.core.data.manifests.names import plain
from motet.core.data.manifests.units import SLACK_SECONDS, are_whole
from motet.core.data.tables import Column


def is_nemo(names: dict[str, str]) -> bool:
    return plain(names["wav"]) == "audiofilepath" and plain(names.get("duration", "")) == "duration"


def rows_to_cut(files: Column, durations: np.ndarray, has_offset: np.ndarray) -> list[int]:
    """The rows without an offset whose files are longer than rounding can explain."""
    rows = np.flatnonzero((durations > 0) & ~has_offset)
    slack = 0.999 if are_whole(durations) else SLACK_SECONDS

    def among(most: int) -> list[int]:
        heard = sample_headers(files, rows, most)
        return [row for row, info in heard if info.duration - durations[row] > slack]

    found = among(size := search_size(len(rows)))
    return among(len(rows)) if found and size < len(rows) else found
