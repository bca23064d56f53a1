"""From the bytes of a file, packed or not, to UTF-8."""

import codecs
import gzip
import io
import mmap
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from motet.core.data import limits
from motet.utils.encoding import decode_text
from motet.utils.errors import InputError
from motet.utils.stores.urls import Url

Content: TypeAlias = bytes | mmap.mmap

MAPPED_FROM_BYTES = 1 << 24


def map_utf8(path: Path) -> mmap.mmap | None:
    """A large file that needs no unpacking or mending, without the cost of a copy."""
    with suppress(OSError, ValueError):
        if not isinstance(path, Url) and path.stat().st_size >= MAPPED_FROM_BYTES:
            with path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            # One byte is much quicker to search for than three.
            marked = data.find(codecs.BOM_UTF8, data.find(codecs.BOM_UTF8[:1])) >= 0
            if not marked and data.find(b"\0") < 0 and data[-1:] != b"\x1a" and _is_utf8(data):
                return data
    return None


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzip."""
    try:
        with path.open("rb") as file:
            data = file.read()
        if not data.startswith(b"\x1f\x8b"):
            return data
        pieces, size, packed = [], 0, gzip.GzipFile(fileobj=io.BytesIO(data))
        while piece := packed.read(1 << 22):
            pieces.append(piece)
            check_unpacked(size := size + len(piece), len(data), path)
        return b"".join(pieces)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}).") from None
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror}).") from None


def check_unpacked(size: int, packed: int, path: Path) -> None:
    if size > max(limits.UNPACKED_FLOOR_BYTES, limits.UNPACKED_RATIO * packed):
        raise InputError(
            f"{path} unpacks to over {limits.UNPACKED_RATIO} times its size, the limit. "
            "If it is sound, save it uncompressed."
        )


def as_array(data: Content | memoryview) -> pa.Array:
    """All of the data as one Arrow value, without a copy."""
    ends = pa.array([0, len(data)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(data)])


def to_utf8(data: bytes, path: Path) -> bytes:
    """The data as UTF-8, without what editors and `cat` leave around the lines."""
    if b"\0" in data or not (data.isascii() or _is_utf8(data)):
        data = decode_text(data, path).encode()
    data = data.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8)
    if b"\xef" in data:
        # Joined files have a mark at each seam, and then begin as the first did.
        data = data.replace(b"\n" + codecs.BOM_UTF8 + data[:2], b"\n" + data[:2])
    # DOS programs end a file with Ctrl-Z.
    data = data.rstrip(b"\0\x1a")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(0)) + 1
        raise InputError(f"{path} is damaged, or is not a manifest: line {line} holds a NUL byte.")
    return data


def _is_utf8(data: Content) -> bool:
    try:
        as_array(data).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
