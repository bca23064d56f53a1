"""The formats with a span on each line: Audacity's labels, and NIST's STM and RTTM."""

import re
from collections.abc import Iterator
from pathlib import Path

from motet.core.data.manifests.annotations.spans import Annotation, Span, line_error, one_line
from motet.core.data.manifests.raw import shorten

_TIME = r"-?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LABEL = re.compile(rf'"?(?P<start>{_TIME})"?\s+"?(?P<end>{_TIME})"?(?:\s+(?P<text>.*))?')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_STM = re.compile(
    rf"(?P<recording>\S+)\s+(?P<channel>\S+)\s+(?P<speaker>\S+)\s+(?P<start>{_TIME})\s+"
    rf"(?P<end>{_TIME})(?:\s+(?P<label><[^\s<>]*>)(?!\S))?(?:\s+(?P<text>.*))?"
)
_RTTM = re.compile(
    rf"SPEAKER\s+(?P<recording>\S+)\s+(?P<channel>\S+)\s+(?P<start>{_TIME})\s+"
    rf"(?P<length>{_TIME})\s+\S+\s+\S+\s+(?P<speaker>\S+)(?:\s+\S+){{0,2}}"
)
_OTHER_RTTM_TYPES = (
    "SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P"
)
_NOT_TRANSCRIBED = re.compile(r"(?i)ignore_time_segment_in_scoring")


def read_audacity(text: str, path: Path) -> Annotation:
    """A line that begins with a backslash has the frequencies of the label above it."""
    spans = [
        Span(_seconds(line["start"]), _seconds(line["end"]), _unquoted(line["text"] or ""))
        for line in _lines(text, path, _LABEL, r'"?\\|#', "start end text")
    ]
    return Annotation.of(spans)


def read_stm(text: str, path: Path) -> Annotation:
    lines = list(_lines(text, path, _STM, ";;|#", "recording channel speaker start end text"))
    all_have_labels = all(line["label"] for line in lines)
    spans = []
    for line in lines:
        # The field is optional, so <unk> in its place may be the first word.
        first = "" if all_have_labels or "," in (line["label"] or "") else line["label"]
        words = one_line([f"{first or ''} {line['text'] or ''}"])
        words = "" if _NOT_TRANSCRIBED.search(words) else words
        spans.append(_nist_span(line, _seconds(line["end"]), words))
    return Annotation.of(spans)


def read_rttm(text: str, path: Path) -> Annotation:
    form = "SPEAKER recording channel start duration <NA> <NA> speaker <NA> <NA>"
    spans = [
        _nist_span(line, _seconds(line["start"]) + _seconds(line["length"]), None)
        for line in _lines(text, path, _RTTM, rf";;|#|({_OTHER_RTTM_TYPES})\s", form)
    ]
    return Annotation.of(spans)


def _nist_span(line: re.Match[str], end: float, text: str | None) -> Span:
    speaker = "" if line["speaker"] == "<NA>" else line["speaker"]
    start = _seconds(line["start"])
    return Span(start, end, text, speaker, recording=line["recording"], channel=line["channel"])


def _lines(
    text: str, path: Path, pattern: re.Pattern[str], skipped: str, form: str
) -> Iterator[re.Match[str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or re.match(skipped, line):
            continue
        if not (match := pattern.fullmatch(line)):
            raise line_error(path, number, f"{shorten(line)} should be written as: {form}")
        yield match


def _unquoted(label: str) -> str:
    """A spreadsheet program encloses a cell in quotes, and doubles those within it."""
    quoted = _QUOTED.fullmatch(label)
    return one_line([quoted[1].replace('""', '"') if quoted else label])


def _seconds(text: str) -> float:
    """Audacity writes a decimal comma in some languages."""
    return float(text.replace(",", "."))
