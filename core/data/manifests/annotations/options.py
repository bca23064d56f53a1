"""How annotations are read: what --spans_from, --tiers and --join_seconds set."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from motet.utils.errors import InputError

NO_SPANS = "none"
HELP = {
    "spans_from": "cut a folder's recordings by these files, such as srt or en.vtt; none doesn't",
    "tiers": "read these TextGrid or ELAN tiers, such as Ann,Bob or 'tx@*'",
    "join_seconds": "join a speaker's consecutive spans up to this length",
}


class SpanOptions(NamedTuple):
    spans_from: str | None = None
    tiers: str | None = None
    join_seconds: float | None = None


_current = SpanOptions()


def current_options() -> SpanOptions:
    return _current


@contextmanager
def span_options(
    spans_from: str | None = None, tiers: str | None = None, join_seconds: float | None = None
) -> Iterator[SpanOptions]:
    """Within this block, read annotations so. An option that is None stays as it was."""
    global _current
    if join_seconds is not None and not join_seconds >= 0:
        raise InputError(f"--join_seconds must be at least 0, not {join_seconds}.")
    before = _current
    _current = SpanOptions(
        spans_from or before.spans_from,
        tiers or before.tiers,
        before.join_seconds if join_seconds is None else join_seconds,
    )
    try:
        yield _current
    finally:
        _current = before


@contextmanager
def spans_by_default(wanted: bool) -> Iterator[None]:
    """If they aren't `wanted`, a folder gives whole recordings unless the user asks for spans."""
    with span_options(None if wanted or _current.spans_from else NO_SPANS):
        yield
