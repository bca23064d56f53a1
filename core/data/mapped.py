"""Large tables live in files that every rank and worker of a machine maps, so there is one copy."""

import hashlib
import json
import logging
import mmap
import os
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from motet.core.data.tables import storage_of
from motet.utils.files import temporary_name
from motet.utils.locks import acquire_lock
from motet.utils.scratch import boot_id, scratch_folder

logger = logging.getLogger(__name__)

SMALL_BYTES = 1 << 20
UNUSED_SECONDS = 7 * 24 * 3600

_files: dict[int, Path] = {}


def file_of(table: pa.Table) -> Path | None:
    """The file that this very table maps, if it is still there."""
    path = _files.get(id(table))
    return path if path and path.exists() else None


def open_table(path: Path) -> pa.Table:
    with path.open("rb") as file:
        if hasattr(mmap, "MAP_POPULATE"):
            # Rows are read in random order, which is slow from a disk, so load them all now.
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            memory = mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)
        else:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    os.utime(path)
    stored = pa.ipc.open_file(pa.py_buffer(memory)).read_all()
    names = json.loads(stored.schema.metadata[b"columns"])
    table = pa.table({name: stored[original] for name, original in names.items()})
    _files[id(table)] = path
    weakref.finalize(table, _files.pop, id(table))
    return table


def share(table: pa.Table) -> pa.Table:
    """The same table, mapped if it is large. Ranks that hold equal tables map one file."""
    if file_of(table) or table.get_total_buffer_size() < SMALL_BYTES:
        return table
    digest = hashlib.sha256(str(table.schema).encode())
    for batch in _distinct_columns(table).to_batches(max_chunksize=1 << 16):
        digest.update(batch.serialize())
    return build_once(digest.hexdigest(), lambda: table)


def build_once(
    key: str, build: Callable[[], pa.Table], is_fresh: Callable[[pa.Table], bool] = lambda _: True
) -> pa.Table:
    """Map the table stored under `key`. The first process to ask builds it, and others wait."""
    try:
        name = hashlib.sha256(f"{boot_id()} {key}".encode()).hexdigest()[:32]
        path = scratch_folder("tables") / f"{name}.arrow"
        held = acquire_lock(path.with_suffix(".lock"))
    except OSError as error:
        return _unshared(build(), error)
    with held:
        with suppress(OSError, ValueError):
            if is_fresh(table := open_table(path)):
                return table
        table = build()
        try:
            _remove_unused(path.parent)
            _write(path, table)
            table = open_table(path)
        except OSError as error:
            return _unshared(table, error)
    pa.default_memory_pool().release_unused()
    return table


def _distinct_columns(table: pa.Table) -> pa.Table:
    originals = _originals(table)
    distinct = table.select(list(dict.fromkeys(originals.values())))
    return distinct.replace_schema_metadata({"columns": json.dumps(originals)})


def _originals(table: pa.Table) -> dict[str, str]:
    seen: dict[Hashable, str] = {}
    return {name: seen.setdefault(storage_of(table[name]), name) for name in table.column_names}


def _write(path: Path, table: pa.Table) -> None:
    stored, temporary = _distinct_columns(table), temporary_name(path)
    try:
        with pa.OSFile(str(temporary), "w") as file, pa.ipc.new_file(file, stored.schema) as writer:
            writer.write_table(stored)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _remove_unused(folder: Path) -> None:
    for path in folder.glob("*.arrow"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                path.unlink()
                path.with_suffix(".lock").unlink()


def _unshared(table: pa.Table, error: OSError) -> pa.Table:
    logger.warning(
        "Each process holds its own copy of the manifest (%s). To share one, set MOTET_CACHE to a "
        "folder with room.",
        error,
    )
    return table
