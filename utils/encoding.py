"""Turn the bytes of a user's file into text."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

ADVICE = "save it as UTF-8, or name its encoding with --encoding"

_default: str | None = None


@contextmanager
def default_encoding(name: str | None) -> Iterator[str | None]:
    """Within this block, read files that aren't UTF-8 as `name`. This is what --encoding sets.

    With None, the choice stays as it was. Yields the choice in force.
    """
    global _default
    before, _default = _default, name or _default
    try:
        yield _default
    finally:
        _default = before


def decode_text(data: bytes, source: object, encoding: str | None = None) -> str:
    """The text of `data`, without a byte order mark. `source` names it in messages.

    UTF-8 always reads as UTF-8, so that one run can read old files beside new ones. Anything else
    is read in `encoding`, or in the default encoding, or in the one that chardet detects.

    >>> decode_text("да".encode("koi8-r"), "a.txt", "koi8-r")
    'да'
    """
    try:
        text = data.decode()
        # UTF-16 may be valid UTF-8 too, with NULs between the letters.
        if "\0" not in text.rstrip("\0"):
            return text.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        # No one encoding reads a file whose lines above are UTF-8.
        above = data[: error.start].rpartition(b"\n")[0]
        if not (above.isascii() or encoding or _default):
            line = above.count(b"\n") + 2
            raise InputError(
                f"{source}, line {line} is not UTF-8, though other lines are. Retype that line."
            ) from None
    # Imported here because it is slow to load, and most files don't need it.
    import chardet

    named = encoding or _default
    encoding = named or chardet.detect(data, prefer_superset=True, compat_names=False)["encoding"]
    if not encoding:
        raise InputError(f"{source} doesn't look like text. If it is, {ADVICE}.")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(
            f"There is no encoding '{encoding}'. Give one such as cp1252, cp1251 or shift_jis."
        ) from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{source}, line {line} is not {encoding}: {ADVICE}.") from None
    if not (named or encoding.startswith("utf") or text.isascii()):
        words = dict.fromkeys(re.findall(r"\w{0,12}[^\0-\x7f]\w{0,12}", text[:1_000_000]))
        sample = ", ".join(list(words)[:5])
        logger.warning(
            "%s was read as %s (%s). If that is wrong, %s.", source, encoding, sample, ADVICE
        )
    return text
