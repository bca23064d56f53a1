"""Writing a command's results without losing a user's file.

| The output is                      | It may replace                          | Use               |
|------------------------------------|-----------------------------------------|-------------------|
| A text file that the user named    | Any text file that is not an input      | `text_output`     |
| Audio, or a file that Motet named  | What Motet wrote and nobody has changed | `WrittenFiles`    |
"""

import filecmp
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TextIO

from motet.utils.errors import InputError
from motet.utils.files import PathLike, atomic_path, files_in, is_stream, sha256_of


class WrittenFiles:
    """The checksums of the files that Motet wrote in a folder.

    The `record` lies in the user's cache by default, so that the folder holds only results.
    """

    def __init__(self, folder: Path, record: Path | None = None) -> None:
        self.folder = folder
        key = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:32]
        self._record = record or cache_folder() / "written" / key

    def __contains__(self, path: Path) -> bool:
        """Whether Motet wrote this file, and nobody has changed it since."""
        checksums = self._checksums.get(self._name(path))
        return bool(checksums and path.is_file() and sha256_of(path) in checksums)

    def lists(self, path: Path) -> bool:
        """Whether Motet ever wrote a file of this name."""
        return self._name(path) in self._checksums

    def add(self, path: Path, content: Path | None = None) -> None:
        """Note a file that Motet has written, or is about to replace by `content`."""
        name, checksum = self._name(path), sha256_of(content or path)
        if checksum not in self._checksums.setdefault(name, set()):
            self._checksums[name].add(checksum)
            # A file that is missing from the record is merely kept the next time.
            with suppress(OSError):
                self._record.parent.mkdir(parents=True, exist_ok=True)
                with self._record.open("a") as record:
                    record.write(f"{checksum} {name}\n")

    @contextmanager
    def writing(self, path: Path, force: bool = False) -> Iterator[Path]:
        """Like `atomic_path`, but without `force` it refuses to change a file of the user's."""
        with atomic_path(path) as temporary:
            yield temporary
            if is_stream(path):
                return
            if path.exists() and not (force or same_content(path, temporary) or path in self):
                raise InputError(
                    f"{path} was left as it is: Motet didn't write it, or it was changed since. "
                    "Choose another --output, or replace it with --force."
                )
            self.add(path, temporary)

    @cached_property
    def _checksums(self) -> dict[str, set[str]]:
        checksums: dict[str, set[str]] = {}
        with suppress(OSError, ValueError):
            for line in self._record.read_text().splitlines():
                checksum, _, name = line.partition(" ")
                checksums.setdefault(name, set()).add(checksum)
        return checksums

    def _name(self, path: Path) -> str:
        return ascii(os.path.relpath(path, self.folder))


def refuse_inputs(
    outputs: Iterable[Path], inputs: Iterable[PathLike], flag: str = "--output"
) -> None:
    """Raise if an output is one of the inputs, under any name or link.

    A folder among `inputs` stands for all its files, except those that Motet wrote as outputs.
    """
    existing = {_identity(output): output for output in outputs if output.is_file()}
    for source in map(Path, inputs if existing else ()):
        if output := existing.get(_identity(source)):
            raise InputError(f"{output} is one of the inputs. Choose another {flag}.")
        for file in files_in(source) if source.is_dir() else ():
            output = existing.get(_identity(file))
            if output and output not in WrittenFiles(output.parent):
                raise InputError(
                    f"{output} is one of the inputs, as part of {source}. Choose another {flag}."
                )


def check_text_output(path: Path, inputs: Iterable[PathLike] = (), flag: str = "--output") -> None:
    """Raise if text must not go to `path`. Call it before long work, to fail early."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and {flag} needs the name of a file.")
    if is_stream(path) or not path.exists():
        return
    refuse_inputs([path], inputs, flag)
    if not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Choose another {flag}.")
    with path.open("rb") as file:
        if b"\0" in file.read(1 << 16):
            raise InputError(
                f"{path} is not a text file, so {flag} won't replace it. "
                f"If it is meant as an input, put the output's name right after {flag}."
            )


@contextmanager
def text_output(
    path: Path, inputs: Iterable[PathLike] = (), flag: str = "--output"
) -> Iterator[TextIO]:
    """Open the text file that `flag` names. If the block fails, the old file stays as it was."""
    check_text_output(path, inputs, flag)
    with (
        WrittenFiles(path.parent).writing(path, force=True) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        yield file


def same_content(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "motet")  # noqa: PTH111
    return Path(os.environ.get("MOTET_CACHE") or default)
