"""Pieces of data on the machine's own disk, which its processes make once and share.

The pieces that were used longest ago are deleted when all together outgrow the limit.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from motet.utils.errors import InputError, JobError
from motet.utils.files import temporary_name
from motet.utils.locks import acquire_lock
from motet.utils.scratch import boot_id, scratch_folder

LIMIT_VARIABLE, USUAL_GIGABYTES = "MOTET_CACHE_GB", 50
LEFT_AFTER_TRIMMING = 0.9


def cached(kind: str, key: object, write: Callable[[BinaryIO], object]) -> BinaryIO:
    """Open a piece, which `write` makes if it is absent. It may use pieces of other kinds."""
    folder = _folder(os.environ.get("MOTET_CACHE"))
    name = hashlib.sha256(f"{boot_id()} {kind} {key}".encode(errors="replace")).hexdigest()[:32]
    path = folder / "pieces" / name
    while True:  # Another process may delete it at any time.
        with suppress(FileNotFoundError):
            os.utime(path)
            return path.open("rb", buffering=0)
        try:
            for part in "pieces", "locks":
                (folder / part).mkdir(parents=True, exist_ok=True)
            with acquire_lock(folder / "locks" / f"{kind}-{name[:3]}"):
                if not path.exists():
                    _make(path, write)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
                raise
            raise JobError(
                f"The cache in {folder} can't be written ({error.strerror}). Set MOTET_CACHE to a "
                f"folder with room, or lower {LIMIT_VARIABLE}."
            ) from None


def cache_limit() -> int:
    """In bytes."""
    given = os.environ.get(LIMIT_VARIABLE) or USUAL_GIGABYTES
    with suppress(ValueError, OverflowError):
        if (limit := int(float(given) * 1e9)) > 0:
            return limit
    raise InputError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 100, not '{given}'.")


@cache
def _folder(chosen: str | None) -> Path:
    """Looked up once for each value of the variable."""
    return scratch_folder("objects")


def _make(path: Path, write: Callable[[BinaryIO], object]) -> None:
    temporary = temporary_name(path)
    try:
        with temporary.open("wb") as file:
            write(file)
        _make_room(path.parents[1], temporary.stat().st_size)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _make_room(folder: Path, size: int) -> None:
    """A running total spares a listing for each piece. Every listing corrects it."""
    counter, total = folder / "bytes", None
    with acquire_lock(folder / "locks" / "bytes"):
        with suppress(OSError, ValueError):
            total = int(counter.read_text()) + size
        # Half of what the disk could give is left to others.
        limit = min(cache_limit(), (shutil.disk_usage(folder).free + (total or 0)) // 2)
        if total is None or total > limit:
            total = _trim(folder / "pieces", int(limit * LEFT_AFTER_TRIMMING))
        counter.write_text(str(total))


def _trim(folder: Path, most: int) -> int:
    pieces = []
    for path in folder.iterdir():
        with suppress(OSError):
            pieces.append(((status := path.stat()).st_mtime, status.st_size, path))
    pieces.sort()
    total = sum(size for _, size, _ in pieces)
    for used, size, path in pieces:
        is_being_written = path.name.startswith(".") and used > pieces[-1][0] - 3600
        if total > most and not is_being_written:
            with suppress(OSError):
                path.unlink()
                total -= size
    return total
