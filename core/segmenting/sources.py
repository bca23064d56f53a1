"""The recordings to cut, each with what is known of its text and speakers."""

import glob
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from motet.core.data.manifests.annotations.options import NO_SPANS, current_options, span_options
from motet.core.data.manifests.annotations.read import UNIT, read_annotated
from motet.core.data.manifests.annotations.recordings import Recordings
from motet.core.data.manifests.encoding import read_bytes, to_utf8
from motet.core.data.manifests.folders import files_in
from motet.core.data.manifests.forms import locate
from motet.core.data.manifests.read import read_as_it_is
from motet.core.data.manifests.standard import refuse_duplicates
from motet.core.data.manifests.transcripts import find_transcripts, transcript_files
from motet.core.data.segment import Segment
from motet.core.data.tables import AUDIO_FILE
from motet.utils.errors import InputError

Row = dict[str, Any]
# These hold for any part of a recording. Another column, such as a translation, may not.
INHERITED = ("speaker", "label", "split", "language", "text_source")


class Source(NamedTuple):
    """`turns` are the parts of its text with their speakers. Its utterances get the `columns`.

    `fault` says why its annotation couldn't be read.
    """

    id: str
    audio: Any
    turns: list[tuple[str, str | None]]
    columns: Row
    fault: InputError | None = None

    @property
    def text(self) -> str:
        return "\n".join(text for text, _ in self.turns)

    def without_text(self) -> "Source":
        """If several speak, it is no longer known who speaks when."""
        is_one = len({speaker for _, speaker in self.turns}) < 2
        unknown = dict.fromkeys(["text_source"] if is_one else ["text_source", "speaker"])
        return self._replace(turns=[], columns=self.columns | unknown, fault=None)


def read_sources(source: Path, data_root: Path | None) -> list[Source]:
    """From a recording, or a folder or manifest in any form."""
    if AUDIO_FILE.search(source.name) and not source.is_dir():
        audio = source.absolute()
        others = _not_audio(sorted(audio.parent.glob(f"{glob.escape(audio.stem)}*")))
        texts, _ = find_transcripts(audio.parent, [audio], others)
        row = {"id": audio.stem, "wav": str(audio), "text": texts.get(audio)}
        return list(_of_folder(audio.parent, [row], others))
    with span_options(NO_SPANS):
        raw = read_as_it_is(locate(source), data_root)
    if "wav" not in raw.table.column_names or not len(raw.table):
        raise InputError(f"{source} lists no audio. A manifest names it in the column 'wav'.")
    refuse_duplicates(raw, raw.table["id"])
    rows = raw.table.to_pylist()
    if raw.unit == UNIT:
        spans = _by_file(rows).items()
        return [each for file, own in spans for each in _of_spans({"id": file.stem}, own)]
    if raw.unit != "file":
        return [_of_row(row, row.get("text")) for row in rows]
    if "text" not in raw.table.column_names:
        # Once there is text, a folder names a speaker.
        rows = [{"speaker": row.get("label"), **row} for row in rows]
    root = locate(source)
    return list(_of_folder(root, rows, _not_audio(files_in(root))))


def _of_folder(root: Path, rows: list[Row], others: list[Path]) -> Iterator[Source]:
    """Each recording has its transcript, or else its annotation. --spans_from turns that round."""
    # A subfolder's own manifest may list parts of files.
    yield from (_of_row(row, row.get("text")) for row in rows if not isinstance(row["wav"], str))
    whole = {Path(row["wav"]): row for row in rows if isinstance(row["wav"], str)}
    audio = Recordings(whole).all
    wanted = [path for path in audio if current_options().spans_from or not whole[path].get("text")]
    listed, faults = read_annotated(root, wanted, others)
    spans, files = _by_file(listed), transcript_files(root, audio, others)
    for path in audio:
        row = whole[path]
        if path in spans:
            yield from _of_spans(row, spans[path])
        else:
            text = _with_lines(str(row.get("text") or ""), files.get(path))
            yield _of_row(row, text)._replace(fault=faults.get(path))


def _of_row(row: Row, text: object) -> Source:
    turns = [(str(text), row.get("speaker"))] if str(text or "").strip() else []
    return Source(row["id"], row["wav"], turns, _inherited(row))


def _of_spans(recording: Row, spans: list[Row]) -> Iterator[Source]:
    """Subtitles' times are rough, so a channel's spans count as one text, and are timed anew."""
    by_channel = defaultdict(list)
    for span in spans:
        row = recording | {name: value for name, value in span.items() if value}
        if span.get("text"):
            by_channel[Segment.of(row["wav"]).channel].append(row)
        else:
            yield _of_row(row, None)
    for channel, rows in by_channel.items():
        name = recording["id"] + ("" if channel is None else f"-channel{channel}")
        audio = {"file": rows[0]["wav"]["file"], "channel": channel}
        turns = [(row["text"], row.get("speaker")) for row in rows]
        yield Source(name, audio, turns, _inherited(rows[0]))


def _by_file(spans: list[Row]) -> dict[Path, list[Row]]:
    by_file = defaultdict(list)
    for span in spans:
        by_file[Path(span["wav"]["file"])].append(span)
    return by_file


def _with_lines(text: str, file: Path | None) -> str:
    """A manifest's text is one line, but its file's lines tell where sentences end."""
    lines = to_utf8(read_bytes(file), file).decode() if file else ""
    return lines if lines.split() == text.split() else text


def _not_audio(files: list[Path]) -> list[Path]:
    return [file for file in files if not AUDIO_FILE.search(file.name)]


def _inherited(row: Row) -> Row:
    return {name: row[name] for name in INHERITED if row.get(name)}
