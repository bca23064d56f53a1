"""`motet report`: write an HTML page about runs."""

import argparse
from pathlib import Path

from motet.core.report.page import render
from motet.core.runs.reading import find_runs
from motet.utils.errors import InputError
from motet.utils.files import is_stream
from motet.utils.outputs import WrittenFiles

HEADING = b"<small>Motet report</small>"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", type=Path, help="output folders, or a folder of them")
    add("-o", "--output", type=Path, default=Path("report.html"), help="the page (report.html)")
    add("--force", action="store_true", help="replace a page that is not Motet's, or was edited")
    add("--worst", metavar="N", type=int, default=10, help="utterances shown for each run (10)")
    add("--no-audio", action="store_true", help="leave the recordings out of the page")


def run(args: argparse.Namespace) -> int:
    page = args.output / "report.html" if args.output.is_dir() else args.output
    if args.worst < 0:
        raise InputError("--worst is a count, from 0.")
    if page.is_file() and not is_stream(page) and page.resolve().suffix not in (".html", ".htm"):
        raise InputError(f"The report would overwrite {page}. Give --output a name with .html.")
    text = render(find_runs(args.runs), args.worst, with_audio=not args.no_audio)
    written = WrittenFiles(page.parent)
    # A report from another machine or an older release is in no record.
    is_report = page.is_file() and not written.lists(page) and HEADING in page.read_bytes()
    with written.writing(page, args.force or is_report) as temporary:
        temporary.write_text(text, encoding="utf-8")
    print(page)
    return 0
