"""`motet score`."""

import argparse
import shutil
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from motet.core.cli.inputs import refuse_data
from motet.core.cli.terminal import print_json, printable, table, warn
from motet.core.cli.transcripts import FORMATS, Transcripts, read_pair, read_speakers
from motet.core.metrics import analysis
from motet.core.metrics.alignment import Alignment, counted
from motet.core.metrics.error_rate import error_rates, percent_text, stats_text, totals_text
from motet.core.text import normalize_text
from motet.utils.errors import InputError
from motet.utils.outputs import check_text_output, text_output
from motet.utils.stores.urls import location

WORST_SHOWN = 3
# The share of the errors that --normalize must remove to be worth a hint.
WORTH_A_HINT = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", metavar="REF", type=location, help="`id text` lines, a trn file or a manifest")
    add("hypothesis", metavar="HYP", type=Path, help="the same, or - for standard input")
    add("--format", choices=FORMATS, help="of files of lines; by default their content tells")
    add("--normalize", action="store_true", help="ignore case and punctuation")
    add("--language", metavar="CODE", help="normalize by this language's rules, as in tr or uz")
    add("--skip-missing", action="store_true", help="leave out references without a hypothesis")
    add("--speakers", metavar="FILE", type=Path, help="`id speaker` lines, as in Kaldi's utt2spk")
    add("--top", metavar="N", type=int, default=10, help="speakers and confusions shown (10)")
    add(
        "--alignments",
        metavar="FILE",
        nargs="?",
        const="-",
        help="write every alignment to FILE, or print them all",
    )
    add("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> int:
    if args.top < 0:
        raise InputError("--top is a count, from 0.")
    references, hypotheses = read_pair(args.reference, args.hypothesis, args.format)
    missing, extra = _unmatched(references, hypotheses, args.skip_missing)
    ids = sorted(references.texts.keys() - (missing if args.skip_missing else ()))
    pairs = [(id, references.texts[id], hypotheses.texts.get(id, "")) for id in ids]
    if args.normalize or args.language:
        alignments = _normalized(pairs, args.language)
    else:
        alignments = [Alignment(*pair) for pair in pairs]
        _hint_at_normalizing(alignments)
    if not any(alignment.words for alignment in alignments):
        warn(f"The references in {references.name} are all empty, so there is no error rate.")

    speakers = read_speakers(args.speakers, ids) if args.speakers else references.speakers
    groups = speakers or _prefixes(ids)
    scores = {
        **error_rates(alignments),
        "WER_interval": analysis.bootstrap_interval(alignments),
        "missing": missing,
        "extra": extra,
        "speakers": analysis.by_speaker(alignments, groups) if groups else {},
        "confusions": [
            {"reference": edit.reference, "hypothesis": edit.hypothesis, "count": count}
            for edit, count in analysis.confusions(alignments)[: args.top]
        ],
    }
    if args.alignments not in (None, "-"):
        inputs = [*references.files, *hypotheses.files, *filter(None, [args.speakers])]
        check_text_output(output := Path(args.alignments), inputs, "--alignments")
        refuse_data(output, "--alignments")
        with text_output(output, flag="--alignments") as file:
            file.write(stats_text(alignments))
    if args.json:
        if args.alignments == "-":
            scores["alignments"] = {each.id: list(each) for each in alignments}
        print_json(scores)
        return 0
    shown = alignments if args.alignments == "-" else analysis.worst(alignments)[:WORST_SHOWN]
    width = shutil.get_terminal_size((100, 24)).columns
    sections = _sections(scores, "speaker" if speakers else "id prefix", args.top)
    print(printable("\n\n".join([*sections, *(each.wrapped(width) for each in shown)])))
    return 0


def _unmatched(
    references: Transcripts, hypotheses: Transcripts, skip_missing: bool
) -> tuple[list[str], list[str]]:
    missing = sorted(references.texts.keys() - hypotheses.texts.keys())
    extra = sorted(hypotheses.texts.keys() - references.texts.keys())
    if len(missing) == len(references.texts):
        raise InputError(
            f"The files share no id: {references.name} has {_some(missing)}, and "
            f"{hypotheses.name} has {_some(extra)}. A line is an id, a space and the text."
        )
    if missing:
        fate = "are left out" if skip_missing else "count as deleted (see --skip-missing)"
        warn(
            f"{counted(len(missing), 'id')} missing from {hypotheses.name}: {_some(missing)}. "
            f"Their words {fate}."
        )
    if extra:
        warn(
            f"{counted(len(extra), 'id')} not in {references.name} and not scored: {_some(extra)}."
        )
    return missing, extra


def _some(ids: list[str]) -> str:
    more = f" and {len(ids) - 5:,} more" if len(ids) > 5 else ""
    return ", ".join(f"{id!r:.60}" for id in ids[:5]) + more


def _normalized(pairs: list[tuple[str, str, str]], language: str | None = None) -> list[Alignment]:
    return [
        Alignment(id, *(normalize_text(text, language, fold=True) for text in texts))
        for id, *texts in pairs
    ]


def _hint_at_normalizing(alignments: list[Alignment]) -> None:
    wrong = [alignment for alignment in alignments if alignment.errors]
    sample = wrong[:: len(wrong) // 100 + 1]
    before = sum(alignment.errors for alignment in sample)
    normalized = _normalized([(each.id, each.reference, each.hypothesis) for each in sample])
    if before - sum(alignment.errors for alignment in normalized) > WORTH_A_HINT * before:
        warn("Many errors are only of case, punctuation or spacing. --normalize ignores those.")


def _prefixes(ids: Collection[str]) -> dict[str, str]:
    """By Kaldi's and sclite's custom an id begins with its speaker. Trust that if it groups ids."""
    prefixes = {id: id.replace("_", "-").partition("-")[0] for id in ids}
    sizes = list(Counter(prefixes.values()).values())
    return prefixes if len(sizes) > 1 and 2 * sizes.count(1) <= len(sizes) else {}


def _sections(scores: dict[str, Any], group: str, top: int) -> Iterable[str]:
    low, high = map(percent_text, scores["WER_interval"])
    yield f"{totals_text(scores)}\n95% bootstrap interval of the WER: {low} to {high}"
    if speakers := list(scores["speakers"].items())[:top]:
        rows = [
            (name, percent_text(own["WER"]), own["errors"], own["words"], own["utterances"])
            for name, own in speakers
        ]
        rest = len(scores["speakers"]) - len(speakers)
        header = group, "WER", "errors", "words", "utterances"
        yield table([header, *rows]) + (f"\nand {rest:,} more (see --top)" if rest else "")
    if confusions := scores["confusions"]:
        pairs = [
            (each["count"], each["reference"] or "***", each["hypothesis"] or "***")
            for each in confusions
        ]
        yield table([("times", "reference", "hypothesis"), *pairs])
