"""Find texts that are too long or too short for their audio."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from motet.core.data.tables import Column

# Fast English has some 20 letters a second, and slow spelling 2.
MOST_LETTERS_A_SECOND, FEWEST_LETTERS_A_SECOND = 40, 1
# A word or two may fill a short clip, or be all that a longer one holds.
FAST_FROM_LETTERS, SLOW_FROM_SECONDS = 15, 10
# Letters are counted, since many scripts have no spaces. A sign for a syllable counts as several.
LETTERS_IN = {r"\p{Han}가-힣\p{Yi}": 3, r"\p{Hiragana}\p{Katakana}\p{Ethiopic}": 2}
_NOT_SPOKEN = r"\[[^\]]*\]|<[^>]*>|[^\pL\pN\[<]+|[\[<]"


def impossible_rates(texts: Column, seconds: np.ndarray) -> Iterator[tuple[int, str]]:
    """Each row whose text can't be what its audio says, and a message."""
    spoken = pc.replace_substring_regex(texts.fill_null(""), _NOT_SPOKEN, "")
    characters = letters = pc.utf8_length(spoken).to_numpy()
    for script, worth in LETTERS_IN.items():
        signs = pc.utf8_length(pc.replace_substring_regex(spoken, f"[^{script}]+", ""))
        letters = letters + (worth - 1) * signs.to_numpy()
    is_fast = letters > np.maximum(MOST_LETTERS_A_SECOND * seconds, FAST_FROM_LETTERS)
    is_slow = (letters < FEWEST_LETTERS_A_SECOND * seconds) & (seconds > SLOW_FROM_SECONDS)
    for row in np.flatnonzero((is_fast | is_slow) & (letters > 0) & (seconds > 0)):
        verdict = (
            "more than anyone can say. The audio may be cut short, or the text another's"
            if is_fast[row]
            else "too few for speech. The text may be incomplete, or the audio mostly silent"
        )
        figures = f"{characters[row]:,} characters in {seconds[row]:.2f} s"
        yield int(row), f"{figures} are {verdict}. Correct its text or times, or remove it."
