"""Files that are whole or absent, whenever their writer is killed."""

import hashlib
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]
ReplacementCheck = Callable[[Path, Path], bool]
CHUNK_BYTES = 1 << 23
READER_SECONDS = 5
_checks: ContextVar[tuple[ReplacementCheck, ...]] = ContextVar("replacement checks", default=())


def temporary_name(path: Path) -> Path:
    """A hidden sibling of `path` that no other writer uses, on any node."""
    # `secrets`, because `random` is seeded alike on every rank.
    return path.with_name(f".tmp-{secrets.token_hex(6)}-{path.name}")


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    on_windows = sys.platform == "win32"
    if on_windows and (path.is_dir() or not os.access(path, os.W_OK)):
        return  # It flushes only what is open for writing.
    descriptor = os.open(path, os.O_RDWR if on_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file name, whose content goes to `path` if the block succeeds.

    A link stays a link, a file keeps its permissions, and a pipe or a device gets the bytes.
    """
    given = Path(path)
    if is_stream(given):
        with tempfile.TemporaryDirectory() as folder:
            yield (temporary := Path(folder, given.name))
            with temporary.open("rb") as source, given.open("ab") as stream:
                shutil.copyfileobj(source, stream)
        return
    target = Path(os.path.realpath(given)) if given.is_symlink() else given
    target.parent.mkdir(parents=True, exist_ok=True)
    # Writers choose a format by the suffix, which a link's target may lack.
    temporary = temporary_name(target.with_name(given.name))
    try:
        yield temporary
        sync(temporary)
        copy_permissions(target, temporary)
        if all(check(target, temporary) for check in _checks.get()):
            _replace(temporary, target)
    except OSError as error:
        if error.filename in (temporary, str(temporary)):
            raise OSError(error.errno, error.strerror, str(given)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while another program has either file open, as a virus scanner may."""
    deadline = time.monotonic() + READER_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.05)
    source.replace(target)


@contextmanager
def checking_replacements(check: ReplacementCheck) -> Iterator[None]:
    """In the block, `atomic_path` writes a file only if `check(file, new_file)` is true."""
    token = _checks.set((*_checks.get(), check))
    try:
        yield
    finally:
        _checks.reset(token)


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, such as /dev/stdout."""
    is_descriptor = path.parent in map(Path, ("/dev", "/dev/fd", "/proc/self/fd"))
    return path.exists() and not path.is_dir() and (is_descriptor or not path.is_file())


def copy_permissions(source: Path, target: Path) -> None:
    # There may be no source yet, and some disks have neither modes nor groups.
    with suppress(OSError):
        shutil.copymode(source, target)
        if (group := source.stat().st_gid) != target.stat().st_gid:
            shutil.chown(target, group=group)


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def sha256_of(path: PathLike) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def files_in(folder: Path) -> Iterator[Path]:
    """Every file under a folder, following links. A folder that is reached twice counts once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
        else:
            seen.add(real)
            yield from (Path(parent, name) for name in names)
