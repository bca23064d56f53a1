"""Read words and phrases as people write them, and spell them in a model's letters."""

import logging
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import regex

from motet.core.text.normalization import APOSTROPHES, SILENT
from motet.core.text.scripts import UNSPACED
from motet.core.text.tokenizer import WORD_START
from motet.utils.encoding import decode_text
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

# Punctuation separates words, except for the apostrophe and the signs that are spoken.
BOUNDARY = regex.compile(rf"(?V1)[[\p{{P}}\p{{Cc}}\s{WORD_START}]--['&#@%]]")
UNSPACED_LETTER = regex.compile(UNSPACED)
QUOTES = regex.compile(r"(?<!\w)'([^']+)'(?!\w)")
COMMENT = regex.compile(r"(^|\s)#.*")
LIST_MARK = regex.compile(r"^\s*\d+[.)]\s")
FIELD_SEPARATOR = regex.compile(r"[,;\t|，、；،]|\s:|:(?=\s*[\d.]+\s*$)")
HEADER = regex.compile(r"(?i)\W*(hot|key)? ?(word|phrase|term)s?\W*")
NUMBER = regex.compile(r"""[\s"]*[-+]?[\d.]+[\s"]*""")


def fold(text: str) -> str:
    """The form in which text is matched: without case, and with a space for each boundary.

    It works letter by letter, so a word's pieces fold to what the word folds to. In a script
    without spaces, a word may begin at any letter.
    """
    text = unicodedata.normalize("NFKD", APOSTROPHES.sub("'", text)).casefold()
    text = BOUNDARY.sub(" ", text.replace("i\N{COMBINING DOT ABOVE}", "i"))
    return UNSPACED_LETTER.sub(r" \g<0> ", text)


def read_phrases(path: Path) -> list[str]:
    """The phrases of a file: one on each line, or several with commas, semicolons or tabs."""
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise InputError(
            f"Can't read hotwords from {path}: {error.strerror}. Give a text file with a word or "
            "phrase on each line, or in Python a list."
        ) from None
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf", b"%PDF")):
        raise InputError(f"{path} is not plain text. Save it as .txt, with a hotword on each line.")
    phrases: list[str] = []
    split_lines = []
    for number, line in enumerate(decode_text(data, path).splitlines(), start=1):
        text = LIST_MARK.sub("", COMMENT.sub("", line))
        fields = [field for field in FIELD_SEPARATOR.split(text) if _words_of(field)]
        if not phrases and any(map(HEADER.fullmatch, fields)):
            continue
        if len(fields) > 1:
            fields = [field for field in fields if not NUMBER.fullmatch(field)]
            split_lines.append(number)
        phrases += fields
    if split_lines:
        logger.warning(
            "%s, line %d has several fields. Each is taken for a hotword, and numbers are "
            "ignored: one weight holds for all. Write one hotword on each line to be sure.",
            path,
            split_lines[0],
        )
    return phrases


def spell_phrases(phrases: Iterable[str], pieces: Iterable[str], source: object) -> list[str]:
    """Each phrase in the model's pieces. Warns of those that lose a mark or can't be written."""
    units = {" ", *(piece.strip(WORD_START) for piece in pieces)}
    spellings: dict[str, None] = {}
    plainer, lost, lacking = [], [], set()
    for phrase in phrases:
        if not isinstance(phrase, str):
            raise InputError(f"{source} holds {phrase!r:.30}, which is not text.")
        if not (text := _words_of(phrase)):
            continue
        parts = [
            part
            for word in regex.split("( )", text)
            for part in ([word] if units.intersection(_cases(word)) else word)
        ]
        spelled = [_spell(part, units) for part in parts]
        if None in spelled:
            lost.append(repr(phrase.strip()[:40]))
            lacking |= {part for part, form in zip(parts, spelled, strict=True) if form is None}
            continue
        spelling = "".join(filter(None, spelled))
        if fold(spelling) != fold(text):
            plainer.append(f"{text!r} as {spelling!r}")
        spellings[spelling] = None
    if plainer:
        logger.warning("%s: the model lacks some marks, and writes %s.", source, _some(plainer))
    if lost:
        problem = (
            f"{source}: the model has no {' '.join(sorted(lacking)[:20])}, so it can't write "
            f"{_some(lost)}. Spell hotwords as they are spoken, in the model's alphabet."
        )
        if not spellings:
            raise InputError(problem)
        logger.warning("%s The other hotwords are used.", problem)
    if not spellings:
        raise InputError(f"{source} holds no words. Write a word or phrase on each line.")
    return list(spellings)


def _words_of(phrase: str) -> str:
    text = QUOTES.sub(r"\1", APOSTROPHES.sub("'", SILENT.sub("", phrase)))
    text = BOUNDARY.sub(" ", unicodedata.normalize("NFC", text.replace("\u200b", "")))
    return " ".join(word for word in text.split() if word.strip("'"))


def _spell(text: str, units: set[str]) -> str | None:
    """A letter or word as it is, or in another case, or in parts, or at last without its marks."""
    parts = unicodedata.normalize("NFKD", text)
    bare = regex.sub(r"[\u0300-\u036f']", "", parts)
    forms = (cased for form in (text, parts, bare) for cased in _cases(form))
    return next((form for form in forms if form in units or units.issuperset(form)), None)


def _cases(text: str) -> tuple[str, ...]:
    return text, text.lower(), text.upper(), text.casefold()


def _some(examples: list[str]) -> str:
    more = f" and {len(examples) - 3:,} more" if len(examples) > 3 else ""
    return ", ".join(examples[:3]) + more
