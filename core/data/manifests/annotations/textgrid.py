"""Praat's TextGrid, in its long and its short text form.

Both are the same series of numbers and quoted texts, and Praat skips the words between them. It is
read here as Praat does, because praatio takes a file that is cut short for a whole one.
"""

import re
from pathlib import Path

from motet.core.data.manifests.annotations.spans import Annotation, Span, Tier, line_error, one_line
from motet.core.data.manifests.raw import shorten
from motet.utils.errors import InputError

_TOKEN = re.compile(r'(?P<text>"(?:[^"]|"")*"(?!\S))|(?P<number>[-+.\d]\S*)|!.*|\[.*?\]|[^\s=]+')
ADVICE = "Open the file in Praat, and save it as a text file."


class _Values:
    """The file's numbers and texts, in order."""

    def __init__(self, text: str, path: Path) -> None:
        self._text, self._path = text, path
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup)

    def text(self) -> str:
        return self._next("text")[0][1:-1].replace('""', '"')

    def number(self) -> float:
        token = self._next("number")
        try:
            return float(token[0])
        except ValueError:
            raise self._error(token, "is not a number") from None

    def count(self) -> range:
        token = self._next("number")
        if not token[0].isdecimal():
            raise self._error(token, "is not a count")
        return range(int(token[0]))

    def finish(self) -> None:
        if token := next(self._tokens, None):
            raise self._error(token, "follows the last tier")

    def _next(self, kind: str) -> re.Match[str]:
        if not (token := next(self._tokens, None)):
            raise InputError(f"{self._path} is cut short. {ADVICE}")
        if token.lastgroup != kind:
            raise self._error(token, f"stands where a {kind} should")
        return token

    def _error(self, token: re.Match[str], problem: str) -> InputError:
        line = self._text.count("\n", 0, token.start()) + 1
        return line_error(self._path, line, f"{shorten(token[0])} {problem}. {ADVICE}")


def read_textgrid(text: str, path: Path) -> Annotation:
    values = _Values(text, path)
    _type, _class, _start, _end = values.text(), values.text(), values.number(), values.number()
    tiers = [_tier(values) for _ in values.count()]
    values.finish()
    return Annotation(tiers)


def _tier(values: _Values) -> Tier:
    """A tier of points has no spans."""
    kind, name, _start, _end = values.text(), values.text(), values.number(), values.number()
    spans = []
    for _ in values.count():
        start = values.number()
        end = values.number() if kind == "IntervalTier" else None
        if (text := one_line(values.text().split("\n"))) and end is not None:
            spans.append(Span(start, end, text))
    return Tier(name, spans)
