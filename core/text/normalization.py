"""The one normal form of text, which recipes train on and scores compare."""

import unicodedata

import regex

from motet.core.text.scripts import UNSPACED

# Languages go by their ISO 639 codes and their English names.
DOTLESS_I = {"tr", "tur", "turkish", "az", "aze", "azerbaijani", "azeri", "crh", "gag"}
UZBEK = {"uz", "uzb", "uzbek"}
POLYNESIAN = {"haw", "hawaiian", "sm", "smo", "samoan", "to", "ton", "tongan", "ty", "tah"}

# The okina and the modifier apostrophe: letters, for which people often type an apostrophe.
OKINA = "\N{MODIFIER LETTER TURNED COMMA}"
APOSTROPHE_LETTERS = regex.compile(f"[{OKINA}\N{MODIFIER LETTER APOSTROPHE}]")
APOSTROPHES = regex.compile("[‘’‛`´′＇\N{ARMENIAN APOSTROPHE}\N{HEBREW PUNCTUATION GERESH}]")
# Soft hyphens, marks of direction and the like, the Arabic stroke that stretches a word, and the
# Armenian marks of intonation, which stand inside one. Joiners and Mongolian selectors spell.
SILENT = regex.compile(r"(?V1)[[\p{DI}\u0640\u055b\u055c\u055e]--[\u200b-\u200d\u180b-\u180f]]")
# What would separate words: punctuation, the zero-width space and the two joiners.
SEPARATOR = r"[\p{P}\u200b-\u200d]"
SPELLING = (
    r"(?<=[\p{L}\p{M}\d])'(?=[\p{L}\d])",
    # As in Catalan l·l, Swedish EU:s, Persian half spaces and Tibetan syllables.
    r"(?<=[\p{L}\p{M}])[\p{WB=MidLetter}\u200c\u200d\u0f0b](?=[\p{L}\p{M}])",
    r'(?<=\p{Hebrew})"(?=\p{Hebrew})',
    r"(?<=[גזצץ])'",
    r"(?<=\p{M})\u200d",  # It ends a word in Malayalam.
)
# Between two such letters a dot separates names, and a colon is a colon.
IN_UNSPACED_TEXT = rf"(?:(?<={UNSPACED})|(?=.{UNSPACED}))[^\u200c\u200d\u0f0b]"
PUNCTUATION = rf"(?={SEPARATOR})(?:{IN_UNSPACED_TEXT}|(?!{'|'.join(SPELLING)}).)"
ANY_PUNCTUATION = regex.compile(PUNCTUATION)
UZBEK_PUNCTUATION = regex.compile(rf"(?!(?<=[OGog])'){PUNCTUATION}")
NEEDLESS_SPACE = regex.compile(rf"(?<={UNSPACED}) | (?={UNSPACED})")


def normalize_text(text: str, language: str | None = None, *, fold: bool = False) -> str:
    """Small letters without punctuation. Accents and marks inside a word are spelling, and stay.

    Scripts that are written without spaces lose those that they have. `language` is a code such
    as "tr" or "uz-Latn", and matters only where a language has rules of its own. `fold` is for
    comparing texts: it also merges the ways to write one letter, such as ß and ss, or Ａ and A.

    >>> normalize_text("“Ná M’ani—nnye!”"), normalize_text("IŞIK", "tr")
    ("ná m'ani nnye", 'ışık')
    >>> normalize_text("今天下雨，我们 不出门。"), normalize_text("Straße", fold=True)
    ('今天下雨我们不出门', 'strasse')
    """
    code = str(language).lower().replace("_", "-").partition("-")[0]
    text = APOSTROPHES.sub("'", SILENT.sub("", text)).replace("\u05f4", '"')
    text = _compatible(text) if fold else unicodedata.normalize("NFC", text)
    if code in DOTLESS_I:
        text = text.replace("I", "ı")
    elif code in POLYNESIAN:
        text = regex.sub(r"(?i)'(?=[aeiouāēīōū])", OKINA, text)
    elif code in UZBEK:
        text = APOSTROPHE_LETTERS.sub("'", text)
    # Before the letters are made small: Greek has another sigma for a word's end.
    text = (UZBEK_PUNCTUATION if code in UZBEK else ANY_PUNCTUATION).sub(" ", text)
    text = APOSTROPHE_LETTERS.sub("'", text.casefold()) if fold else text.lower()
    # Python leaves the dot of İ beside the small letter, which has its own.
    text = unicodedata.normalize("NFC", text.replace("i\N{COMBINING DOT ABOVE}", "i"))
    return NEEDLESS_SPACE.sub("", " ".join(text.split()))


def _compatible(text: str) -> str:
    """NFKC, except that the Thai and Lao vowel "am" stays the one character that people count."""
    text = unicodedata.normalize("NFKC", text)
    return text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
