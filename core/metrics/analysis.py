"""What a set of alignments tells beyond its totals."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from motet.core.metrics.alignment import Alignment, Edit
from motet.core.metrics.error_rate import percent

RESAMPLINGS = 1000


def bootstrap_interval(alignments: Sequence[Alignment]) -> list[float]:
    """The middle 95% of the WERs of sets that are drawn from the utterances with replacement."""
    if not any(each.words for each in alignments):
        return [math.nan, math.nan]
    # Utterances with equal counts are drawn as one kind, so a million cost no more than a thousand.
    kinds = sorted(Counter((each.errors, each.words) for each in alignments).items())
    counts, frequencies = (np.array(column) for column in zip(*kinds, strict=True))
    draws = np.random.default_rng(0).multinomial(
        len(alignments), frequencies / len(alignments), size=RESAMPLINGS
    )
    errors, words = (draws @ counts).T
    rates = np.sort(100 * errors / np.maximum(words, 1))
    tail = RESAMPLINGS // 40
    return [float(rates[tail]), float(rates[-1 - tail])]


def by_speaker(
    alignments: Sequence[Alignment], speakers: Mapping[str, str]
) -> dict[str, dict[str, Any]]:
    """Each speaker's WER and counts, the worst first."""
    totals: defaultdict[str, dict[str, Any]] = defaultdict(
        lambda: {"WER": 0.0, "errors": 0, "words": 0, "utterances": 0}
    )
    for alignment in alignments:
        total = totals[speakers.get(alignment.id) or "(unknown)"]
        total["errors"] += alignment.errors
        total["words"] += alignment.words
        total["utterances"] += 1
        total["WER"] = percent(total["errors"], total["words"])
    badness = {name: own["errors"] / max(own["words"], 1) for name, own in totals.items()}
    return {name: totals[name] for name in sorted(totals, key=lambda name: (-badness[name], name))}


def confusions(alignments: Sequence[Alignment]) -> list[tuple[Edit, int]]:
    """Each distinct error with its count, the commonest first."""
    edits = (edit for each in alignments if each.errors for edit in each.stretches())
    counts = Counter(edit for edit in edits if edit.operation != "=")
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def worst(alignments: Sequence[Alignment]) -> list[Alignment]:
    """The utterances with errors: the most first, and among equals the shortest."""
    wrong = [alignment for alignment in alignments if alignment.errors]
    return sorted(wrong, key=lambda alignment: (-alignment.errors, alignment.words))
