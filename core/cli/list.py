"""`motet list`."""

import argparse

from motet.core.cli import catalog
from motet.core.cli.terminal import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each name can be given to `motet run`."


def run(args: argparse.Namespace) -> int:
    sections = {
        "Templates: `motet run NAME`, or `motet new NAME FOLDER` for a copy": catalog.templates(),
        "Recipes: `motet run NAME --data_folder CORPUS`": catalog.recipes(),
    }
    blocks = (
        f"{title}\n{table([(entry.name, entry.description) for entry in entries], indent='  ')}"
        for title, entries in sections.items()
    )
    print(*blocks, sep="\n\n")
    return 0
