"""The length of an MP3 file that doesn't state it.

libsndfile guesses it from the first frame's bit rate, and never reads past its guess.
"""

import mmap
import re
from pathlib import Path

KILOBITS = {
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_LAYER_3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]([\x10-\xef])")
_STATED_LENGTH = re.compile(rb"Xing|Info")


def count_samples(path: str, sample_rate: int) -> int | None:
    """Add up the frames, unless a header states the length."""
    per_frame = 1152 if sample_rate >= 32000 else 576
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        position, samples = _after_tags(data), 0
        if _STATED_LENGTH.search(data[position : position + 48]):
            return None
        while frame := _LAYER_3_FRAME.match(data[position : position + 3]):
            kilobits, padding = KILOBITS[per_frame][frame[1][0] >> 4], frame[1][0] >> 1 & 1
            position += per_frame * kilobits * 125 // sample_rate + padding
            samples += per_frame * (position <= len(data))
        # What is left over is tags, or else frames that this simple walk has lost track of.
        lost = len(_LAYER_3_FRAME.findall(data[position : position + 16384])) > 8
    return samples if samples and not lost else None


def _after_tags(data: mmap.mmap) -> int:
    position = 0
    while data[position : position + 3] == b"ID3":
        size = data[position + 6 : position + 10]
        position += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(size)))
    return position
