"""Where the bytes of audio come from. No other code opens an audio file to read it.

A new kind of storage is a class with the members of `ByteSource`, which `source_of` then chooses.
"""

import io
import os
import stat
from collections.abc import Hashable, Iterable
from typing import Any, BinaryIO, NamedTuple, Protocol

from motet.core.data.segment import AudioError, Segment

# An offset, and the bytes to show there in place of the stored ones.
Patch = tuple[int, bytes]


class ByteSource(Protocol):
    """The bytes of one audio file, wherever they are stored."""

    @property
    def name(self) -> str:
        """What messages call it. Its suffix tells the format of a file that has no header."""

    def open(self) -> BinaryIO:
        """A seekable stream of just these bytes. Raises `AudioError` if there are none."""

    def version(self) -> Hashable:
        """A plain value that changes when the bytes do."""

    def __hash__(self) -> int:
        """Equal sources share what is known about their headers."""


class LocalFile(NamedTuple):
    """A whole file on a disk."""

    name: str

    def open(self) -> BinaryIO:
        try:
            # Opening a named pipe would wait for a writer.
            if stat.S_ISREG(os.stat(self.name).st_mode):  # noqa: PTH116
                return io.FileIO(self.name)
        except FileNotFoundError:
            raise AudioError(f"{self.name} doesn't exist.", "missing") from None
        except (OSError, ValueError) as error:
            raise AudioError(f"{self.name} can't be opened ({error}).") from None
        raise AudioError(f"{self.name} is not a file.")

    def version(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self.name)  # noqa: PTH116
        except (OSError, ValueError):
            return None
        return status.st_size, status.st_mtime_ns


def source_of(segment: Segment) -> ByteSource:
    return LocalFile(segment.file)


class ByteRange(io.RawIOBase):
    """A stretch of a stream as a stream of its own. Several may share the one below.

    >>> ByteRange(io.BytesIO(b"a long word"), 2, 6, patches=[(3, b"u")]).read()
    b'lung'
    """

    def __init__(
        self, stream: BinaryIO, start: int, stop: int, patches: Iterable[Patch] = ()
    ) -> None:
        self.stream, self.start, self.stop, self.patches = stream, start, stop, tuple(patches)
        self.position = 0
        self.name = ""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (0, self.position, self.stop - self.start)[whence]
        self.position = max(0, origin + offset)
        return self.position

    def readinto(self, buffer: Any) -> int:
        first = min(self.start + self.position, self.stop)
        self.stream.seek(first)
        data = bytearray(self.stream.read(min(len(buffer), self.stop - first)))
        for offset, patch in self.patches:
            for place, byte in enumerate(patch, offset - first):
                if 0 <= place < len(data):
                    data[place] = byte
        buffer[: len(data)] = bytes(data)
        self.position += len(data)
        return len(data)
