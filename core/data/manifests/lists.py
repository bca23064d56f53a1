"""Lists without a header, in the manner of LJSpeech: tell the columns by what they hold."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rapidfuzz.fuzz import ratio

from motet.core.data.manifests.grid import NO_HEADER
from motet.core.data.manifests.names import CANONICAL, role_of
from motet.core.data.manifests.paths import Locator
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

Cells = Sequence[str]

SEPARATORS = "|\t"
WIDEST = 6
_NUMBER = re.compile(r"[\d.,:]+")
_DECIMAL = re.compile(r"\d+\.\d+")
_LANGUAGE = re.compile(r"[A-Za-z]{2}(?:[-_][A-Za-z]{2})?")
_SENTENCE_END = re.compile(r"[.?!…。？！।؟]\W*$")


def begins_with_data(rows: Sequence[Cells], locator: Locator) -> bool:
    """Whether the first row is an utterance, though a word in it may look like a column's name."""
    if not rows or sum(map(bool, rows[0])) < 2 or len(rows[0]) > WIDEST:
        return False
    first = rows[0]
    if any(len({role_of(cell) for cell in row} & {*CANONICAL}) > 1 for row in rows):
        return False
    shapes = [re.sub(r"\d+", "0", row[0]) for row in rows[:2]]
    if len(rows) > 1 and "0" in shapes[0] and shapes[0] == shapes[1]:
        return True
    return any(locator.names_audio(cell) for cell in first if role_of(cell) not in CANONICAL)


def name_columns(rows: Sequence[Cells], path: Path, locator: Locator) -> list[str]:
    """The header that the rows lack. It is an error if their columns could mean several things."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    if not 2 <= width <= WIDEST:
        raise InputError(f"{path} {NO_HEADER}")
    cells = zip(*(row for row in rows if len(row) == width), strict=True)
    columns = {place: [*filter(None, each)] for place, each in enumerate(cells) if any(each)}
    files = [place for place in columns if _mostly(locator.names_audio, columns[place][:5])]
    # An id may be its file's stem, and the text of a spoken word too.
    file = max(files, key=lambda place: bool(Path(columns[place][0]).suffix), default=0)
    names = {file: "file"}
    if len(files) > 1 and file and files[0] == 0 and len(columns) > 2:
        names[0] = "id"
    others = {place: values for place, values in columns.items() if place not in names}
    if width == 2:
        return ["text", "file"] if file else ["file", "text"]
    if (roles := _roles(others)) is None:
        raise InputError(f"{path} {NO_HEADER} (or with bars: file|speaker|text)")
    header = [(names | roles).get(place, "") for place in range(width)]
    if [*filter(None, header)] not in (["file", "text"], ["file", "text", "normalized_text"]):
        logger.warning(
            "%s has no header, and was read as %s. If that is wrong, add one.",
            *(path, "|".join(header)),
        )
    return header


def _roles(columns: dict[int, list[str]]) -> dict[int, str] | None:
    roles = {place: "duration" for place, values in columns.items() if _all(_DECIMAL, values)}
    if len(roles) == 2:
        roles = dict(zip(roles, ("start", "end"), strict=True))
    rest = {place: values for place, values in columns.items() if place not in roles}
    if not rest:
        return None
    longest = max(rest.values(), key=lambda values: (_are_sentences(values), _length(values)))
    texts = [place for place, values in rest.items() if _are_transcripts(values, longest)]
    if len(texts) > 2:
        return None
    roles |= dict(zip(texts, ("text", "normalized_text"), strict=False))
    names = [place for place in rest if place not in texts]
    if not all(_are_names(rest[place], longest) for place in names):
        return None
    for place in names:
        is_language = len(names) > 1 and _all(_LANGUAGE, rest[place])
        roles[place] = "language" if is_language else "speaker"
    return roles if len(set(roles.values())) == len(roles) else None


def _are_transcripts(values: Cells, longest: Cells) -> bool:
    """Whether a column is the longest, or the same words in another spelling."""
    pairs = list(zip(values, longest, strict=False))
    is_similar = _mostly(lambda pair: ratio(*pair, processor=str.lower) >= 60, pairs)
    return is_similar or (_are_sentences(values) and not _repeat(values, longest))


def _are_names(values: Cells, texts: Cells) -> bool:
    if _repeat(values, texts):
        return _are_sentences(texts) or _all(_NUMBER, values)
    # A speaker says several things, unless the rows are very few.
    says_several = len(set(zip(values, texts, strict=False))) > len(set(values))
    return (says_several or len(values) < 5) and _are_sentences(texts)


def _are_sentences(values: Cells) -> bool:
    def is_sentence(text: str) -> bool:
        has_words = " " in text and not text.istitle()
        # Scripts without capitals may have no spaces either.
        is_uncased = len(text) > 4 and text.lower() == text.upper() and text[0].isalpha()
        return has_words or is_uncased or bool(_SENTENCE_END.search(text))

    return _mostly(is_sentence, values)


def _repeat(values: Cells, texts: Cells) -> bool:
    return 2 * len(set(values)) <= len(set(texts))


def _length(values: Cells) -> float:
    return sum(map(len, values)) / len(values)


def _all(pattern: re.Pattern[str], values: Cells) -> bool:
    return all(map(pattern.fullmatch, values))


def _mostly(holds: Callable[..., bool], values: Iterable[object]) -> bool:
    results = list(map(holds, values))
    return 2 * sum(results) >= len(results) > 0
