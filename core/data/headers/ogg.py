"""The links of a chained Ogg file, of which libsndfile reads only the first."""

import re

from motet.core.data.headers.parts import Content, Part

# The mark, the version, the flag of a stream's first page, and the position 0.
FIRST_PAGE = b"OggS\0\2" + bytes(8)
PAGE_HEADER_BYTES, LARGEST_PAGE_BYTES = 27, 65307
# A larger file is searched only if it doesn't end with the stream that it began with.
ALWAYS_SEARCHED_BYTES = 1 << 22
# The stream's position at the end of a page, and its serial number.
_PAGE = re.compile(rb"OggS\0.(.{8})(.{4})", re.DOTALL)


def part_at(content: Content, start: int) -> Part:
    stop = _end_of_link(content, start)
    if b"\1vorbis" in content.read(start, 64):
        return Part(start, stop, unseekable_frames=_last_page(content, start, stop) + 1)
    return Part(start, stop)


def _end_of_link(content: Content, start: int) -> int:
    if content.size - start > ALWAYS_SEARCHED_BYTES:
        tail = content.read(content.size - LARGEST_PAGE_BYTES, LARGEST_PAGE_BYTES)
        if tail.startswith(content.read(start + 14, 4), tail.rfind(b"OggS\0") + 14):
            return content.size
    # Streams that play together, such as video and its sound, all begin before any goes on.
    position = start
    while content.read(position, len(FIRST_PAGE)) == FIRST_PAGE:
        segments = sum(content.read(position + PAGE_HEADER_BYTES - 1, 1))
        position += PAGE_HEADER_BYTES
        position += segments + sum(content.read(position, segments))
    return content.find(FIRST_PAGE, position)


def _last_page(content: Content, start: int, stop: int) -> int:
    """The samples in the last page. A seek into that page of Vorbis lands late in libsndfile."""
    first = max(start, stop - 2 * LARGEST_PAGE_BYTES)
    serial = content.read(start + 14, 4)
    pages = _PAGE.findall(content.read(first, stop - first))
    ends = [int.from_bytes(end, "little", signed=True) for end, owner in pages if owner == serial]
    before, last = sorted({-1, 0, *ends})[-2:]
    return last - before
