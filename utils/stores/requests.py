"""Requests to a store through fsspec, which are tried again while the store is away."""

import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from motet.utils.errors import InputError, JobError, MotetError

logger = logging.getLogger(__name__)
T = TypeVar("T")

# The extra that each scheme needs. fsspec knows others, which reach files and programs.
EXTRAS = {"s3": "s3", "gs": "gs", "hf": "hub", "http": "http", "https": "http"}
PATIENCE_SECONDS, LONGEST_PAUSE_SECONDS = 240, 4
# `Path` leaves one slash of the two.
_SCHEME = re.compile(rf"({'|'.join(EXTRAS)}):[/\\]{{1,2}}(?![/\\])")
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Last-Modified", "mtime")


class Stamp(NamedTuple):
    """What tells one content of an object from another."""

    size: int
    version: str


def url_of(name: object) -> str | None:
    """The URL that a name or a path is, if it is one.

    >>> url_of("s3:/bucket/a.tar"), url_of("/data/s3:/a.tar")
    ('s3://bucket/a.tar', None)
    """
    text = os.fspath(name) if isinstance(name, str | os.PathLike) else ""
    return f"{found[1]}://{text[found.end() :]}" if (found := _SCHEME.match(text)) else None


def request(url: str, work: Callable[[Any], T]) -> T:
    """Call `work` with the URL's file system. A missing object raises FileNotFoundError."""
    system, pause, deadline = _file_system(url), 0.25, time.monotonic() + PATIENCE_SECONDS
    has_warned = False
    while True:
        try:
            return work(system)
        except MotetError:
            raise
        except Exception as error:
            cause = _lasting_error(url, error)
        if time.monotonic() > deadline:
            raise JobError(
                f"{url} has not answered for {PATIENCE_SECONDS} s ({cause}). Check the store and "
                "its address, then run the same command again."
            )
        if pause == LONGEST_PAUSE_SECONDS and not has_warned:
            logger.warning("%s doesn't answer (%s). Trying again.", url, cause)
            has_warned = True
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def stamp_of(url: str) -> Stamp | None:
    """As the store has it now. None stands for a folder."""

    def ask(system: Any) -> Stamp | None:
        system.invalidate_cache(system._strip_protocol(url))
        info = system.info(url)
        is_page = info.get("mimetype") == "text/html"
        if info["type"] == "directory" or is_page:
            return None
        if info["size"] is None:
            raise InputError(f"The server doesn't state the size of {url}. Download it first.")
        return _stamp_in(info)

    return request(url, ask)


def objects_under(url: str, pattern: str = "**") -> dict[str, Stamp | None]:
    """The URLs in a folder that match, each with its stamp if the listing gives it."""

    def ask(system: Any) -> dict[str, Any]:
        system.invalidate_cache()
        with suppress(FileNotFoundError):
            return dict(system.glob(f"{url}/{pattern}", detail=True))
        return {}

    found, scheme = request(url, ask).items(), url.partition("://")[0]
    return {
        url_of(name) or f"{scheme}://{name}": None if info["size"] is None else _stamp_in(info)
        for name, info in sorted(found)
        if info["type"] == "file" and not name.endswith("/")
    }


def fetch_range(url: str, stamp: Stamp, start: int, stop: int) -> bytes:
    def ask(system: Any) -> bytes:
        try:
            data: bytes = system.cat_file(url, start=start, end=stop)
        finally:
            # Afterwards, so that no part of a new object is ever taken for the old one's.
            if stamp_of(url) != stamp:
                raise InputError(
                    f"{url} has changed while it was being read. Put it back, or start again."
                )
        if len(data) == stamp.size:  # A plain web server ignores the range.
            return data[start:stop]
        if len(data) != stop - start:
            raise ConnectionError(f"got {len(data)} bytes of {stop - start}")
        return data

    return request(url, ask)


def _stamp_in(info: dict[str, Any]) -> Stamp:
    return Stamp(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))


def _file_system(url: str) -> Any:
    # Imported here because it is slow to load, and most runs read local files.
    import fsspec

    scheme = url.partition("://")[0]
    try:
        return fsspec.filesystem(scheme)
    except ImportError:
        raise InputError(f"{url} needs the extra: pip install 'motet[{EXTRAS[scheme]}]'.") from None


def _lasting_error(url: str, error: Exception) -> str:
    """Raises what no later try would mend, and else describes the error."""
    # For HTTP, fsspec reports every failure as a missing file, and keeps the true one as its cause.
    cause = error.__cause__ if url.startswith("http") and error.__cause__ else error
    status, name = getattr(cause, "status", None), type(cause).__name__
    if isinstance(cause, FileNotFoundError) or status in (404, 410):
        raise FileNotFoundError(2, "No such object", url) from None
    if isinstance(cause, PermissionError) or status in (401, 403) or "Credential" in name:
        raise InputError(
            f"{url} refuses access ({cause!s:.200}). Check this machine's credentials for it."
        ) from None
    if isinstance(cause, ValueError | TypeError) or "ParamValidation" in name or status == 400:
        raise InputError(f"{url} can't be used ({cause!s:.200}). Check the URL.") from None
    return f"{name}: {cause!s:.200}"
