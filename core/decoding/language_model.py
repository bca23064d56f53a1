"""Load an n-gram model into KenLM, or say in a line why it can't be."""

import codecs
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO

from motet.utils.encoding import decode_text
from motet.utils.errors import InputError

BINARY_MAGIC = b"mmap lm "
_STANDARD_START = re.compile(rb"\n*\\data\\\n(ngram \d=\d+\n){2,}\n+\\1-grams:\n\S+\t")
_COUNT = re.compile(rb"\s*ngram\s+(\d+)\s*=\s*(\d+)\s*")
_SECTION = re.compile(rb"\s*\\(\d)-grams:\s*")


@dataclass(frozen=True)
class ModelFile:
    """`name` is the user's file, and `path` its form for KenLM."""

    name: Path
    path: Path

    def words(self) -> list[str]:
        if _is_binary(self.path):
            raise InputError(f"{self.name} is a binary model: give BeamSearch `words` too.")
        return list(self._vocabulary)

    @cached_property
    def _vocabulary(self) -> dict[str, bytes]:
        """Each word, and its bytes in the file."""
        with self.path.open("rb") as file:
            # Empty lines stand for the others, so that a message gives the right line.
            words = [b"" for _ in takewhile(lambda line: line.strip() != b"\\1-grams:", file)]
            unigrams = takewhile(lambda line: not line.startswith(b"\\"), file)
            words += [b"", *(b"".join(row.split()[1:2]) for row in unigrams)]
        texts = decode_text(b"\n".join(words), self.name).split("\n")
        return {text: word for text, word in zip(texts, words, strict=False) if word}

    def load(self, words: list[str]) -> Any:
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary

        # KenLM compares bytes, so it gets each word in the file's own encoding.
        stored = {} if all(map(str.isascii, words)) or _is_binary(self.path) else self._vocabulary
        dictionary = Dictionary([stored.get(word, word) for word in words])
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
def opened(name: Path) -> Iterator[ModelFile]:
    """The model in a form that KenLM reads. That is a temporary copy if the file itself isn't."""
    with tempfile.TemporaryDirectory() as folder:
        path = _unpack(name, Path(folder) / "unpacked") if name.suffix == ".gz" else name
        if not _is_binary(path):
            path = _standardize(name, path, Path(folder) / "standard")
        yield ModelFile(name, path)


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(BINARY_MAGIC)) == BINARY_MAGIC


def _unpack(path: Path, unpacked: Path) -> Path:
    """Most models are published gzipped, which not every build of KenLM reads."""
    try:
        with gzip.open(path) as source, unpacked.open("wb") as target:
            shutil.copyfileobj(source, target)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} can't be unpacked: {error}.") from None
    return unpacked


def _standardize(name: Path, path: Path, copy: Path) -> Path:
    """KenLM wants nothing before the counts, tabs between fields, and a section of bigrams."""
    with path.open("rb") as file:
        if _STANDARD_START.match(file.read(4096)):
            return path
        file.seek(0)
        preface, first_count = _skip_preface(name, file)
        with copy.open("wb") as target:
            target.write(b"\n" * preface + b"\\data\\\n")
            target.writelines(_standard_lines(chain([first_count], file)))
    return copy


def _skip_preface(name: Path, file: BinaryIO) -> tuple[int, bytes]:
    """How many lines to leave blank, and the first count. A preface may show the layout too."""
    previous = b""
    for number, line in enumerate(file):
        if previous == b"\\data\\" and _COUNT.fullmatch(line):
            return number - 1, line
        previous = line.removeprefix(codecs.BOM_UTF8).strip() or previous
    raise InputError(
        f"{name} is not an ARPA model: it has no \\data\\ line with counts under it. "
        "motet.core.decoding.write_arpa makes one from text."
    )


def _standard_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    order = orders = 0
    for line in lines:
        fields = line.split()
        if fields == [b"\\end\\"]:
            yield b"\\2-grams:\n" * (order == 1 == orders) + b"\\end\\\n"
            return
        if section := _SECTION.fullmatch(line):
            order = int(section[1])
        elif not order and (count := _COUNT.fullmatch(line)):
            orders += 1
            yield b"ngram %s=%s\n" % count.groups()
            continue
        if not order:
            continue
        if section and order == 1:
            yield b"ngram 2=0\n" * (orders == 1) + b"\n"
        fields[1 : order + 1] = [b" ".join(fields[1 : order + 1])]
        yield b"\t".join(fields).rstrip() + b"\n"
