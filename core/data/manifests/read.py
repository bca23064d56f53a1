"""Read a manifest of any form into a table with the canonical columns."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import mapped, tables
from motet.core.data.manifests import durations, forms
from motet.core.data.manifests.annotations.options import span_options
from motet.core.data.manifests.paths import Locator
from motet.core.data.manifests.raw import Raw
from motet.core.data.manifests.records import Record, from_records
from motet.core.data.manifests.shards.patterns import is_pattern
from motet.core.data.manifests.standard import (
    SAME_AUDIO,
    refuse_duplicates,
    sharing_audio,
    standardize,
)
from motet.utils.encoding import default_encoding
from motet.utils.files import PathLike
from motet.utils.stores.urls import version_of

logger = logging.getLogger(__name__)

Rows: TypeAlias = pa.Table | Iterable[Record] | Mapping[str, Record]

# Segments whose times weren't understood show early. `motet check` compares all rows.
ROWS_COMPARED = 2000


def read_manifest(
    source: PathLike,
    data_root: PathLike | None = None,
    *,
    replacements: Mapping[str, PathLike] | None = None,
    measure: bool = True,
    encoding: str | None = None,
    spans_from: str | None = None,
    tiers: str | None = None,
    join_seconds: float | None = None,
) -> pa.Table:
    """Read a file, folder, pattern or URL in any of the forms of docs/data.md and shards.md.

    The table has `id`, and those of `wav`, `duration`, `text`, `speaker` and `label` that the
    source gives, beside its own columns. Paths are absolute. Durations that aren't stated are
    measured from the audio, or without `measure` are NaN. `encoding` is that of files which aren't
    UTF-8; it is detected by default. The last three are for subtitles and other annotations: see
    docs/annotations.md.
    """
    path = forms.locate(source)
    locator, several = locator_for(path, data_root, replacements), forms.files_read_together(path)

    def build() -> pa.Table:
        table = _sound_table(raw := forms.read_raw(path, locator, several), locator)
        for row, first in sharing_audio(table[:ROWS_COMPARED])[:1]:
            logger.warning("%s", raw.error(row, f"{raw.unit} {raw.number(first)} {SAME_AUDIO}"))
        return durations.with_durations(table, str(path)) if measure else table

    def is_fresh(table: pa.Table) -> bool:
        """Audio that couldn't be measured last time may have been mended."""
        if not measure or "duration" not in table.column_names:
            return True
        seconds, errors = durations.measure(table)
        if unchanged := np.array_equal(seconds, table["duration"].to_numpy()):
            durations.warn_of(errors, str(path))
        return unchanged

    files = forms.files_behind(path, several) if several or path.is_file() else []
    versions = [(str(file), *version_of(file)) for file in files]
    with (
        default_encoding(encoding) as encoding,
        span_options(spans_from, tiers, join_seconds) as spans,
    ):
        if sum(size for _, size, _ in versions) < mapped.SMALL_BYTES:
            return mapped.share(build())
        readers = sorted(Path(__file__).parent.rglob("*.py"))
        key = [locator, measure, encoding, spans, versions, *map(version_of, readers)]
        return mapped.build_once(repr(key), build, is_fresh)


def read_as_it_is(source: PathLike, data_root: PathLike | None = None) -> Raw:
    """For a report: with its duplicate ids and rows without audio, and with nothing measured."""
    path = forms.locate(source)
    raw = forms.read_raw(path, locator := locator_for(path, data_root))
    return replace(raw, table=standardize(raw, locator))


def table_of(rows: Rows) -> pa.Table:
    """The canonical table for rows that are already in memory."""
    table = _sound_table(raw_of(rows), None)
    if "duration" not in table.column_names:
        return table
    seconds, errors = durations.measure(table)
    if errors and len(errors) == len(table):
        # These are names that a pipeline step makes sense of, not files.
        return table.drop_columns("duration")
    durations.warn_of(errors, "The data")
    return tables.with_column(table, "duration", seconds)


def raw_of(rows: Rows) -> Raw:
    return Raw(rows, None) if isinstance(rows, pa.Table) else from_records(rows)


def locator_for(
    path: Path, data_root: PathLike | None, replacements: Mapping[str, PathLike] | None = None
) -> Locator:
    is_folder = not is_pattern(path) and path.is_dir()
    return Locator.of(path if is_folder else path.parent, data_root, replacements)


def _sound_table(raw: Raw, locator: Locator | None) -> pa.Table:
    table = standardize(raw, locator)
    if "wav" in table.column_names:
        unnamed = pc.equal(tables.files_of(table["wav"]).fill_null(""), "")
        if (row := tables.first_true(unnamed)) is not None:
            raise raw.error(row, "no audio file is named. Fill it in, or remove the row.")
    if not raw.has_distinct_ids:
        refuse_duplicates(raw, table["id"])
    return table
