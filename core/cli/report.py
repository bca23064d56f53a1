"""`motet report`."""

import argparse
from pathlib import Path

from motet.core.report.page import render
from motet.core.runs.reading import find_runs
from motet.utils.errors import InputError
from motet.utils.files import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", type=Path, help="output folders, or a folder of them")
    add("-o", "--output", type=Path, default=Path("report.html"), help="the page (report.html)")
    add("--worst", metavar="N", type=int, default=10, help="utterances shown for each run (10)")
    add("--no-audio", action="store_true", help="leave the recordings out of the page")


def run(args: argparse.Namespace) -> int:
    page = args.output / "report.html" if args.output.is_dir() else args.output
    if args.worst < 0:
        raise InputError("--worst is a count, from 0.")
    if page.exists() and page.suffix not in (".html", ".htm"):
        raise InputError(f"The report would overwrite {page}. Give --output a name with .html.")
    write_text(page, render(find_runs(args.runs), args.worst, with_audio=not args.no_audio))
    print(page)
    return 0
