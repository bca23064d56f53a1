"""What the header readers share: their input, their result, and ID3 tags."""

import os
from typing import BinaryIO, NamedTuple

from motet.core.data.sources import Patch

HEAD_BYTES = 4096
BLOCK_BYTES = 1 << 20
ID3V1_BYTES = 128


class Part(NamedTuple):
    """One recording in a file: its bytes, header included, and how to get its true length."""

    start: int
    stop: int
    # Corrections to the header.
    patches: tuple[Patch, ...] = ()
    # The length in samples, if it was counted.
    frames: int | None = None
    # How many samples at the end can be reached only by decoding up to them.
    unseekable_frames: int = 0
    # The header is in doubt, and only FFmpeg can tell the length.
    needs_count: bool = False
    has_wrong_header: bool = False
    is_cut_short: bool = False


class Content:
    """Reads a stream's bytes by their position."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.head = stream.read(HEAD_BYTES)
        self.size = stream.seek(0, os.SEEK_END)

    def read(self, position: int, count: int) -> bytes:
        stop = min(position + count, self.size)
        if stop <= max(position, len(self.head)):
            return self.head[position:stop]
        self.stream.seek(position)
        return self.stream.read(stop - position)

    def find(self, mark: bytes, start: int) -> int:
        """Where `mark` next stands, or else the size."""
        for position in range(start, self.size, BLOCK_BYTES):
            block = self.read(position, BLOCK_BYTES + len(mark))
            if (found := block.find(mark)) >= 0:
                return position + found
        return self.size


def after_id3(content: Content, position: int) -> int:
    """Skip any ID3v2 tags."""
    while len(tag := content.read(position, 10)) == 10 and tag.startswith(b"ID3") and tag[3] < 5:
        size = tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9]
        footer = 10 if tag[5] & 0x10 else 0
        position = min(position + 10 + size + footer, content.size)
    return position
