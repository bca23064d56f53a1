"""Estimate an n-gram model with interpolated, modified Kneser-Ney smoothing."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from motet.utils.errors import InputError
from motet.utils.files import PathLike, atomic_path

Gram = tuple[str, ...]

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MARKERS = frozenset({START, END, UNKNOWN})
# KenLM loads no model without bigrams, and is compiled for at most six words.
ORDERS = range(2, 7)
LOG_OF_NEVER = -99.0
# For n-grams seen once, twice and more often, where the text is too small to estimate them.
USUAL_DISCOUNTS = (0.5, 1.0, 1.5)


def write_arpa(texts: Iterable[str], path: PathLike, order: int = 3) -> None:
    """Write a back-off model of `texts`, which are sentences with spaces between their words.

    It counts in memory, which suits transcripts and texts of up to some million words.
    """
    if isinstance(texts, str | os.PathLike):
        raise InputError("write_arpa takes a list of sentences or an open file, not a name.")
    if order not in ORDERS:
        raise InputError(f"A language model's order is from 2 to 6, not {order!r}.")
    levels = _count(texts, int(order))
    if not levels[0]:
        raise InputError(f"There is no text to make the language model {path} from.")
    levels[0].setdefault((UNKNOWN,), 0)
    probabilities, backoffs = _smooth(levels)
    levels[0][START,] = 0
    levels = [level for level in levels if level]
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={len(level)}\n" for n, level in enumerate(levels, 1))
        for n, level in enumerate(levels, 1):
            file.write(f"\n\\{n}-grams:\n")
            for gram in sorted(level):
                score = LOG_OF_NEVER if gram == (START,) else math.log10(probabilities[gram])
                backoff = f"\t{math.log10(backoffs[gram]):.7f}" if gram in backoffs else ""
                file.write(f"{score:.7f}\t{' '.join(gram)}{backoff}\n")
        file.write("\n\\end\\\n")


def _count(texts: Iterable[str], order: int) -> list[Counter[Gram]]:
    """Counts by length. An n-gram that has longer forms counts the distinct words before it."""
    levels: list[Counter[Gram]] = [Counter() for _ in range(order)]
    for text in texts:
        if words := [word for word in str(text or "").split() if word not in (START, END)]:
            sentence = (START, *words, END)
            for stop in range(2, len(sentence) + 1):
                gram = sentence[max(stop - order, 0) : stop]
                levels[len(gram) - 1][gram] += 1
    for n in range(order - 1, 0, -1):
        levels[n - 1].update(gram[1:] for gram in levels[n])
    return levels


def _smooth(levels: list[Counter[Gram]]) -> tuple[dict[Gram, float], dict[Gram, float]]:
    """Each n-gram's probability, and the share that each context leaves to shorter ones."""
    probabilities: dict[Gram, float] = {(): 1 / len(levels[0])}
    backoffs: dict[Gram, float] = {}
    for level in levels:
        discounts = (0.0, *_discounts(level))
        contexts: defaultdict[Gram, list[Gram]] = defaultdict(list)
        for gram in level:
            contexts[gram[:-1]].append(gram)
        for context, grams in contexts.items():
            total = sum(level[gram] for gram in grams)
            cuts = [discounts[min(level[gram], 3)] for gram in grams]
            backoff = backoffs[context] = math.fsum(cuts) / total
            for gram, cut in zip(grams, cuts, strict=True):
                own = (level[gram] - cut) / total
                probabilities[gram] = own + backoff * probabilities[gram[1:]]
    return probabilities, backoffs


def _discounts(level: Counter[Gram]) -> tuple[float, ...]:
    """Chen and Goodman's estimates, from how many n-grams were seen one to four times."""
    seen = Counter(level.values())
    if not (seen[1] and seen[2] and seen[3]):
        return USUAL_DISCOUNTS
    scale = seen[1] / (seen[1] + 2 * seen[2])
    discounts = tuple(n - (n + 1) * scale * seen[n + 1] / seen[n] for n in (1, 2, 3))
    return discounts if all(0 < cut < n for n, cut in enumerate(discounts, 1)) else USUAL_DISCOUNTS
