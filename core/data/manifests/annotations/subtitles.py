"""SubRip and WebVTT."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import webvtt
from webvtt.errors import MalformedCaptionError

from motet.core.data.manifests.annotations.spans import Annotation, Span, line_error, one_line
from motet.core.data.manifests.raw import shorten

# YouTube begins a cue with a line of one space. Elsewhere such a line ends a block.
_BLOCK = re.compile(r"(?m)^(?:.*-->.*\n +$\n?(?=.*\S)(?!(?:.*\n)?.*-->)|.*\S.*\n?)+")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
# Only known tags, since a transcript may hold <unk> or <laugh>.
_MARKUP = re.compile(
    r"(?i)<rt\b.*?(</rt>|(?=</ruby>))|</?([ibuscv]|em|strong|font|span|lang|ruby)([\s.][^<>]*)?>"
    r"|<[\d:]+\.\d+>|\{\\[^{}]*\}|\{/?[ibu]\}|(?<=[<{-])\u200b"
)
_LINE_BREAK = re.compile(r"(?i:<br\s*/?>)|\\N|\n")
_ENTITY = re.compile(r"&#?\w+;")
_DIRECTION_MARKS = dict.fromkeys([0x200E, 0x200F, *range(0x202A, 0x202F)])
_TURN_MARK = re.compile(r"^(>>+|[-–—](?![\d-]))\s*")
_NAME = re.compile(r"\[?([^\W\d][\w .,'’()/-]{0,39})\]?:\s+(.+)")


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    speaker: str


def read_subtitles(text: str, path: Path) -> Annotation:
    cues = _without_repeats([cue for cue in _cues(text, path) if cue.lines])
    spans = [Span(cue.start, cue.end, one_line(cue.lines), cue.speaker) for cue in cues]
    return Annotation.of(_with_named_speakers(spans))


def _cues(text: str, path: Path) -> Iterator[Cue]:
    """Block by block, because the parser passes over one that is no cue, and its words with it."""
    for block in _BLOCK.finditer(text):
        if _NO_CUE.match(block[0]) and "-->" not in block[0]:
            continue
        if not (caption := _caption_in(block[0])):
            raise line_error(
                path,
                text.count("\n", 0, block.start()) + 1,
                f"{shorten(block[0].strip())} is not one cue. A cue has times such as "
                "00:00:01,500 --> 00:00:04,000, then its text, then an empty line.",
            )
        voices = {html.unescape(name).strip() for name in _VOICE.findall(caption.raw_text)}
        yield Cue(
            caption.start_time.in_milliseconds() / 1000,
            caption.end_time.in_milliseconds() / 1000,
            list(filter(None, map(_plain, _LINE_BREAK.split(caption.raw_text)))),
            "+".join(sorted(voices)),
        )


def _caption_in(block: str) -> webvtt.Caption | None:
    """A SubRip cue is a WebVTT cue with commas in its times, and other settings after them."""
    block = re.sub(r"(?m)^(.*--> *\S+).*", lambda line: line[1].replace(",", "."), block)
    with suppress(MalformedCaptionError):
        captions = webvtt.from_string(f"WEBVTT\n\n{block}", strict=True).captions
        return captions[0] if captions else None
    return None


def _plain(line: str) -> str:
    line = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _MARKUP.sub("", line))
    return _TURN_MARK.sub("", line.replace("\\h", " ").translate(_DIRECTION_MARKS).strip())


def _without_repeats(cues: list[Cue]) -> list[Cue]:
    """In roll-up captions, such as YouTube's, a cue first repeats the end of the one before."""
    repeated = [
        max(n for n in range(len(cue.lines) + 1) if not n or last.lines[-n:] == cue.lines[:n])
        for last, cue in pairwise(cues)
    ]
    goes_on = sum(0 < count < len(cue.lines) for count, cue in zip(repeated, cues[1:], strict=True))
    if 4 * goes_on <= len(repeated):
        return cues
    rest = (cue._replace(lines=cue.lines[n:]) for n, cue in zip([0, *repeated], cues, strict=True))
    return [cue for cue in rest if cue.lines]


def _with_named_speakers(spans: list[Span]) -> list[Span]:
    """Zoom and WhisperX begin every cue with its speaker and a colon."""
    named = [match for span in spans if (match := _NAME.fullmatch(span.text or ""))]
    if len(named) < max(2, 0.9 * len(spans)) or any(span.speaker for span in spans):
        return spans
    parts = {match[0]: match for match in named}
    return [
        span._replace(speaker=match[1], text=match[2])
        if (match := parts.get(span.text or ""))
        else span
        for span in spans
    ]
