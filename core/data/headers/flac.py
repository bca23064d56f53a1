"""The length of a FLAC file: the header is believed if the last frame agrees with it."""

import re
from struct import Struct

from motet.core.data.headers.parts import ID3V1_BYTES, Content, Part

# The mark, then the first block: smallest and largest block, largest frame, and packed numbers.
_HEADER = Struct(">8xHH3x3sQ")
_NEXT_FILE = b"fLaC\0\0\0\x22"
_FRAME_SYNC = re.compile(b"\xff\xf8")


def part_at(content: Content, start: int) -> Part:
    if _ends_as_stated(content, start, content.size):
        return Part(start, content.size)
    stop = content.find(_NEXT_FILE, start + 1)
    return Part(start, stop, needs_count=not _ends_as_stated(content, start, stop))


def _ends_as_stated(content: Content, start: int, stop: int) -> bool:
    if len(header := content.read(start, _HEADER.size)) < _HEADER.size:
        return False
    smallest, block, largest, packed = _HEADER.unpack(header)
    samples, frame_bytes = packed & (1 << 36) - 1, int.from_bytes(largest, "big")
    if not (samples and frame_bytes and smallest == block > 0):
        return False
    last = (samples - 1) // block
    # Copies of one file, joined, end with the right frame too.
    if stop - _after_metadata(content, start) > (last + 1) * frame_bytes + ID3V1_BYTES:
        return False
    first = max(start, stop - frame_bytes - ID3V1_BYTES)
    tail, number = content.read(first, stop - first), _frame_number(last)
    return any(tail.startswith(number, sync.end() + 2) for sync in _FRAME_SYNC.finditer(tail))


def _after_metadata(content: Content, start: int) -> int:
    position = start + 4
    while block := content.read(position, 4):
        position += 4 + int.from_bytes(block[1:], "big")
        if block[0] & 0x80 or not any(block):
            break
    return position


def _frame_number(number: int) -> bytes:
    """As a frame's header holds it: like UTF-8, but for numbers of up to 36 bits."""
    if number < 0x80:
        return bytes([number])
    more = (number.bit_length() - 2) // 5
    lead = 0xFF80 >> more & 0xFF | number >> 6 * more
    return bytes([lead, *(0x80 | number >> 6 * place & 0x3F for place in reversed(range(more)))])
