"""The length of a NIST SPHERE file. libsndfile reads it to its end, whatever the header says."""

import re

from motet.core.data.headers.parts import Content, Part

MAGIC = b"NIST_1A\n"
_HEADER_SIZE = re.compile(MAGIC + rb" *(\d+)\n")
_NUMBER = re.compile(rb"(\w+) -(?:i|s\d) (\d+)")


def part_at(content: Content, start: int) -> Part:
    header = content.read(start, 1024)
    numbers = {name: int(number) for name, number in _NUMBER.findall(header)}
    size = _HEADER_SIZE.match(header)
    if not size or b"sample_count" not in numbers or b"embedded-" in header:
        return Part(start, content.size)
    audio = start + int(size[1])
    one_channel = numbers[b"sample_count"] * numbers.get(b"sample_n_bytes", 1)
    end = audio + one_channel * numbers.get(b"channel_count", 1)
    if end > start and content.read(end, len(MAGIC)) == MAGIC:
        return Part(start, end)
    # Some corpora count the samples of all channels together.
    is_cut_short = audio + one_channel > content.size
    is_longer = content.size - end >= 1024
    return Part(start, content.size, has_wrong_header=is_longer, is_cut_short=is_cut_short)
