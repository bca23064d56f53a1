"""Word and character error rates."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, TextIO

from motet.core.metrics.alignment import Alignment, counted
from motet.core.metrics.base import Metric, plain
from motet.utils.errors import InputError
from motet.utils.files import PathLike, write_text


class ErrorRate(Metric):
    """WER, CER and SER in percent, with the counts behind them.

    >>> wer = ErrorRate()
    >>> wer.append(["u1"], hypotheses=["the hat sat"], references=["the cat sat down"])
    >>> wer.summarize("WER")
    50.0
    """

    # The records that were last aligned, and the result.
    _aligned: tuple[Sequence[Any], Sequence[Alignment]] = ((), ())

    def append(
        self, ids: Iterable[str], hypotheses: Iterable[Any], references: Iterable[Any]
    ) -> None:
        """Add a batch. A transcript is a string, which is split at spaces, or a list of tokens."""
        columns = (map(_as_text, self._entries(texts)) for texts in (hypotheses, references))
        self.record(ids, *columns)

    @property
    def alignments(self) -> list[Alignment]:
        """Each utterance's id, reference, hypothesis and errors, sorted by id."""
        if self._aligned[0] != self._records:
            alignments = [Alignment(id, said, heard) for id, heard, said in self.records]
            self._aligned = list(self._records), alignments
        return list(self._aligned[1])

    def summary(self) -> dict[str, Any]:
        return error_rates(self.alignments)

    def write_stats(self, target: PathLike | TextIO) -> None:
        """Write the totals and each utterance's alignment to a path or an open text file."""
        text = stats_text(self.alignments)
        if hasattr(target, "write"):
            target.write(text)
        else:
            write_text(target, text)


def error_rates(alignments: Sequence[Alignment]) -> dict[str, Any]:
    def total(count: str) -> int:
        return sum(map(attrgetter(count), alignments))

    names = "errors", "words", "substitutions", "deletions", "insertions", "character_errors"
    counts = {name: total(name) for name in names}
    counts["characters"] = sum(len(alignment.reference) for alignment in alignments)
    counts["wrong_utterances"] = sum(alignment.errors > 0 for alignment in alignments)
    counts["utterances"] = len(alignments)
    return {
        "WER": percent(counts["errors"], counts["words"]),
        "CER": percent(counts["character_errors"], counts["characters"]),
        "SER": percent(counts["wrong_utterances"], counts["utterances"]),
        **counts,
    }


def percent(errors: int, among: int) -> float:
    """Without a reference there is no rate: 0 would pass for a perfect score."""
    return 100 * errors / among if among else math.nan


def percent_text(rate: float) -> str:
    return "n/a" if math.isnan(rate) else f"{rate:.2f}%"


def totals_text(rates: dict[str, Any]) -> str:
    def line(rate: str, errors: str, unit: str) -> str:
        among = counted(rates[f"{unit}s"], unit)
        return f"{rate} {percent_text(rates[rate]):>7}  {rates[errors]:,} in {among}"

    kinds = (counted(rates[f"{kind}s"], kind) for kind in ("substitution", "deletion", "insertion"))
    return (
        f"{line('WER', 'errors', 'word')}: {', '.join(kinds)}\n"
        f"{line('CER', 'character_errors', 'character')}\n"
        f"{line('SER', 'wrong_utterances', 'utterance')}"
    )


def stats_text(alignments: Sequence[Alignment]) -> str:
    return "\n\n".join([totals_text(error_rates(alignments)), *map(str, alignments)]) + "\n"


def _as_text(text: Any) -> str | list[str]:
    if isinstance(text, str):
        return text
    if not hasattr(text, "__len__"):
        raise InputError(
            f"ErrorRate got {text!r} for a transcript. "
            "Give a string or a list of tokens for each utterance."
        )
    try:
        joined = " ".join(text)
    except TypeError:
        return list(map(str, plain(text)))
    # One string is cheaper to keep and to send, unless the tokens themselves hold spaces.
    return joined if joined.split() == text else list(text)
