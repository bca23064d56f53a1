"""The recordings to cut, each with what is known of its text and speakers."""

import glob
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from motet.core.data.manifests.annotations.read import UNIT, read_beside
from motet.core.data.manifests.encoding import read_bytes, to_utf8
from motet.core.data.manifests.forms import locate
from motet.core.data.manifests.read import read_as_it_is
from motet.core.data.manifests.standard import refuse_duplicates
from motet.core.data.manifests.transcripts import find_transcripts
from motet.core.data.segment import Segment
from motet.core.data.tables import AUDIO_FILE
from motet.utils.errors import InputError

Row = dict[str, Any]
INHERITED = ("speaker", "label", "split")


class Source(NamedTuple):
    """`turns` are the parts of its text with their speakers. Its utterances get the `columns`."""

    id: str
    audio: Any
    turns: list[tuple[str, str | None]]
    columns: Row

    @property
    def text(self) -> str:
        return "\n".join(text for text, _ in self.turns)

    def without_text(self) -> "Source":
        """If several speak, it is no longer known who speaks when."""
        is_one = len({speaker for _, speaker in self.turns}) < 2
        return self._replace(turns=[], columns=self.columns | ({} if is_one else {"speaker": None}))


def read_sources(source: Path, data_root: Path | None) -> list[Source]:
    """From a recording, or a folder or manifest in any form."""
    if AUDIO_FILE.search(source.name) and not source.is_dir():
        audio = source.absolute()
        texts, _ = find_transcripts(audio.parent, [audio], _beside(audio))
        return list(_of_row({"id": audio.stem, "wav": str(audio), "text": texts.get(audio)}))
    raw = read_as_it_is(locate(source), data_root)
    if "wav" not in raw.table.column_names or not len(raw.table):
        raise InputError(f"{source} lists no audio. A manifest names it in the column 'wav'.")
    refuse_duplicates(raw, raw.table["id"])
    rows = raw.table.to_pylist()
    if raw.unit == UNIT:
        return list(_of_spans(rows))
    if raw.unit == "file" and "text" not in raw.table.column_names:
        # Once there is text, a folder names a speaker.
        rows = [{"speaker": row.get("label"), **row} for row in rows]
    return [each for row in rows for each in _of_row(row, look_beside=raw.unit == "file")]


def _of_row(row: Row, look_beside: bool = True) -> Iterator[Source]:
    text, audio = str(row.get("text") or "").strip(), row["wav"]
    if look_beside and isinstance(audio, str):
        path = Path(audio)
        if text:
            text = _with_lines(text, path.with_suffix(".txt"))
        elif spans := read_beside(path.parent, [path], _beside(path), has_text=False):
            # A folder in which some recordings have transcripts is not cut by the others' spans.
            ids = (row["id"] + id.removeprefix(path.stem) for id in spans["id"].to_pylist())
            rows = zip(ids, spans.to_pylist(), strict=True)
            yield from _of_spans([row | span | {"id": id} for id, span in rows])
            return
    yield Source(row["id"], audio, [(text, row.get("speaker"))] * bool(text), _inherited(row))


def _of_spans(rows: list[Row]) -> Iterator[Source]:
    """Subtitles' times are rough, so a recording's spans count as one text, and are timed anew."""
    by_audio = defaultdict(list)
    for row in rows:
        if row.get("text"):
            segment = Segment.of(row["wav"])
            by_audio[segment.file, segment.channel].append(row)
        else:
            yield Source(row["id"], row["wav"], [], _inherited(row))
    for (file, channel), spans in by_audio.items():
        first = spans[0]
        name = first["id"].rpartition(f"-{round(1000 * first['wav']['offset']):08d}")[0]
        name += "" if channel is None else f"-channel{channel}"
        turns = [(span["text"], span.get("speaker")) for span in spans]
        yield Source(name, {"file": file, "channel": channel}, turns, _inherited(first))


def _with_lines(text: str, file: Path) -> str:
    """A manifest's text is one line, but its file's lines tell where sentences end."""
    lines = to_utf8(read_bytes(file), file).decode() if file.is_file() else ""
    return lines if lines.split() == text.split() else text


def _beside(audio: Path) -> list[Path]:
    files = audio.parent.glob(f"{glob.escape(audio.stem)}.*")
    return sorted(file for file in files if not AUDIO_FILE.search(file.name))


def _inherited(row: Row) -> Row:
    return {name: row[name] for name in INHERITED if row.get(name)}
