"""Scripts that are written without spaces between words: Chinese, Japanese, Thai and others."""

import regex

# Unicode's line-breaking classes add Thai, Lao, Khmer, Burmese and their kin, and the mark ー.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}\p{lb=SA}\p{lb=CJ}]"

# Opening brackets, vowels that are written before their consonant, and signs that stack the next.
_LEADS = r"[\p{Ps}\p{Pi}\p{Logical_Order_Exception}\p{InSC=Invisible_Stacker}]"
# Marks, closing punctuation, small kana, and vowels that are written after their consonant.
_TRAILS = r"[\p{M}\p{Pe}\p{Pf}\p{Po}\p{Lm}\p{lb=CJ}\p{InSC=Vowel_Dependent}]"
_BREAK = regex.compile(
    rf"(?<!{_LEADS})(?=\p{{Logical_Order_Exception}}|(?!{_TRAILS}))"
    rf"(?:(?<={UNSPACED}[\p{{M}}\p{{P}}]*)|(?=\p{{P}}*{UNSPACED}))"
)


def can_break(before: str, after: str) -> bool:
    """Whether a word or a line may end between two texts that no space separates.

    >>> can_break("今天", "下雨"), can_break("下雨", "。"), can_break("rain", "ing")
    (True, False, False)
    """
    return bool(before and after and _BREAK.match(before + after, len(before)))
