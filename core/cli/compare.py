"""`motet compare`."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from motet.core.cli.terminal import print_json, table
from motet.core.report.wording import duration_text, score_text, setting_text
from motet.core.runs.reading import Run, differing_settings, find_runs
from motet.utils.errors import InputError, did_you_mean


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", type=Path, help="output folders, or a folder of them"
    )
    parser.add_argument("--sort", metavar="SCORE", help="order by this score, lowest first")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")


def run(args: argparse.Namespace) -> int:
    runs = find_runs(args.runs)
    if args.sort:
        names = _score_names(runs)
        key = next((name for name in names if f" {name}".endswith(f" {args.sort}")), None)
        if key is None:
            raise InputError(f"No run has a score '{args.sort}'.{did_you_mean(args.sort, names)}")
        runs.sort(key=lambda each: (each.scores.get(key) is None, each.scores.get(key) or 0))
    if args.json:
        settings = differing_settings(runs)
        print_json(
            [
                {
                    "run": str(each.folder),
                    "state": each.status["state"],
                    "settings": {key: values[number] for key, values in settings.items()},
                    "scores": each.scores,
                }
                for number, each in enumerate(runs)
            ]
        )
    else:
        print(comparison(runs))
    return 0


def comparison(runs: Sequence[Run]) -> str:
    """A table of the settings that differ, and the scores."""
    settings, names = differing_settings(runs), _score_names(runs)
    columns = [
        ["run", *(each.name for each in runs)],
        *([key, *map(setting_text, values)] for key, values in settings.items()),
        *([name, *(score_text(each.scores.get(name)) for each in runs)] for name in names),
        ["time", *(duration_text(each.seconds) for each in runs)],
        ["state", *(each.status["state"] for each in runs)],
    ]
    # A sweep reads best with a row for each run, and two unlike recipes with a column for each.
    layouts = table(zip(*columns, strict=True)), table(columns)
    room = shutil.get_terminal_size((120, 24)).columns
    return min(layouts, key=lambda text: max(room, *map(len, text.splitlines())))


def _score_names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for each in runs for name in each.scores))
