"""What every format is read into, and the joining of short spans."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import regex

from motet.core.text.scripts import UNSPACED
from motet.utils.errors import InputError

# A longer gap may hold speech that nobody wrote down.
JOINED_GAP_SECONDS = 1.0
_BREAK_WITHOUT_SPACE = regex.compile(rf"(?<={UNSPACED}\p{{P}}*)\n(?=\p{{P}}*{UNSPACED})")


class Span(NamedTuple):
    """Times are in seconds. `text` is None in a format that has none."""

    start: float
    end: float
    text: str | None
    speaker: str = ""
    tier: str = ""
    recording: str = ""
    channel: str = ""


class Tier(NamedTuple):
    name: str
    spans: list[Span]
    participant: str = ""
    is_dependent: bool = False


class Annotation(NamedTuple):
    """A file's content. A format without tiers has one, without a name.

    `media` has each recording that the file links to, and the second in it where its times begin.
    """

    tiers: list[Tier]
    media: Mapping[str, float] = {}

    @classmethod
    def of(cls, spans: list[Span]) -> "Annotation":
        return cls([Tier("", spans)])


def line_error(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")


def one_line(lines: Iterable[str]) -> str:
    """Join lines with a space, except within a script that has none.

    >>> one_line(["so  it", "goes"]), one_line(["你好，", "世界"])
    ('so it goes', '你好，世界')
    """
    text = "\n".join(filter(None, (" ".join(line.split()) for line in lines)))
    return _BREAK_WITHOUT_SPACE.sub("", text).replace("\n", " ")


def joined(spans: list[Span], seconds: float) -> list[Span]:
    """Join neighbours of one speaker while they last at most `seconds`. They are sorted by time."""
    result: list[Span] = []
    for span in spans:
        if result and _continues(last := result[-1], span, seconds):
            text = span.text and one_line([last.text or "", span.text])
            result[-1] = last._replace(end=max(last.end, span.end), text=text)
        else:
            result.append(span)
    return result


def _continues(last: Span, span: Span, seconds: float) -> bool:
    return (
        (last.speaker, last.tier, last.channel) == (span.speaker, span.tier, span.channel)
        and "" not in (last.text, span.text)
        and round(span.start - last.end, 6) <= JOINED_GAP_SECONDS
        and round(max(last.end, span.end) - last.start, 6) <= seconds
    )
