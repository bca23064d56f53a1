"""Describe a corpus, and find what is wrong with it before training does."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.audio import AudioError, audio_info, check_length, header_problem, read_samples
from motet.core.data.manifests.annotations.read import ending_beside
from motet.core.data.manifests.durations import audio_columns, map_audio
from motet.core.data.manifests.raw import Raw, shorten
from motet.core.data.manifests.standard import SAME_AUDIO, duplicates, sharing_audio
from motet.core.data.segment import Segment
from motet.core.data.speaking_rate import impossible_rates

Severity = Literal["error", "warning"]

# -80 dB, a few steps of 16-bit audio.
SILENT_PEAK = 1e-4
# Codecs pad a little, and manifests round.
DURATION_SLACK_SECONDS, DURATION_SLACK = 0.1, 0.02
# Attention's memory grows with the square of the length. Audio without text is cut into pieces.
LONG_SECONDS_WITH_TEXT, LONG_SECONDS = 60, 600
WINDOW_SECONDS = 300
TEXTS_AT_ONCE = 1 << 16
# Control characters, the mark of a lost character, and UTF-8 that was once read as cp1252.
_GARBLED = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ufffd]|Ã[\xa1-\xbc]|â€")
# What a text holds in place of speech, if most texts do. The patterns are Arrow's.
_NOT_SPOKEN = {
    "a file's name": r"(?i)^\S+\.(txt|lab|trn|textgrid|json|wav|flac|mp3)$",
    "times or other numbers before the words": r"^\W*\d+[.:]\d\S*\s",
    "a separator before the words": r"^[-=|,;:>]+\s",
}
# What spreadsheets and data frames write for a value that they lack.
_PLACEHOLDER = re.compile(r"#(N/A|NAME\?|REF!|VALUE!|ERROR!)|NaN|NULL|<NA>|N/A")


@dataclass(frozen=True)
class Problem:
    """`file` is the manifest, `row` the place in it, and `path` the audio."""

    severity: Severity
    kind: str
    message: str
    file: str
    row: int | None = None
    id: str | None = None
    path: str | None = None


class Heard(NamedTuple):
    path: str
    seconds: float
    sample_rate: int
    channels: int
    peak: float | None
    digest: int
    header_problem: str | None


class Inspection:
    """One manifest's figures and problems. Without `decode`, only the audio's headers are read."""

    def __init__(self, raw: Raw, *, decode: bool = True, threads: int | None = None) -> None:
        self.raw, self.table = raw, raw.table
        self.problems: list[Problem] = []
        self.sample_rates: Counter[int] = Counter()
        self.channels: Counter[int] = Counter()
        self.characters: Counter[str] = Counter()
        self.words = 0
        self._wrong_headers: set[str] = set()
        self.digests = np.zeros(len(self.table), np.int64)
        self.durations = np.zeros(len(self.table))
        if "duration" in self.table.column_names:
            self.durations = np.nan_to_num(self.table["duration"].to_numpy())

        if not len(self.table):
            self.problems.append(Problem("warning", "no utterances", "It has no rows.", raw.name))
        elif not audio_columns(self.table):
            message = "It has no column of audio files. Name that column 'file' or 'wav'."
            self.problems.append(Problem("error", "no audio", message, raw.name))
        for row, first in duplicates(self.table["id"]):
            self._note("error", "duplicate id", f"{raw.unit} {raw.number(first)} has it too.", row)
        self._read_texts()
        self._compare_audio()
        self._compare_spellings("speaker")
        self._compare_spellings("label")
        for place, name in enumerate(audio_columns(self.table)):
            listen = partial(_listen, decode=decode)
            for row, heard in enumerate(map_audio(listen, self.table[name], "Checking", threads)):
                self._judge(row, name, heard, is_main=not place)
        self._compare_lengths()
        self.problems.sort(key=lambda problem: problem.row or 0)

    def distinct(self, name: str) -> set[str]:
        if name not in self.table.column_names:
            return set()
        column = self.table[name]
        values = pc.list_flatten(column) if tables.is_list(column.type) else column
        if pa.types.is_nested(values.type):
            return set()
        return set(pc.unique(values.cast(pa.string())).to_pylist()) - {"", None}

    def problem(
        self, severity: Severity, kind: str, message: str, row: int, name: str = "wav"
    ) -> Problem:
        has_audio = name in self.table.column_names
        path = tables.files_of(self.table[name])[row].as_py() if has_audio else None
        id = self.table["id"][row].as_py()
        return Problem(
            severity, kind, message, self.raw.name, self.raw.number(row), id, path or None
        )

    def _note(
        self, severity: Severity, kind: str, message: str, row: int, name: str = "wav"
    ) -> None:
        self.problems.append(self.problem(severity, kind, message, row, name))

    def _read_texts(self) -> None:
        if "text" not in self.table.column_names or not tables.is_text(self.table["text"].type):
            return
        for start in range(0, len(self.table), TEXTS_AT_ONCE):
            texts = self.table["text"].slice(start, TEXTS_AT_ONCE).to_pylist()
            for row, text in enumerate(texts, start):
                self.words += (words := len(text.split()))
                if not words:
                    self._note("warning", "empty text", "The transcript is empty.", row)
                elif _PLACEHOLDER.fullmatch(text):
                    self._note("warning", "empty text", f"The transcript is {text!r}.", row)
                elif odd := _GARBLED.search(text):
                    self._note("warning", "garbled text", f"It holds {odd[0]!a}.", row)
            counts = np.bincount(np.frombuffer("".join(texts).encode("utf-32-le"), "<u4"))
            self.characters.update({chr(c): int(counts[c]) for c in np.flatnonzero(counts)})
        for what, pattern in _NOT_SPOKEN.items():
            found = pc.match_substring_regex(self.table["text"], pattern)
            if 2 * (pc.sum(found).as_py() or 0) > len(found):
                row = pc.index(found, True).as_py()
                text = shorten(self.table["text"][row].as_py())
                self._note("warning", "odd text", f"Most texts hold {what}, as in {text}.", row)

    def _compare_audio(self) -> None:
        """A row whose text is at fault differs from the others for that reason."""
        noted = {problem.row for problem in self.problems}
        for row, first in sharing_audio(self.table):
            if self.raw.number(row) not in noted:
                message = f"{self.raw.unit} {self.raw.number(first)} {SAME_AUDIO}"
                self._note("warning", "same audio", message, row)

    def _compare_lengths(self) -> None:
        """A row that has another problem is likely to be too fast or slow for that reason."""
        if "text" not in self.table.column_names or not tables.is_text(self.table["text"].type):
            return
        noted = {problem.row for problem in self.problems}
        for row, message in impossible_rates(self.table["text"], self.durations):
            if self.raw.number(row) not in noted:
                self._note("warning", "speaking rate", message, row)

    def _compare_spellings(self, name: str) -> None:
        if name not in self.table.column_names or not tables.is_text(self.table[name].type):
            return
        seen: dict[str, str] = {}
        for value in pc.unique(self.table[name]).to_pylist():
            bare = unicodedata.normalize("NFKC", value).casefold().strip(" .")
            bare = re.sub(r"^(\d+)\.0$", r"\1", bare)  # As pandas writes whole numbers.
            if (first := seen.setdefault(bare, value)) != value:
                row = pc.index(self.table[name], value).as_py()
                self._note("warning", f"similar {name}", f"{value!r} differs from {first!r}.", row)

    def _judge(self, row: int, name: str, heard: Heard | AudioError, is_main: bool) -> None:
        if isinstance(heard, AudioError):
            self._note("error", f"{heard.kind} audio", str(heard), row, name)
            return
        self.sample_rates[heard.sample_rate] += 1
        self.channels[heard.channels] += 1
        is_silent = heard.peak is not None and heard.peak < SILENT_PEAK
        stated = self.durations[row]
        is_wrong = abs(stated - heard.seconds) > max(
            DURATION_SLACK_SECONDS, DURATION_SLACK * stated
        )
        if is_silent:
            self._note("warning", "silent audio", f"{heard.path} is silent.", row, name)
        if heard.header_problem and heard.path not in self._wrong_headers:
            self._wrong_headers.add(heard.path)
            self._note("warning", "wrong header", heard.header_problem, row, name)
        if stated and is_wrong:
            message = f"{heard.path} lasts {heard.seconds:.2f} s, not {stated:.2f} s."
            self._note("warning", "wrong duration", message, row, name)
        has_text = "text" in self.table.column_names
        if is_main and heard.seconds > (LONG_SECONDS_WITH_TEXT if has_text else LONG_SECONDS):
            message = (
                f"It lasts {heard.seconds:,.0f} s, and may not fit in memory. "
                f"{_how_to_cut(self.table[name][row].as_py())}, or leave it out with "
                "`motet prepare --max_seconds`."
            )
            self._note("warning", "long utterance", message, row, name)
        if is_main:
            self.durations[row] = heard.seconds
            self.digests[row] = 0 if is_silent else heard.digest


def overlaps(splits: list[Inspection]) -> Iterator[Problem]:
    """What one split shares with another flatters the scores."""
    for first, second in combinations(splits, 2):
        same = (second.digests != 0) & np.isin(second.digests, first.digests)
        same |= pc.is_in(_identities(second.table), _identities(first.table)).to_numpy()
        for row in np.flatnonzero(same):
            message = f"The same utterance is in {first.raw.name}."
            yield second.problem("warning", "shared utterance", message, int(row))
        for speaker in sorted(first.distinct("speaker") & second.distinct("speaker")):
            message = f"The speaker '{speaker}' is also in {first.raw.name}."
            row = pc.index(second.table["speaker"].cast(pa.string()), speaker).as_py()
            yield second.problem("warning", "shared speaker", message, row)


def _identities(table: pa.Table) -> pa.ChunkedArray:
    """Splits may each number their rows from 1, so an id alone says little."""
    names = [name for name in tables.TEXT_COLUMNS if name in table.column_names]
    texts = [table[name] for name in names if tables.is_text(table[name].type)][:2]
    return pc.binary_join_element_wise(*(text.cast(pa.string()) for text in texts), "\n")


def _how_to_cut(source: Any) -> str:
    segment = Segment.of(source)
    if segment.stop or segment.duration:
        return "Divide it into shorter segments"
    if ending := ending_beside(Path(segment.file)):
        return f"Cut it by its annotations: give its folder, with --spans_from {ending}"
    return (
        "Cut it by subtitles or labels in its folder (SRT, WebVTT, TextGrid, ELAN, Audacity) or by "
        "a manifest's columns start_s and end_s"
    )


def _listen(source: Any, decode: bool) -> Heard | AudioError:
    try:
        info = audio_info(source)
        segment = Segment.of(source)
        check_length(segment.file, info.frames * info.channels)
        problem = header_problem(source)
        digest, peak = hashlib.sha256(), None
        if decode:
            # In windows, since many threads may each have met a recording of hours.
            for offset in range(0, max(int(info.duration), 1), WINDOW_SECONDS):
                is_last = offset + WINDOW_SECONDS >= int(info.duration)
                samples, _ = read_samples(
                    source, offset=offset, duration=None if is_last else WINDOW_SECONDS
                )
                peak = max(peak or 0.0, float(np.ptp(samples)) / 2)
                digest.update(np.ascontiguousarray(samples).data)
        else:
            digest.update(repr(segment).encode())
    except AudioError as error:
        # Without the traceback, which holds the samples.
        return AudioError(str(error), error.kind)
    number = int.from_bytes(digest.digest()[:8], "little", signed=True)
    return Heard(
        segment.file, info.duration, info.sample_rate, info.channels, peak, number, problem
    )
