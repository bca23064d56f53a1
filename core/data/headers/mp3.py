"""The length of an MP3 file, from its Xing header if the file's size agrees, or else its frames.

Without that header, libsndfile guesses from the first frame's bit rate and never reads past its
guess. Common Voice has none, and FFmpeg takes several times as long to count the frames.
"""

import re
from functools import lru_cache
from struct import Struct
from typing import NamedTuple

from motet.core.data.headers.parts import BLOCK_BYTES, ID3V1_BYTES, Content, Part, after_id3

KILOBITS = {
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
XING_MARKS = b"Xing", b"Info"
HAS_FRAMES, HAS_BYTES = 1, 2
# Enough of a frame to see a Xing mark in it.
PEEK_BYTES = 40
_LAYER_3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef].", re.DOTALL)
# The mark, flags, the number of frames after this one, and the number of bytes with it.
_XING = Struct(">4sIII")


class Frame(NamedTuple):
    size: int
    samples: int
    xing_offset: int
    # The sample rate, and whether it is mono.
    format: tuple[int, bool]


def part_at(content: Content, start: int) -> Part:
    """Any file of no other known format comes here, so it may be no MP3 at all."""
    if start and not _frame(content.read(start, 4)):
        # Padding often follows an ID3 tag.
        start = _next_frames(content, start) or start
    if (first := _frame(content.read(start, 4))) is None:
        return Part(start, content.size)
    xing = start + first.xing_offset
    mark, flags, stated, size = _XING.unpack(content.read(xing, _XING.size).ljust(_XING.size))
    has_xing = mark in XING_MARKS
    states_frames = has_xing and flags & HAS_FRAMES
    states_bytes = states_frames and flags & HAS_BYTES
    if states_bytes and stated and start + size + ID3V1_BYTES >= content.size:
        return Part(start, content.size)

    count, end = _count_frames(content, start + first.size * has_xing, first, not has_xing)
    stop = _next_frames(content, max(end, start + 1)) or content.size
    if not states_frames:
        return Part(start, stop, frames=count * first.samples or None)
    # Encoders differ by one in what they count. Fewer frames at the file's end were cut off.
    if stated and (abs(count - stated) <= 1 or (count < stated and stop == content.size)):
        return Part(start, stop)
    numbers = [count, end - start] if states_bytes else [count]
    patch = b"".join((number % (1 << 32)).to_bytes(4, "big") for number in numbers)
    return Part(start, stop, ((xing + 8, patch),), has_wrong_header=True)


@lru_cache(maxsize=1024)
def _frame(header: bytes) -> Frame | None:
    if not _LAYER_3_FRAME.match(header) or (rate_index := header[2] >> 2 & 3) == 3:
        return None
    version, is_mono = header[1] >> 3 & 3, header[3] >> 6 == 3
    rate = (44100, 48000, 32000)[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    samples, side_info = (1152, (32, 17)) if version == 3 else (576, (17, 9))
    size = samples * KILOBITS[samples][header[2] >> 4] * 125 // rate + (header[2] >> 1 & 1)
    return Frame(size, samples, 4 + side_info[is_mono], (rate, is_mono))


def _count_frames(
    content: Content, position: int, first: Frame, skips_tags: bool
) -> tuple[int, int]:
    """How many whole frames like `first` follow before any Xing header, and where they end."""
    count = 0
    while True:
        block, offset = content.read(position, BLOCK_BYTES + PEEK_BYTES), 0
        left = content.size - position
        while (
            offset < BLOCK_BYTES
            and (frame := _frame(block[offset : offset + 4]))
            and frame.format == first.format
            and offset + frame.size <= left
            and not block.startswith(XING_MARKS, offset + frame.xing_offset)
        ):
            count, offset = count + 1, offset + frame.size
        position += offset
        if offset < BLOCK_BYTES:
            # A recorded broadcast has tags between its frames.
            if not skips_tags or (after := after_id3(content, position)) == position:
                return count, position
            position = after


def _next_frames(content: Content, position: int) -> int | None:
    """Where three frames next stand in a row, which other bytes hardly do by chance."""
    if content.read(position, 3) == b"TAG":
        position += ID3V1_BYTES
    position = after_id3(content, position)
    block = content.read(position, BLOCK_BYTES)
    for candidate in _LAYER_3_FRAME.finditer(block):
        offset, formats = candidate.start(), list[object]()
        while len(formats) < 3 and (frame := _frame(block[offset : offset + 4])):
            formats.append(frame.format)
            offset += frame.size
        if len(formats) == 3 and len(set(formats)) == 1:
            return position + candidate.start()
    return None
