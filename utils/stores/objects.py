"""An object in a store as a file, whose blocks come through the cache."""

import io
import json
import os
import secrets
import time
from functools import lru_cache
from typing import Any, BinaryIO

from motet.utils.stores.cache import cached
from motet.utils.stores.requests import Stamp, fetch_range, stamp_of

BLOCK_BYTES = 1 << 22
FRESH_SECONDS = 5
_PINS = "MOTET_PINNED_OBJECTS"  # A variable, so that loaders' workers inherit it.


def pin_objects() -> None:
    """From now on, an object must stay as this process or one that it starts first sees it."""
    os.environ.setdefault(_PINS, secrets.token_hex(8))


def known_stamp(url: str) -> Stamp:
    pins = os.environ.get(_PINS)
    return _pinned_stamp(url, pins) if pins else _recent_stamp(url, time.time() // FRESH_SECONDS)


@lru_cache(maxsize=1 << 14)
def _pinned_stamp(url: str, pins: str) -> Stamp:
    def write(file: BinaryIO) -> None:
        file.write(json.dumps(_recent_stamp(url, time.time())).encode())

    with cached("stamp", (pins, url), write) as file:
        return Stamp(*json.load(file))


@lru_cache(maxsize=1 << 8)
def _recent_stamp(url: str, time: float) -> Stamp:
    if (stamp := stamp_of(url)) is None:
        raise IsADirectoryError(21, "Is a folder or a web page", url)
    return stamp


def blocks_of(start: int, stop: int) -> range:
    return range(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES) if start < stop else 0)


class RemoteFile(io.RawIOBase):
    """One content of an object. If the store gets another, a read that needs the store raises."""

    def __init__(self, url: str, stamp: Stamp | None = None) -> None:
        self.name, self.stamp, self.position = url, stamp or known_stamp(url), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, (0, self.position, self.stamp.size)[whence] + offset)
        return self.position

    def readall(self) -> bytes:
        return self.read(max(0, self.stamp.size - self.position)) or b""

    def readinto(self, buffer: Any) -> int:
        room, first = memoryview(buffer).cast("B"), self.position
        for number in blocks_of(first, min(first + len(room), self.stamp.size)):
            with self.block(number) as block:
                block.seek(self.position - number * BLOCK_BYTES)
                self.position += block.readinto(room[self.position - first :])  # type: ignore[attr-defined]
        return self.position - first

    def fetch(self, start: int, stop: int) -> None:
        """Bring a range into the cache."""
        for number in blocks_of(start, min(stop, self.stamp.size)):
            self.block(number).close()

    def block(self, number: int) -> BinaryIO:
        span = number * BLOCK_BYTES, min((number + 1) * BLOCK_BYTES, self.stamp.size)
        key = self.name, self.stamp, span
        return cached("block", key, lambda file: file.write(fetch_range(*key[:2], *span)))
