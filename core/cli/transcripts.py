"""Read transcripts by id: `id text` lines, sclite's trn lines, or any manifest."""

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from motet.core.cli.id_lines import Lines, Rows, id_first_rows, with_ids_of
from motet.core.data.manifests.names import plain, role_of
from motet.utils.encoding import decode_text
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
# A manifest's text is in the first of these columns that it has.
REFERENCE_COLUMNS, HYPOTHESIS_COLUMNS = ("reference", "text"), ("hypothesis", "pred_text", "text")
GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Transcripts:
    """Texts and speakers by id, with the files that they were read from."""

    name: str
    files: list[Path]
    texts: dict[str, str] = field(default_factory=dict)
    speakers: dict[str, str] = field(default_factory=dict)


def read_pair(
    reference: Path, hypothesis: Path, format: str | None = None
) -> tuple[Transcripts, Transcripts]:
    """Both files, with the hypotheses' ids spelled as the references have them.

    Where an id ends in an `id text` line may depend on the ids that the other file has.
    """
    said, said_lines = _open(reference, REFERENCE_COLUMNS, format)
    heard, heard_lines = _open(hypothesis, HYPOTHESIS_COLUMNS, format)
    if said_lines:
        # `motet transcribe` writes an id's spaces as underscores.
        likely = [line.split()[0] for _, line in heard_lines]
        rows = id_first_rows(said_lines, said.name, heard.texts, likely, any_columns=bool(format))
        said = replace(said, texts=_by_id(rows, said.name))
    if heard_lines:
        known, likely = ((), list(said.texts)) if said_lines else (said.texts, [])
        rows = id_first_rows(heard_lines, heard.name, known, likely, any_columns=bool(format))
        heard = replace(heard, texts=_by_id(rows, heard.name))
    for each in said, heard:
        if not each.texts:
            raise InputError(f"There are no transcripts in {each.name}.")
    utt2spk = reference.with_name("utt2spk") if reference.name == "text" else None
    if utt2spk and utt2spk.is_file() and not said.speakers:
        speakers = read_speakers(utt2spk, said.texts)
        said = replace(said, speakers=speakers, files=[*said.files, utt2spk])
    return said, replace(heard, texts=with_ids_of(said.texts, heard.texts))


def read_speakers(path: Path, ids: Collection[str]) -> dict[str, str]:
    rows = id_first_rows(_read_lines(path), str(path), ids, any_columns=True)
    return with_ids_of(ids, _by_id(rows, str(path)))


def _open(path: Path, columns: Sequence[str], format: str | None) -> tuple[Transcripts, Lines]:
    """A manifest or a trn file is read whole. `id text` lines are given back, still to be split."""
    is_piped = str(path) == "-"
    if not is_piped and not path.exists():
        raise InputError(f"There is no {path}.")
    is_manifest = (
        path.is_dir() or Path(path.name.lower().removesuffix(".gz")).suffix in MANIFEST_SUFFIXES
    )
    lines = [] if is_manifest else _read_lines(path)
    if is_manifest or (not format and _is_manifest(lines, columns)):
        return _from_manifest(path, columns), []
    name, file = ("standard input", Path("/dev/stdin")) if is_piped else (str(path), path)
    if format == "trn" or (not format and (path.suffix == ".trn" or _is_trn(lines))):
        return Transcripts(name, [file], _by_id(_trn_rows(lines, name), name)), []
    return Transcripts(name, [file]), lines


def _read_lines(path: Path) -> Lines:
    """The lines that aren't blank, with their numbers."""
    is_piped = str(path) == "-"
    data = sys.stdin.buffer.read() if is_piped else path.read_bytes()
    if data.startswith(GZIP) and path.is_file():
        # Only now, because Arrow takes as long to import as a test set takes to score.
        from motet.core.data.manifests.encoding import read_bytes

        data = read_bytes(path)
    text = decode_text(data, "standard input" if is_piped else path).rstrip("\0\x1a")
    if "\0" in text:
        raise InputError(f"{path} is damaged, or is not text: it holds a NUL byte.")
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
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
    from motet.core.data.manifests.forms import files_behind, locate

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

    files = [path, *files_behind(locate(path))]
    return Transcripts(str(path), files, by_id(column), by_id("speaker"))


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)


def _is_trn(lines: Lines) -> bool:
    """Most lines end with something in brackets that no other does, unlike "(laughs)"."""
    ends = [line.rstrip() for _, line in lines]
    ids = {match["id"] for end in ends if end[-1] == ")" and (match := TRN_LINE.fullmatch(end))}
    return 2 * len(ids) > len(lines)


def _trn_rows(lines: Lines, name: str) -> Rows:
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


def _by_id(rows: Rows, name: str) -> dict[str, str]:
    first_lines: dict[str, int] = {}
    for number, id, _ in rows:
        if first_lines.setdefault(id, number) != number:
            raise InputError(
                f"{name}, line {number}: the id {id!r:.60} is on line {first_lines[id]} too. "
                "Each line needs an id of its own, then a space and the text."
            )
    return {id: text for _, id, text in rows}
