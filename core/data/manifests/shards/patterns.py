"""Names that stand for several files: wildcards, brace ranges and NeMo's spelling of those."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from motet.utils.errors import InputError
from motet.utils.stores.urls import Url, location

MOST_NAMES = 1_000_000
THREADS = 32
_BRACES = re.compile(r"(?:\{|_OP_)(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*?))(?:\}|_CL_)")


def is_pattern(path: Path) -> bool:
    """A local file that has such a name is still that file."""
    looks_so = "*" in str(path) or bool(_BRACES.search(str(path)))
    return looks_so and (isinstance(path, Url) or not path.exists())


def files_matching(pattern: Path) -> list[Path]:
    """In the order of the braces, and then by name. All that braces name must exist."""
    names = expand_braces(str(pattern))
    listed: dict[str, Path] = {}
    if isinstance(pattern, Url) and len(names) > THREADS and not is_pattern(pattern.parent):
        # One listing spares a request for each name, where it is allowed.
        with suppress(InputError):
            listed = {str(file): file for file in pattern.parent.glob("*")}
    with ThreadPoolExecutor(THREADS if isinstance(pattern, Url) else 1) as pool:
        found = list(pool.map(lambda n: [listed[n]] if n in listed else _matches(n), names))
    for name in (name for name, files in zip(names, found, strict=True) if not files):
        if "*" in name:
            hint = " Check the bucket, and the store's endpoint." * isinstance(pattern, Url)
            raise InputError(f"No file matches {name}.{hint}")
        raise InputError(f"{name} doesn't exist, although {pattern} names it.")
    return list(dict.fromkeys(file for files in found for file in files))


def expand_braces(text: str) -> list[str]:
    """The names that braces stand for, as in a shell.

    >>> expand_braces("{a,b}-{08..10}.tar")[1:4]
    ['a-09.tar', 'a-10.tar', 'b-08.tar']
    """
    if not (found := _BRACES.search(text)):
        return [text]
    first, last, listed = found.groups()
    tails = expand_braces(text[found.end() :])
    if listed:
        words = listed.split(",")
    elif not 0 < (int(last) + 1 - int(first)) * len(tails) <= MOST_NAMES:
        raise InputError(f"{found[0]} must count upward, to at most {MOST_NAMES:,} names.")
    else:
        words = [str(number).zfill(len(first)) for number in range(int(first), int(last) + 1)]
    return [text[: found.start()] + word + tail for word in words for tail in tails]


def _matches(name: str) -> list[Path]:
    if "*" not in name:
        return [path] if (path := location(name)).exists() else []
    parts = location(name).parts
    fixed = next(place for place, part in enumerate(parts) if "*" in part)
    found = location(Path(*parts[:fixed])).glob("/".join(parts[fixed:]))
    return sorted(path for path in found if not path.name.startswith(".") and path.is_file())
