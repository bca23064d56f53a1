"""A URL that code written for `Path` can read from."""

import io
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from motet.utils.errors import InputError
from motet.utils.files import PathLike
from motet.utils.stores.requests import Stamp, objects_under, stamp_of, url_of

# Before Python 3.12, only the system's own kind of path can be subclassed.
_Path = Path if TYPE_CHECKING else type(Path())


class Url(_Path):  # type: ignore[misc,valid-type]
    """An object or a folder in a store. It keeps what the store first said about it."""

    _stamp: Stamp | None

    def __str__(self) -> str:
        text = super().__str__().replace("\\", "/")
        return url_of(text) or text

    @property
    def stamp(self) -> Stamp | None:
        """None for a folder."""
        if not hasattr(self, "_stamp"):
            self._stamp = stamp_of(str(self))
        return self._stamp

    def exists(self, **_: Any) -> bool:
        with suppress(FileNotFoundError):
            return self.stamp is None or True
        return False

    def is_file(self, **_: Any) -> bool:
        # A store that lets nobody list it denies that an absent object is absent.
        with suppress(FileNotFoundError, InputError):
            return self.stamp is not None
        return False

    def is_dir(self, **_: Any) -> bool:
        return self.exists() and self.stamp is None

    def absolute(self) -> "Url":
        return self

    def resolve(self, strict: bool = False) -> "Url":
        return self

    def glob(self, pattern: str, **_: Any) -> Iterator["Url"]:
        for name, stamp in objects_under(str(self), pattern).items():
            found = Url(name)
            if stamp:
                found._stamp = stamp
            yield found

    def open(self, mode: str = "r", *args: Any, **options: Any) -> Any:
        # Imported here because the cache's locks are slow to load.
        from motet.utils.stores.objects import RemoteFile

        if mode != "rb":
            raise InputError(f"{self} is in a store, but a local file is needed here.")
        return io.BufferedReader(RemoteFile(str(self), self.stamp), 1 << 16)


def location(name: PathLike) -> Path:
    """The path or the URL that a name stands for.

    >>> str(location("s3://bucket/corpus").parent / "a.csv")
    's3://bucket/a.csv'
    """
    if isinstance(name, Url):
        return name
    return Url(url) if (url := url_of(name)) else Path(name)


def version_of(path: Path) -> tuple[int, Hashable]:
    """A file's size, and a value that changes with its content."""
    if isinstance(path, Url):
        return path.stamp or (0, "")
    status = path.stat()
    return status.st_size, (status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def plain_name(path: Path) -> str:
    """The file's name, without the query that signs a URL."""
    return re.sub(r"\?.*", "", str(path)).rpartition("/")[2] if isinstance(path, Url) else path.name
