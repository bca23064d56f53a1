"""Where the bytes of audio come from. No other code opens an audio file to read it.

A new kind of storage is a class with the members of `ByteSource`, which `source_of` then chooses.
"""

import io
import os
import stat
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

from motet.core.data.members import Member, container_of, open_shard, version_of_stream
from motet.core.data.segment import AudioError, Segment
from motet.utils.stores.objects import RemoteFile
from motet.utils.stores.requests import url_of

# An offset, and the bytes to show there in place of the stored ones.
Patch = tuple[int, bytes]
# A decoder asks for many small pieces, which memory gives faster.
READ_AT_ONCE_BYTES = 1 << 21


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


class Stored(NamedTuple):
    """A member of a shard, or an object in a store."""

    name: str

    def open(self) -> BinaryIO:
        member, container = Member.parse(self.name), container_of(self.name)
        try:
            stream = member.open_piece() if member else open_shard(self.name)
        except FileNotFoundError:
            raise AudioError(f"{container} doesn't exist.", "missing") from None
        except OSError as error:
            raise AudioError(f"{container} can't be opened ({error.strerror}).") from None
        start = member.offset if member else 0
        stop = start + member.size if member else stream.seek(0, os.SEEK_END)
        if stop - start <= READ_AT_ONCE_BYTES:
            with stream:
                stream.seek(start)
                return io.BytesIO(stream.read(stop - start))
        if isinstance(stream, RemoteFile):
            # Now, since a decoder would take a store's error for damaged audio.
            stream.fetch(start, stop)
        return cast(BinaryIO, ByteRange(stream, start, stop, closes=True))

    def version(self) -> Hashable:
        with suppress(OSError), open_shard(container_of(self.name)) as stream:
            return version_of_stream(stream)
        return None


@dataclass(frozen=True, eq=False)
class InMemory:
    """A file's bytes."""

    name: str
    data: bytes

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)

    def version(self) -> None:
        """Nothing about it is worth remembering, and its bytes must not be."""


def source_of(segment: Segment) -> ByteSource:
    if segment.data is not None:
        return InMemory(segment.file, segment.data)
    is_stored = url_of(segment.file) or Member.parse(segment.file)
    return Stored(segment.file) if is_stored else LocalFile(segment.file)


class ByteRange(io.RawIOBase):
    """A stretch of a stream as a stream of its own. Several may share the one below.

    >>> ByteRange(io.BytesIO(b"a long word"), 2, 6, patches=[(3, b"u")]).read()
    b'lung'
    """

    def __init__(
        self,
        stream: BinaryIO,
        start: int,
        stop: int,
        patches: Iterable[Patch] = (),
        closes: bool = False,
    ) -> None:
        self.stream, self.start, self.stop, self.patches = stream, start, stop, tuple(patches)
        self.position, self.closes = 0, closes
        self.name = ""

    def close(self) -> None:
        if self.closes:
            self.stream.close()
        super().close()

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
