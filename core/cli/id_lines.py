"""Find the id in an `id text` line, and match ids that two files spell differently."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping

from motet.utils.errors import InputError

Lines = list[tuple[int, str]]  # Each line with its number.
Rows = list[tuple[int, str, str]]  # Each line's number, id and text.


def id_first_rows(
    lines: Lines,
    name: str,
    known: Collection[str],
    likely: Collection[str] = (),
    any_columns: bool = False,
) -> Rows:
    """An id ends at a separator that all lines share, or else at a space.

    It may hold spaces if the other file has it: for certain, in `known`, or perhaps, in `likely`.
    With `any_columns`, further separators are text.
    """
    lines = [(number, line.strip()) for number, line in lines if not line.startswith("# ")]
    # A sheet's empty rows hold only separators.
    lines = [(number, line) for number, line in lines if line.strip("|;,")]
    texts = [line for _, line in lines]
    if separator := _separator(texts, known):
        # Punctuation has a space after it.
        between = {"\t": "\t", "|": r"\|", ":": "(?!)"}.get(separator, rf"{separator}\S")
        rests = (line.partition(separator)[2] for line in texts)
        if not any_columns and all(re.search(between, rest) for rest in rests):
            raise InputError(
                f"{name} has more than two columns and no header. Add one that names 'id' and "
                "'text', or pass --format lines if all after the id is text."
            )
        return [(number, *_cells(line, separator)) for number, line in lines]

    ids = {*known, *likely}
    most_words = max((id.count(" ") + 1 for id in ids), default=1)
    keys = set(map(_key, ids))
    most_parts = max((key.count("_") + 1 for key in keys), default=1)

    def id_of(line: str) -> str:
        for size in range(most_words, 1, -1):
            if (id := " ".join(line.split(" ", size)[:size])) in ids:
                return id
        first = line.split(maxsplit=1)[0]
        if first in ids:
            return first
        starts = [line[: word.end()] for word in re.finditer(r"\S+", line)][:most_parts]
        return next((start for start in reversed(starts) if _key(start) in keys), first)

    return [(number, id := id_of(line), line[len(id) :].lstrip()) for number, line in lines]


def with_ids_of(ids: Collection[str], values: Mapping[str, str]) -> dict[str, str]:
    """Rename each unknown key to the unmatched id that it resembles, if there is just one."""
    known = set(ids)
    unmatched = {id: _key(id) for id in known - values.keys()}
    unknown = {id: _key(id) for id in values.keys() - known}
    counts = Counter(unmatched.values()), Counter(unknown.values())
    by_key = {key: id for id, key in unmatched.items() if counts[0][key] == counts[1][key] == 1}
    return {by_key.get(unknown[id], id) if id in unknown else id: v for id, v in values.items()}


def _key(id: str) -> str:
    """sclite ignores case, macOS decomposes accents, and `motet transcribe` replaces spaces."""
    return "_".join(unicodedata.normalize("NFC", id).casefold().split())


def _separator(lines: list[str], known: Collection[str]) -> str | None:
    def is_in_all(pattern: str) -> bool:
        """A line without text needs no separator."""
        misses = [line for line in lines if not re.match(pattern, line)]
        return len(misses) < len(lines) and all(len(line.split()) == 1 for line in misses)

    if is_in_all(".*\t"):
        return "\t"
    # A colon before digits is part of an id, as in rec:0.5-2.
    patterns = {"|": r"\S+ *\|", ";": r"\S+ *;", ",": r"\S+ *,", ":": r"[^\s:]+ *:(?![\d/\\])"}
    if len(lines) > 1 and all(line.count("|") == 1 for line in lines):
        patterns["|"] = r"\S+ *\||.*\S\|\S"  # The id may hold spaces.
    known_first = sum(line.split(maxsplit=1)[0] in known for line in lines)

    def gives_ids(separator: str) -> bool:
        ids = {line.partition(separator)[0].strip() for line in lines}
        return len(ids) == len(lines) and sum(id in known for id in ids) >= known_first

    found = [each for each, pattern in patterns.items() if is_in_all(pattern) and gives_ids(each)]
    return min(found, key=lambda each: max(line.find(each) for line in lines), default=None)


def _cells(line: str, separator: str) -> tuple[str, str]:
    def unquoted(cell: str) -> str:
        return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell

    id, _, text = (cell.strip() for cell in line.partition(separator))
    is_quoted = separator in ",;" or id != unquoted(id)
    return unquoted(id).strip(), unquoted(text) if is_quoted else text
