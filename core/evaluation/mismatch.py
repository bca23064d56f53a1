"""How badly each utterance's text fits its audio, by what a recognizer hears."""

from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from motet.core.alignment.spelling import letters_of

# Few right transcripts reach it, with a model of their language and kind of speech.
MAX_MISMATCH = 0.3


class Mismatch(NamedTuple):
    """`file` is the manifest, `row` the place in it, and `heard` the model's transcript."""

    mismatch: float
    file: str
    row: int
    id: str
    wav: Any
    text: str
    heard: str


def mismatch_of(text: str, heard: str) -> float:
    """The edit distance of their letters, as a share of the longer one's.

    >>> mismatch_of("It's so.", "ITS SO"), mismatch_of("one", "one two")
    (0.0, 0.5)
    """
    return Levenshtein.normalized_distance(letters_of(text), letters_of(heard))
