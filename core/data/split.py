"""Split a corpus as it says itself, or so that no speaker is on both sides."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data.manifests.names import SPLIT_COLUMNS, plain, split_named
from motet.core.data.tables import codes_of, is_text, take_rows
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

# Whole speakers may make a part this many times smaller or larger than was asked for.
TOLERANCE = 3.5


def stated_splits(table: pa.Table) -> dict[str, pa.Table]:
    """The rows of "train", "valid" and "test", if a column such as `split` names two or more.

    Rows that name no split are for training.

    >>> parts = stated_splits(pa.table({"Set": ["dev", "train", "train"]}))
    >>> {name: len(part) for name, part in parts.items()}
    {'train': 2, 'valid': 1}
    """
    for name, column in zip(table.column_names, table.columns, strict=True):
        if plain(name) not in SPLIT_COLUMNS or not is_text(column.type):
            continue
        named = [split_named(value or "") for value in pc.unique(column).to_pylist()]
        if len(set(named) - {None}) > 1:
            splits, codes = np.array([split or "train" for split in named]), codes_of(column)
            return {
                split: take_rows(table, np.flatnonzero((splits == split)[codes]))
                for split in ("train", "valid", "test")
                if split in splits
            }
    return {}


@overload
def split_by_speaker(
    table: pa.Table, fractions: Mapping[str, float], seed: int = 0
) -> dict[str, pa.Table]: ...
@overload
def split_by_speaker(
    table: pa.Table, fractions: Sequence[float], seed: int = 0
) -> list[pa.Table]: ...
def split_by_speaker(
    table: pa.Table, fractions: Mapping[str, float] | Sequence[float], seed: int = 0
) -> dict[str, pa.Table] | list[pa.Table]:
    """Split rows into parts of about these fractions, given as a list or by name.

    The result depends on the seed and the speakers' names, and not on the order of the rows. With
    too few speakers to come near the fractions, it warns and splits by utterance.
    """
    shares = np.array(list(fractions.values() if isinstance(fractions, Mapping) else fractions))
    if not (len(shares) and shares.min() >= 0 and math.isclose(shares.sum(), 1, abs_tol=1e-6)):
        raise InputError(f"The fractions of a split must add up to 1, unlike {shares.tolist()}.")
    if len(table) < np.count_nonzero(shares):
        raise InputError(f"Can't split {len(table)} utterances into {len(shares)} parts.")

    parts = _deal_speakers(table, shares, seed)
    if parts is None:
        parts = _deal(table["id"], shares, seed)
    tables = [take_rows(table, np.flatnonzero(parts == part)) for part in range(len(shares))]
    return dict(zip(fractions, tables, strict=True)) if isinstance(fractions, Mapping) else tables


def _deal_speakers(table: pa.Table, shares: np.ndarray, seed: int) -> np.ndarray | None:
    if "speaker" not in table.column_names:
        logger.warning("The data names no speakers, so it is split by utterance.")
        return None
    speakers = table["speaker"].cast(pa.string())
    unnamed = pc.equal(speakers.fill_null(""), "")
    parts = _deal(pc.if_else(unnamed, table["id"].cast(pa.string()), speakers), shares, seed)
    sizes, wanted = np.bincount(parts, minlength=len(shares)), shares * len(table)
    if np.all((sizes >= wanted / TOLERANCE) & (sizes <= np.ceil(wanted * TOLERANCE))):
        return parts
    logger.warning(
        "There are too few speakers to keep them apart, so the data is split by utterance. "
        "Scores will be better than they would be on new voices."
    )
    return None


def _deal(groups: pa.ChunkedArray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Each row's part. Groups, in a seeded order, fill the small parts; the rest is the largest."""
    codes = codes_of(groups)
    sizes = np.bincount(codes)
    keys = b"".join(
        hashlib.blake2b(f"{seed}\0{name}".encode(), digest_size=8).digest()
        for name in pc.unique(groups).to_pylist()
    )
    order = np.argsort(np.frombuffer(keys, "<u8"), kind="stable")
    *smaller, largest = (int(part) for part in np.argsort(shares, kind="stable") if shares[part])
    parts = np.full(len(sizes), largest)
    lacking = {part: float(shares[part] * len(codes)) for part in smaller}
    for group in order:
        if all(rows <= 0.5 for rows in lacking.values()):
            break
        if nearer := [part for part in smaller if sizes[group] < 2 * lacking[part]]:
            parts[group] = neediest = max(nearer, key=lambda part: lacking[part] / shares[part])
            lacking[neediest] -= sizes[group]
    for part in [*smaller, largest]:
        if part not in parts:
            spare = order[parts[order] == np.bincount(parts).argmax()]
            parts[spare[sizes[spare].argmin()]] = part
    return parts[codes]
