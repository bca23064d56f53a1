"""Load an n-gram model into KenLM, or say in a line why it can't be."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from motet.utils.errors import InputError

BINARY_MAGIC = b"mmap lm "


@dataclass(frozen=True)
class ModelFile:
    """`name` is the user's file, and `path` its unpacked form."""

    name: Path
    path: Path

    def words(self) -> list[str]:
        with self.path.open("rb") as file:
            if file.read(len(BINARY_MAGIC)) == BINARY_MAGIC:
                raise InputError(f"{self.name} is a binary model: give BeamSearch `words` too.")
            if not any(line.strip() == b"\\1-grams:" for line in file):
                raise InputError(
                    f"{self.name} is not an ARPA model: it has no \\1-grams: section. "
                    "motet.core.decoding.write_arpa makes one from text."
                )
            unigrams = takewhile(lambda line: not line.startswith(b"\\"), file)
            return [word.decode(errors="replace") for row in unigrams for word in row.split()[1:2]]

    def load(self, dictionary: Any) -> Any:
        from flashlight.lib.text.decoder.kenlm import KenLM

        try:
            return KenLM(str(self.path), dictionary)
        except (RuntimeError, UnicodeDecodeError) as error:
            # KenLM opens with the C++ function that threw, and ends with the place in the file.
            reason = re.sub(r"(?s)^.* threw \w+( because `.*?')?\.\s*", "", str(error))
            line = ""
            if place := re.search(r"( in the \d-gram at byte \d+)? Byte: (\d+)", reason):
                line, reason = (
                    f", near line {self._line_at(int(place[2]))}",
                    reason[: place.start()],
                )
            reason = " ".join(reason.split()).partition(". ")[0][:160].rstrip(".")
            raise InputError(f"{self.name}{line}: not a sound ARPA model: {reason}.") from None

    def _line_at(self, offset: int) -> int:
        number = 0
        with self.path.open("rb") as file:
            while offset >= 0 and (line := file.readline()):
                number, offset = number + 1, offset - len(line)
        return number


@contextmanager
def opened(path: Path) -> Iterator[ModelFile]:
    """Most models are published gzipped, which not every build of KenLM reads."""
    if path.suffix != ".gz":
        yield ModelFile(path, path)
        return
    with tempfile.TemporaryDirectory() as folder:
        unpacked = Path(folder) / path.stem
        try:
            with gzip.open(path) as source, unpacked.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} can't be unpacked: {error}.") from None
        yield ModelFile(path, unpacked)
