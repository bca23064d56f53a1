"""Check the length in an audio file's header against the file's bytes.

libsndfile stops where the first header says. That loses audio when a recorder died before it
updated the header, when a program wrote to a pipe, and when files were joined end to end.
"""

from motet.core.data.headers import chunks, flac, mp3, ogg, sphere
from motet.core.data.headers.parts import Content, Part, after_id3

# By a file's first four bytes. MP3 has no such mark.
_READERS = {
    **dict.fromkeys(chunks.FORMATS, chunks.part_at),
    b".snd": chunks.au_part_at,
    b"fLaC": flac.part_at,
    b"NIST": sphere.part_at,
    b"OggS": ogg.part_at,
}


def find_parts(content: Content) -> list[Part]:
    """The recordings in a file, in order. Nearly every file holds one."""
    parts: list[Part] = []
    position = 0
    while not parts or position < content.size:
        position = after_id3(content, position)
        parts.append(_READERS.get(content.read(position, 4), mp3.part_at)(content, position))
        position = parts[-1].stop
    return parts
