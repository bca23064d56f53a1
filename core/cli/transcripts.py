"""Read transcripts by id: `id text` lines, sclite's trn lines, or any manifest."""

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from motet.core.data.manifests.names import plain, role_of
from motet.utils.errors import InputError

FORMATS = ("lines", "trn")
MANIFEST_SUFFIXES = {
    ".csv",
    ".json",
    ".jsonl",
    ".ndjson",
    ".parquet",
    ".scp",
    ".xls",
    ".xlsx",
    ".ods",
}
# Sphinx puts a score after the id, and marks the ends of a sentence.
TRN_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>\s*)?\((?P<id>[^()\s]+)(?: -?\d+)?\)")
# A sheet's header may stand below a title.
HEADER_LINES = 10

Lines = list[tuple[int, str]]


@dataclass(frozen=True)
class Transcripts:
    name: str
    texts: dict[str, str]
    speakers: dict[str, str] = field(default_factory=dict)


def read_transcripts(
    path: Path, columns: Sequence[str], format: str | None = None, ids: Collection[str] = ()
) -> Transcripts:
    """A manifest's text is in the first of `columns` that it has. `ids` may hold spaces."""
    is_piped = str(path) == "-"
    name = "standard input" if is_piped else str(path)
    if not is_piped and not path.exists():
        raise InputError(f"There is no {path}.")
    is_manifest = (
        path.is_dir() or Path(path.name.lower().removesuffix(".gz")).suffix in MANIFEST_SUFFIXES
    )
    lines = [] if is_manifest else _read_lines(path)
    if is_manifest or (not format and _is_manifest(lines, columns)):
        transcripts = _from_manifest(path, columns)
    elif not format and lines and all(line.strip().count("\t") > 1 for _, line in lines):
        raise InputError(
            f"{name} has more than two columns and no header. Add one that names 'id' and 'text', "
            "or pass --format lines if all after the id is text."
        )
    else:
        is_trn = format == "trn" or (not format and (path.suffix == ".trn" or _is_trn(lines)))
        rows = _trn_rows(lines, name) if is_trn else _id_first_rows(lines, ids)
        utt2spk = path.with_name("utt2spk")
        speakers = read_speakers(utt2spk) if path.name == "text" and utt2spk.is_file() else {}
        transcripts = Transcripts(name, _by_id(rows, name), speakers)
    if not transcripts.texts:
        raise InputError(f"There are no transcripts in {name}.")
    return transcripts


def read_speakers(path: Path) -> dict[str, str]:
    return _by_id(_id_first_rows(_read_lines(path), ()), str(path))


def _read_lines(path: Path) -> Lines:
    """The lines that aren't blank, with their numbers."""
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        # Only now, because Arrow takes as long to import as a test set takes to score.
        from motet.core.data.manifests.encoding import read_bytes, to_utf8

        text = to_utf8(read_bytes(path) if path.is_file() else data, path).decode()
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _is_manifest(lines: Lines, columns: Sequence[str]) -> bool:
    def is_header(line: str) -> bool:
        roles = {
            "text" if plain(cell) in map(plain, columns) else role_of(cell)
            for cell in re.split("[,;\t|]", line)
        }
        return "text" in roles and bool(roles & {"id", "wav"})

    is_json = bool(lines) and bool(re.match(r'\s*(\{\s*("|$)|\[\s*(\{|$))', lines[0][1]))
    return is_json or any(is_header(line) for _, line in lines[:HEADER_LINES])


def _from_manifest(path: Path, columns: Sequence[str]) -> Transcripts:
    from motet.core.data import read_manifest

    if not (path.is_file() or path.is_dir()):
        raise InputError("A manifest can't be read from a pipe. Save it, or send `id text` lines.")
    table = read_manifest(path, measure=False)
    names = {plain(name): name for name in reversed(table.column_names)}
    column = next((names[plain(name)] for name in columns if plain(name) in names), None)
    if column is None and len(table):
        raise InputError(f"{path} has no column 'text'. It has: {', '.join(table.column_names)}.")

    def by_id(name: str | None) -> dict[str, str]:
        values = table[name].to_pylist() if name in table.column_names else []
        return dict(zip(table["id"].to_pylist(), map(_as_text, values), strict=False))

    return Transcripts(str(path), by_id(column), by_id("speaker"))


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)


def _is_trn(lines: Lines) -> bool:
    """Most lines end with something in brackets that no other does, unlike "(laughs)"."""
    ends = [line.rstrip() for _, line in lines]
    ids = {match["id"] for end in ends if end[-1] == ")" and (match := TRN_LINE.fullmatch(end))}
    return 2 * len(ids) > len(lines)


def _trn_rows(lines: Lines, name: str) -> list[tuple[int, str, str]]:
    rows = []
    for number, line in lines:
        if match := TRN_LINE.fullmatch(line.strip()):
            rows.append((number, match["id"], match["text"]))
        elif not line.startswith(";;"):
            raise InputError(
                f"{name}, line {number} doesn't end with its id in brackets, as trn lines do. "
                "If ids come first, pass --format lines."
            )
    return rows


def _id_first_rows(lines: Lines, ids: Collection[str]) -> list[tuple[int, str, str]]:
    """An id ends at the first tab if all lines with text have one, else where a known id does."""
    lines = [(number, line.strip()) for number, line in lines if not line.startswith("# ")]
    is_tabbed = all("\t" in line or " " not in line for _, line in lines)
    most_words = max((id.count(" ") + 1 for id in ids), default=1)

    def split(line: str) -> tuple[str, str]:
        if is_tabbed:
            id, _, text = line.partition("\t")
            if id[0] == id[-1] == '"':
                id, text = (cell[1:-1].replace('""', '"') for cell in (id, text))
            return id.strip(), text.strip()
        for size in range(most_words, 1, -1):
            if (id := " ".join(line.split(" ", size)[:size])) in ids:
                return id, line[len(id) :]
        id = line.split(maxsplit=1)[0]
        return id, line[len(id) :].lstrip()

    return [(number, *split(line)) for number, line in lines]


def _by_id(rows: list[tuple[int, str, str]], name: str) -> dict[str, str]:
    first_lines: dict[str, int] = {}
    for number, id, _ in rows:
        if first_lines.setdefault(id, number) != number:
            raise InputError(
                f"{name}, line {number}: the id {id!r:.60} is on line {first_lines[id]} too. "
                "Each line needs an id of its own, then a space and the text."
            )
    return {id: text for _, id, text in rows}
