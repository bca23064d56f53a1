"""Choose the tiers that hold the transcript, and name their speakers."""

import logging
import re
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

import numpy as np

from motet.core.data.manifests.annotations.spans import Span, Tier
from motet.utils.errors import InputError, did_you_mean

logger = logging.getLogger(__name__)

# Names that say what a tier holds, and not who speaks.
_CONTENT = re.compile(
    r"(?i)default|tier ?\d*|te?xt?|ort(ho\w*)?|trans\w*|speech|ref|ft"
    r"|(utterance|sentence|phrase|segment|word|phone|label)s?"
)


def spans_of_tiers(files: dict[Path, list[Tier]], wanted: str | None) -> dict[Path, list[Span]]:
    """Each file's spans. `wanted` has names or patterns, with commas between them."""
    filled = {path: [tier for tier in tiers if tier.spans] for path, tiers in files.items()}
    tiered = {path: tiers for path, tiers in filled.items() if any(tier.name for tier in tiers)}
    chosen = filled | (_named(tiered, wanted) if wanted and tiered else _by_default(tiered))
    return {
        path: [
            span._replace(speaker=span.speaker or _speaker_of(tier), tier=tier.name)
            for tier in tiers
            for span in tier.spans
        ]
        for path, tiers in chosen.items()
    }


def _named(files: dict[Path, list[Tier]], wanted: str) -> dict[Path, list[Tier]]:
    patterns = [pattern.strip() for pattern in wanted.split(",") if pattern.strip()]
    names = list(dict.fromkeys(tier.name for tiers in files.values() for tier in tiers))
    chosen = {
        path: [tier for tier in tiers if any(_matches(tier.name, each) for each in patterns)]
        for path, tiers in files.items()
    }
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in names):
            problem = (
                f"{next(iter(files))}{' and the files with it' * (len(files) > 1)}: no tier named "
                f"'{pattern}' has text. These do: {', '.join(names[:20])}."
                + did_you_mean(pattern, names)
            )
            # A validation set has other speakers than the training set, under the same option.
            if not any(chosen.values()):
                raise InputError(problem)
            logger.warning("%s", problem)
    return chosen


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.strip().casefold(), pattern.casefold().replace("[", "[[]"))


def _by_default(files: dict[Path, list[Tier]]) -> dict[Path, list[Tier]]:
    """The independent tiers, which are speakers if they take turns."""
    chosen, guessed = {}, []
    for path, tiers in files.items():
        chosen[path] = own = [tier for tier in tiers if not tier.is_dependent] or tiers
        for first, second in combinations(own, 2):
            are_two_people = len({first.participant, second.participant} - {""}) == 2
            if not are_two_people and _mostly_overlap(first, second):
                raise InputError(
                    f"{path} is ambiguous: the tiers '{first.name}' and '{second.name}' cover the "
                    f"same speech. Name those with the transcript, as in --tiers '{first.name}'. "
                    f"It has: {_names(tiers)}."
                )
        if len(tiers) > 1 and len({tier.participant for tier in own} - {""}) < len(tiers):
            guessed.append(path)
    for path in guessed[:1]:
        logger.warning(
            "%s has the tiers %s, and the transcript was read from %s.%s Choose with --tiers.",
            *(path, _names(files[path]), _names(chosen[path])),
            f" {len(guessed) - 1:,} more files have several tiers." * (len(guessed) > 1),
        )
    return chosen


def _mostly_overlap(first: Tier, second: Tier) -> bool:
    """Whether over half of the shorter one's time lies within the other's spans."""
    times = [np.array(sorted(span[:2] for span in tier.spans)) for tier in (first, second)]
    shorter, longer = sorted(times, key=lambda each: np.diff(each).sum())
    # The longer tier's annotated time up to each of its edges.
    covered = np.repeat(np.cumsum([0, *np.diff(longer).ravel()]), 2)[1:-1]
    shared = np.diff(np.interp(shorter, longer.ravel(), covered)).sum()
    return bool(2 * shared > np.diff(shorter).sum())


def _speaker_of(tier: Tier) -> str:
    """Toolbox names a tier tx@Ann, and the Montreal Forced Aligner Ann - words."""
    name = tier.name.rpartition("@")[2].strip()
    rest, _, last = name.rpartition(" - ")
    return tier.participant or (rest if _CONTENT.fullmatch(last) else name)


def _names(tiers: list[Tier]) -> str:
    return ", ".join(f"'{tier.name}'" for tier in tiers)
