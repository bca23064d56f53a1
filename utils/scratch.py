"""Folders on the machine's own disk, for what can be made again."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


def scratch_folder(name: str) -> Path:
    """In the temporary folder unless MOTET_CACHE is set, since mapping and locking work there."""
    if not (root := os.environ.get("MOTET_CACHE")):
        # On Windows each user has a temporary folder, and every file's owner reads as 0.
        user = os.getuid() if hasattr(os, "getuid") else 0
        own = Path(tempfile.gettempdir(), f"motet-{user}")
        own.mkdir(mode=0o700, exist_ok=True)
        if own.lstat().st_uid != user:
            raise PermissionError(f"{own} belongs to another user")
        root = str(own)
    folder = Path(root, name).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@cache
def boot_id() -> str:
    """Syncing files would be slow, so they are named after this, and none outlives a crash."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return str(psutil.boot_time())
