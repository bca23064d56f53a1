"""`motet check`."""

import argparse
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from motet.core.cli.inputs import add_model_options
from motet.core.cli.mismatches import PAGE, WORST, MismatchRanker
from motet.core.cli.terminal import print_json, printable, table
from motet.core.data.inspection import Inspection, Problem, overlaps
from motet.core.data.manifests.durations import audio_columns
from motet.core.data.manifests.forms import locate
from motet.core.data.manifests.read import read_as_it_is
from motet.core.data.split import stated_splits
from motet.utils.errors import InputError

BIN_EDGES = (0, 0.5, 1, 2, 3, 4, 6, 8, 10, 15, 20, 30, 60, 120, 600, np.inf)
BAR_WIDTH = 40
CHARACTERS_SHOWN = 200
READING = "uncertain reading"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", metavar="SOURCE", nargs="+", help="a manifest, folder or shards; one a split")
    add("--data_root", metavar="FOLDER", help="where relative paths start")
    add("--quick", action="store_true", help="read only the audio's headers")
    add("--jobs", metavar="N", type=int, help="files read at once; by default one a core")
    add("--json", action="store_true", help="print the report as JSON")
    add("--model", help="a recognizer: rank the utterances by how badly their text fits the audio")
    add("--worst", metavar="N", type=int, help=f"how many of them to show ({WORST})")
    add("--report", metavar="FILE", type=Path, help=f"the page that plays those ({PAGE})")
    add("--language", metavar="CODE", help="for Whisper; detected by default")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.jobs is not None and args.jobs < 1:
        raise InputError("--jobs is a count, from 1.")
    if not args.model and (args.report or args.worst is not None):
        raise InputError("--worst and --report need --model.")
    ranker = MismatchRanker(args) if args.model else None
    splits: list[Inspection] = []
    problems: list[Problem] = []
    for path in [locate(source) for source in args.sources]:
        try:
            with _warnings_as_problems(path, problems):
                raw = read_as_it_is(path, args.data_root)
        except InputError as error:
            problems.append(Problem("error", "unreadable manifest", str(error), str(path)))
            continue
        splits.append(Inspection(raw, decode=not args.quick, threads=args.jobs))
        if not path.is_dir():
            problems += _lack_of_targets(splits[-1])
        problems += splits[-1].problems
    problems += overlaps(splits)
    if ranker:
        problems += ranker.rank(splits)

    if args.json:
        sources = [{"file": split.raw.name, **_figures([split])} for split in splits]
        listed = [asdict(problem) for problem in problems]
        ranking = {"mismatches": [each._asdict() for each in ranker.ranked]} if ranker else {}
        print_json({**_figures(splits), "sources": sources, "problems": listed, **ranking})
    else:
        units = {split.raw.name: split.raw.unit for split in splits}
        for split in splits:
            print(_summary(split), end="\n\n")
        if ranker and ranker.ranked:
            print(ranker.summary(), end="\n\n")
        for problem in problems:
            print(_line(problem, units))
        print(_verdict(problems, splits))
    return int(any(problem.severity == "error" for problem in problems))


@contextmanager
def _warnings_as_problems(path: Path, problems: list[Problem]) -> Iterator[None]:
    """What a reader had to guess or leave out belongs in the report."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            problem = Problem("warning", READING, record.getMessage(), str(path))
            if problem not in problems:
                problems.append(problem)

    logger, collector = logging.getLogger("motet"), Collector(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)


def _lack_of_targets(split: Inspection) -> list[Problem]:
    """Most often the column is there, under a name that isn't known. Pairs need no other target."""
    names = split.table.column_names
    if {"text", "label"} & set(names) or len(audio_columns(split.table)) != 1:
        return []
    message = (
        f"It has only the columns {', '.join(names)}. To train a recognizer or a classifier, "
        "name one 'text' or 'label'."
    )
    return [Problem("warning", "no text or label", message, split.raw.name)]


def _figures(splits: list[Inspection]) -> dict[str, Any]:
    return {
        "utterances": sum(len(split.table) for split in splits),
        "seconds": round(sum(float(split.durations.sum()) for split in splits), 6),
        "speakers": len({name for split in splits for name in split.distinct("speaker")}),
        "labels": len({name for split in splits for name in split.distinct("label")}),
        "words": sum(split.words for split in splits),
        "sample_rates": dict(sum((split.sample_rates for split in splits), Counter())),
        "characters": dict(sum((split.characters for split in splits), Counter())),
    }


def _summary(split: Inspection) -> str:
    figures, stated = _figures([split]), stated_splits(split.table)
    rows = [
        ("columns", ", ".join(split.table.column_names)),
        ("utterances", f"{figures['utterances']:,}"),
        ("hours", f"{figures['seconds'] / 3600:,.2f} ({figures['seconds']:,.1f} s)"),
        ("speakers", f"{figures['speakers']:,}" if figures["speakers"] else "none named"),
        ("splits", ", ".join(f"{name} ({len(part):,})" for name, part in stated.items())),
        *((name, f"{figures[name]:,}") for name in ("labels", "words") if figures[name]),
        ("sample rates", _counts(split.sample_rates, " Hz")),
        ("channels", _counts(split.channels, "")),
        ("characters", _characters(split.characters)),
    ]
    lines = [printable(split.raw.name), table((row for row in rows if row[1]), "  ")]
    if (durations := split.durations[split.durations > 0]).size:
        lines += ["  durations", table(_histogram(durations), "    ")]
    return "\n".join(lines)


def _counts(counts: Counter[int], unit: str) -> str:
    return ", ".join(f"{value}{unit} ({count:,})" for value, count in counts.most_common())


def _characters(counts: Counter[str]) -> str:
    """Those that print as nothing, or on top of their neighbour, go by number."""
    shown = sorted(char for char, _ in counts.most_common(CHARACTERS_SHOWN) if char != " ")
    names = [f"U+{ord(c):04X}" if unicodedata.category(c)[0] in "CMZ" else c for c in shown]
    if len(counts) > CHARACTERS_SHOWN:
        names.append(f"and {len(counts) - CHARACTERS_SHOWN:,} more")
    return " ".join(names)


def _histogram(durations: np.ndarray) -> list[tuple[str, str, str]]:
    counts, _ = np.histogram(durations, BIN_EDGES)
    bins = [
        (
            f"{low:g}-{high:g} s" if high < np.inf else f"{low:g} s or more",
            f"{count:,}".rjust(len(f"{counts.max():,}")),
            "#" * int(np.ceil(BAR_WIDTH * count / counts.max())),
        )
        for (low, high), count in zip(pairwise(BIN_EDGES), counts, strict=True)
    ]
    filled = np.flatnonzero(counts)
    return bins[filled[0] : filled[-1] + 1]


def _line(problem: Problem, units: dict[str, str]) -> str:
    if problem.file not in units or problem.kind == READING:
        return printable(f"{problem.severity}: {problem.message}")
    row = f", {units[problem.file]} {problem.row}, id {problem.id}" if problem.row else ""
    line = f"{problem.severity}: {problem.file}{row}: {problem.kind}: {problem.message}"
    return printable(line.replace("\n", "\\n"))


def _verdict(problems: list[Problem], splits: list[Inspection]) -> str:
    if not problems:
        return "No problems."
    lines = [""]
    for severity in ("error", "warning"):
        kinds = Counter(problem.kind for problem in problems if problem.severity == severity)
        if kinds:
            detail = ", ".join(f"{kind} ({count:,})" for kind, count in kinds.most_common())
            lines.append(f"{kinds.total():,} {severity}{'s' * (kinds.total() > 1)}: {detail}")
    missing = Counter(problem.file for problem in problems if problem.kind == "missing audio")
    if any(missing[split.raw.name] >= len(split.table) > 0 for split in splits):
        lines.append("No audio was found. If its paths start elsewhere, give --data_root.")
    return "\n".join(lines)
