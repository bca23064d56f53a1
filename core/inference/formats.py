"""Transcripts as lines of text, JSON, CTM, subtitles and TextGrid."""

import html
import json
import textwrap
from collections.abc import Iterator, Sequence

from motet.core.inference.transcript import Transcript, Word
from motet.core.metrics.alignment import display_width

LINE_COLUMNS = 42
CUE_SECONDS = 6.0
PAUSE_SECONDS = 0.8
LINGER_SECONDS = 0.4
# Most words are close to 1, and fewer digits would lose their order.
CONFIDENCE_DIGITS = 5


def as_text(name: str, transcript: str) -> str:
    return f"{_one_field(name)} {transcript}".rstrip() + "\n"


def as_json(name: str, transcript: Transcript) -> str:
    words = [
        {"word": word.text, "start": word.start, "end": word.end, "confidence": _confidence(word)}
        for word in transcript.words
    ]
    return json.dumps({"id": name, "text": transcript, "words": words}, ensure_ascii=False)


def as_ctm(name: str, transcript: Transcript) -> str:
    return "".join(
        f"{_one_field(name)} 1 {word.start:.3f} {word.end - word.start:.3f} {word.text}"
        + ("\n" if word.confidence is None else f" {word.confidence:.{CONFIDENCE_DIGITS}f}\n")
        for word in transcript.words
    )


def as_srt(transcript: Transcript) -> str:
    # SubRip has no escapes. A zero-width space keeps a word from being read as a tag or a time.
    inert = str.maketrans({"<": "<\u200b", "{": "{\u200b"})
    return "".join(
        f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n"
        + cue.text.translate(inert).replace("-->", "--\u200b>")
        + "\n\n"
        for number, cue in enumerate(_cues(transcript), start=1)
    )


def as_vtt(transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{html.escape(cue.text, False)}\n\n"
        for cue in _cues(transcript)
    )


def as_textgrid(transcript: Transcript, duration: float) -> str:
    """Praat's long text form, with a tier of words. One without a length joins its neighbour."""
    spans: list[Word] = []
    waiting, now = "", 0.0
    for word in _with_spaces(transcript):
        if word.start < word.end:
            spans += [Word("", now, word.start)] * (now < word.start)
            spans.append(word._replace(text=waiting + word.text))
            waiting, now = "", word.end
        elif spans:
            spans[-1] = spans[-1]._replace(text=spans[-1].text + word.text)
        else:
            waiting += word.text
    spans += [Word("", now, duration)] * (now < duration)
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += ["xmin = 0", f"xmax = {duration}", "tiers? <exists>", "size = 1", "item []:"]
    tier = ['class = "IntervalTier"', 'name = "words"', "xmin = 0", f"xmax = {duration}"]
    tier.append(f"intervals: size = {len(spans)}")
    for number, (text, start, end) in enumerate(spans, start=1):
        quoted = text.strip().replace('"', '""')
        tier += [f"intervals [{number}]:", f"    xmin = {start}", f"    xmax = {end}"]
        tier.append(f'    text = "{quoted}"')
    return "\n".join([*lines, "    item [1]:", *(" " * 8 + line for line in tier), ""])


def _cues(transcript: Transcript) -> Iterator[Word]:
    """At most two lines, broken at pauses. Each stays a moment after its last word."""
    words, first = list(_with_spaces(transcript)), 0
    for index, word in enumerate(words):
        following = words[index + 1] if index + 1 < len(words) else None
        if following and (
            following.start - word.end < PAUSE_SECONDS
            and following.end - words[first].start <= CUE_SECONDS
            and len(_lines(words[first : index + 2])) <= 2
        ):
            continue
        end = word.end + LINGER_SECONDS
        end = max(word.end, min(end, following.start)) if following else end
        start = words[first].start
        yield Word(
            "\n".join(_lines(words[first : index + 1])), start, min(end, start + CUE_SECONDS)
        )
        first = index + 1


def _with_spaces(transcript: Transcript) -> Iterator[Word]:
    """Each word with the space before it, which some scripts don't have."""
    place = 0
    for word in transcript.words:
        space = " " * transcript.startswith(" ", place)
        place += len(space + word.text)
        yield word._replace(text=space + word.text)


def _lines(words: Sequence[Word]) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and display_width(lines[-1] + word.text) <= LINE_COLUMNS:
            lines[-1] += word.text
        elif display_width(text := word.text.lstrip()) <= LINE_COLUMNS:
            lines.append(text)
        else:
            lines += textwrap.wrap(text, LINE_COLUMNS, break_on_hyphens=False)
    return lines


def _confidence(word: Word) -> float | None:
    return None if word.confidence is None else round(word.confidence, CONFIDENCE_DIGITS)


def _clock(seconds: float, mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{milliseconds:03}"


def _one_field(name: str) -> str:
    return "_".join(name.split())
