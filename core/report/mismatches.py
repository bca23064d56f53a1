"""The page of `motet check --model`: the utterances whose text fits worst, with their audio."""

from collections.abc import Sequence

from motet.core.evaluation.mismatch import Mismatch
from motet.core.metrics.alignment import Alignment, counted
from motet.core.report.frame import document, key, section
from motet.core.report.markup import Markup, tag
from motet.core.report.utterances import KINDS, player, utterance
from motet.core.text.normalization import normalize_text


def render(worst: Sequence[Mismatch], total: int, model: str) -> str:
    note = f"The worst {len(worst):,} of {counted(total, 'utterance')}, as heard by {model}."
    card = tag("div", tag("p", note, class_="note"), map(_row, worst), class_="card")
    legend = key(list(KINDS.values()), "your text above, the model's below")
    return document("Text and audio", section("Worst utterances", legend, [card]))


def _row(found: Mismatch) -> Markup:
    alignment = Alignment(found.id, normalize_text(found.text), normalize_text(found.heard))
    return utterance(alignment, f"mismatch {found.mismatch:.2f}", player(found.wav))
