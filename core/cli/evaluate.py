"""`motet evaluate`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from motet.core.cli.inputs import add_model_arguments, add_recognizer_arguments, open_model
from motet.core.cli.terminal import print_json, table
from motet.core.data.manifests.annotations.options import spans_by_default
from motet.core.report.wording import score_text
from motet.core.runs.contents import RECIPE
from motet.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "motet evaluate MODEL DATA... [options]"
    parser.epilog = "Each input is a set, and must have references: texts, labels or clean audio."
    add_model_arguments(parser)
    add_recognizer_arguments(parser)
    add = parser.add_argument
    add("--normalize", action="store_true", help="ignore case and punctuation")
    add("--language", metavar="CODE", help="normalize by its rules; Whisper is told it")
    add("--label_column", metavar="NAME", help="of labels or speakers; the model's by default")
    add(
        "--on_bad_audio",
        choices=("stop", "skip"),
        default="stop",
        help="what audio that can't be opened does (stop)",
    )
    add("--json", action="store_true", help="print an object with all scores for each set")


def run(args: argparse.Namespace) -> int:
    from motet.core.data import read_manifest
    from motet.core.data.manifests.forms import locate
    from motet.core.evaluation.base import ScoringOptions
    from motet.core.evaluation.scorers import scorer_for

    paths = {str(path): locate(path) for path in args.inputs}
    model = open_model(args)
    with spans_by_default(hasattr(model, "transcribe")):
        tables = {name: read_manifest(paths[name], args.data_root, measure=False) for name in paths}
    options = ScoringOptions(
        normalize=args.normalize,
        language=args.language,
        label_column=args.label_column,
        skip_bad_audio=args.on_bad_audio == "skip",
        recipe=_recipe_of(Path(args.model).expanduser()),
        trust_code=args.trust_code,
    )
    # Every set is checked before any is scored.
    scorers, scores = {}, {}
    for name, rows in tables.items():
        with _blaming(name):
            scorers[name] = scorer_for(model, name, rows, options)
    for name, scorer in scorers.items():
        with _blaming(name):
            scores[name] = scorer.run()
    if args.json:
        print_json(scores)
        return 0
    counts = [key for key in ("failed", "skipped") if any(each[key] for each in scores.values())]
    keys = ["utterances", *counts, *scorer.main_scores]
    lines = ([name, *(score_text(each[key]) for key in keys)] for name, each in scores.items())
    print(table([["set", *keys], *lines]))
    return 0


def _recipe_of(model: Path) -> Path | None:
    """The recipe of the run that this is, or that this is the model of."""
    run = model.resolve().parent if model.resolve().name == "model" else model
    return run / RECIPE if (run / RECIPE).is_file() else None


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
