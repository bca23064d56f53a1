"""Audio inside a shard. A manifest names it as a byte range:

    corpus/0007.tar#5c1f02aa:1536+48044/anna-12.flac
    SHARD          #TAG     :OFFSET+SIZE/NAME

The tag is a checksum of the shard's size and ends, so a name stays true when the shard is copied.
Where audio is stored compressed, `:PIECE` follows the tag, and the range lies in that piece once it
is unpacked into the cache: `gz` for a whole tar, or `COLUMN.ROW_GROUP` for Parquet.
"""

import gzip
import io
import os
import re
import zlib
from collections.abc import Hashable
from functools import lru_cache, partial
from typing import Any, BinaryIO, NamedTuple, cast

from motet.utils.errors import InputError
from motet.utils.files import CHUNK_BYTES
from motet.utils.stores.cache import LIMIT_VARIABLE, cache_limit, cached
from motet.utils.stores.objects import RemoteFile
from motet.utils.stores.requests import url_of

GZIP = "gz"
TAGGED_BYTES = 1 << 14
_MEMBER = re.compile(r"(.+?)#([0-9a-f]{8})(?::(gz|\d+\.\d+))?:(\d+)\+(\d+)/(.*)", re.DOTALL)


class Member(NamedTuple):
    shard: str
    tag: str
    piece: str | None
    offset: int
    size: int
    name: str

    @classmethod
    def parse(cls, text: str) -> "Member | None":
        """The member that a `wav` value names, if it names one.

        >>> Member.parse("a.tar#5c1f02aa:1536+48044/b.flac").size
        48044
        """
        if "#" not in text or not (found := _MEMBER.fullmatch(text)):
            return None
        return cls(found[1], found[2], found[3], int(found[4]), int(found[5]), found[6])

    def __str__(self) -> str:
        piece = f":{self.piece}" if self.piece else ""
        return f"{self.shard}#{self.tag}{piece}:{self.offset}+{self.size}/{self.name}"

    def open_piece(self) -> BinaryIO:
        """The stream in which the offset counts."""
        stream = open_shard(self.shard)
        try:
            if _known_tag(self.shard, version := version_of_stream(stream)) != self.tag:
                raise InputError(
                    f"{self.shard} has changed since it was indexed. Put it back, or read the "
                    "shards again instead of a manifest that was made from them."
                )
            if not self.piece:
                return stream
            unpack = partial(_unpack, stream, self.shard, self.piece)
            with stream:
                return cached("unpacked", (self.shard, version, self.piece), unpack)
        except BaseException:
            stream.close()
            raise


def container_of(name: str) -> str:
    """The file or object that holds what a `wav` value names."""
    return member.shard if (member := Member.parse(name)) else name


def open_shard(name: str) -> BinaryIO:
    return cast(BinaryIO, RemoteFile(url) if (url := url_of(name)) else io.FileIO(name))


def version_of_stream(stream: Any) -> Hashable:
    if isinstance(stream, RemoteFile):
        return stream.stamp
    status = os.fstat(stream.fileno())
    return status.st_size, status.st_mtime_ns


def tag_of(shard: str) -> str:
    with open_shard(shard) as stream:
        head, size = stream.read(TAGGED_BYTES), stream.seek(0, os.SEEK_END)
        stream.seek(max(0, size - TAGGED_BYTES))
        return f"{zlib.crc32(b'%d %b %b' % (size, head, stream.read(TAGGED_BYTES))):08x}"


def cells_of(column: Any) -> Any:
    """A Parquet column of encoded files, as one Arrow array of bytes."""
    # Imported here because reading audio seldom needs Arrow.
    import pyarrow as pa

    cells = column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
    if pa.types.is_struct(cells.type):
        cells = cells.flatten()[cells.type.get_field_index("bytes")]
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        rows = (cell.values.to_numpy().tobytes() if cell.is_valid else None for cell in cells)
        return pa.array(rows, pa.large_binary())
    return cells.cast(pa.large_binary())


@lru_cache(maxsize=1 << 14)
def _known_tag(shard: str, version: Hashable) -> str:
    return tag_of(shard)


def _unpack(stream: BinaryIO, shard: str, piece: str, target: BinaryIO) -> None:
    stream.seek(0)
    if piece == GZIP:
        _gunzip(stream, shard, target)
        return
    from pyarrow import parquet

    column, group = map(int, piece.split("."))
    file = parquet.ParquetFile(stream)
    rows = file.read_row_group(group, [file.schema_arrow.names[column]], use_threads=False)
    target.writelines(cell.as_buffer() for cell in cells_of(rows[0]) if cell.is_valid)


def _gunzip(stream: BinaryIO, shard: str, target: BinaryIO) -> None:
    try:
        with gzip.GzipFile(fileobj=stream) as unpacked:
            while data := unpacked.read(CHUNK_BYTES):
                if target.tell() + target.write(data) > cache_limit() / 2:
                    raise InputError(
                        f"{shard} unpacks to over half of the cache. Unpack it yourself, or raise "
                        f"{LIMIT_VARIABLE}."
                    )
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{shard} is a damaged gzip file ({error}).") from None
