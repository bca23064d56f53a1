"""The length of formats that state their audio's size in bytes: WAV, RF64, W64, AIFF, CAF, AU."""

import re
from struct import Struct
from typing import NamedTuple

from motet.core.data.headers.parts import BLOCK_BYTES, ID3V1_BYTES, Content, Part, after_id3

# Programs that write to a pipe can't go back to the header, and leave a huge size there.
UNKNOWN_SIZES = range(0x7F000000, 1 << 32), range(1 << 62, 1 << 64)
# Fewer bytes than this after the stated end are taken for junk, not for audio.
JUNK_BYTES = 1024
TAIL_BYTES = 2048
MOST_CHUNKS = 1000
AU_HEADER_BYTES = 24
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_TAGS = re.compile(rb"LIST|id3 |ID3 |APETAGEX")
_LITTLE_32, _BIG_32, _LITTLE_64, _BIG_64 = map(Struct, ("<I", ">I", "<Q", ">Q"))


class Format(NamedTuple):
    """How a format lays out its chunks, each a name, a size and that many bytes."""

    size: Struct
    first_chunk: int = 12
    audio: bytes = b"data"
    name_bytes: int = 4
    alignment: int = 2
    # What a size counts besides the chunk's own bytes.
    overhead: int = 0


class Chunk(NamedTuple):
    name: bytes
    start: int
    size: int


FORMATS = {
    b"RIFF": Format(_LITTLE_32),
    b"RIFX": Format(_BIG_32),
    b"RF64": Format(_LITTLE_32),
    b"FORM": Format(_BIG_32, audio=b"SSND"),
    b"caff": Format(_BIG_64, first_chunk=8, alignment=1),
    b"riff": Format(_LITTLE_64, first_chunk=40, name_bytes=16, alignment=8, overhead=24),
}


def part_at(content: Content, start: int) -> Part:
    magic = content.read(start, 4)
    form = FORMATS[magic]
    position = start + form.first_chunk
    for _ in range(MOST_CHUNKS):
        if (chunk := _chunk_at(content, position, form)) is None:
            break
        if chunk.name == form.audio:
            if magic == b"RF64" and content.read(start + 12, 4) == b"ds64":
                return _checked(content, start, chunk.start, start + 28, Format(_LITTLE_64), form)
            return _checked(content, start, chunk.start, chunk.start - form.size.size, form, form)
        position = chunk.start + chunk.size + -chunk.size % form.alignment
    return Part(start, content.size)


def au_part_at(content: Content, start: int) -> Part:
    form = Format(_BIG_32)
    audio = start + max(AU_HEADER_BYTES, int.from_bytes(content.read(start + 4, 4), "big"))
    return _checked(content, start, audio, start + 8, form, form)


def _checked(
    content: Content, start: int, audio: int, size_at: int, field: Format, form: Format
) -> Part:
    """The audio begins at `audio`, and its size stands at `size_at`, written as `field` says."""
    raw = content.read(size_at, field.size.size)
    if len(raw) < field.size.size or audio > content.size:
        return Part(start, content.size, is_cut_short=True)
    stated = max(0, field.size.unpack(raw)[0] - field.overhead)
    end = audio + stated
    if abs(end - content.size) <= 1:
        return Part(start, content.size)
    if end > content.size:
        if not any(stated in sizes for sizes in UNKNOWN_SIZES):
            return Part(start, content.size, is_cut_short=True)
    else:
        magic = content.read(start, 4)
        rest = _after_metadata(content, end, form, magic)
        if content.read(rest, 4) == magic:
            return Part(start, rest)
        if _is_padding(content, rest) or _TAGS.match(content.read(end + stated % 2, 8)):
            return Part(start, content.size)

    true_end = _start_of_last_tags(content, audio, form)
    size = true_end - audio + field.overhead
    if end > true_end == content.size and field.size.size == 4:
        # libsndfile stops at the file's end by itself, and reads faster without a patch.
        patches = []
    elif size < 1 << 8 * field.size.size:
        patches = [(size_at, field.size.pack(size))]
    else:
        # Over 4 GiB. These sizes tell libsndfile that a WAV file was never closed.
        patches = [(start + 4, field.size.pack(8)), (size_at, field.size.pack(0))]
    return Part(start, content.size, tuple(patches), has_wrong_header=True)


def _chunk_at(content: Content, position: int, form: Format) -> Chunk | None:
    length = form.name_bytes + form.size.size
    if len(head := content.read(position, length)) < length:
        return None
    (size,) = form.size.unpack_from(head, form.name_bytes)
    return Chunk(head[:4], position + length, max(0, size - form.overhead))


def _after_metadata(content: Content, position: int, form: Format, magic: bytes = b"") -> int:
    """Skip whole chunks and ID3 tags, up to the next file's `magic`."""
    for _ in range(MOST_CHUNKS):
        # Not every program pads its chunks as it should.
        gap = content.read(position, form.alignment - 1)
        position = after_id3(content, position + len(gap) - len(gap.lstrip(b"\0")))
        chunk = _chunk_at(content, position, form)
        if chunk is None or chunk.name == magic:
            break
        if _CHUNK_NAME.match(chunk.name) and chunk.start + chunk.size <= content.size:
            position = chunk.start + chunk.size
        elif chunk.name.startswith(b"TAG"):
            position += ID3V1_BYTES
        else:
            break
    return position


def _is_padding(content: Content, start: int) -> bool:
    """Recorders may reserve much room, so only its two ends are looked at."""
    ends = start, max(start, content.size - BLOCK_BYTES)
    blocks = (content.read(position, BLOCK_BYTES) for position in ends)
    return content.size - start < JUNK_BYTES or not any(b.strip(b"\0\xff") for b in blocks)


def _start_of_last_tags(content: Content, audio: int, form: Format) -> int:
    """Where audio of an unknown size ends: at the tags that close the file, if there are any."""
    tail = max(audio, content.size - TAIL_BYTES)
    for tag in _TAGS.finditer(content.read(tail, TAIL_BYTES)):
        if _after_metadata(content, tail + tag.start(), form) == content.size:
            return tail + tag.start()
    return content.size
