"""`motet new`: copy a template into a folder."""

import argparse
import shlex
import shutil
from pathlib import Path

from motet.core.cli import catalog
from motet.utils.errors import InputError, did_you_mean


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("template", help="a template's name, from `motet list`")
    parser.add_argument("folder", type=Path, help="where the copy goes; no file is overwritten")


def run(args: argparse.Namespace) -> int:
    templates = {entry.name: entry.folder for entry in catalog.templates()}
    if args.template not in templates:
        hint = did_you_mean(args.template, templates) or f" There are: {', '.join(templates)}."
        raise InputError(f"There is no template '{args.template}'.{hint}")
    copies = {
        args.folder / file.name: file
        for file in sorted(templates[args.template].iterdir())
        if file.is_file() and file.name != "__init__.py"
    }
    if taken := [copy for copy in copies if copy.exists() or copy.is_symlink()]:
        raise InputError(f"{taken[0]} exists already. Choose another folder.")
    args.folder.mkdir(parents=True, exist_ok=True)
    for copy, file in copies.items():
        shutil.copyfile(file, copy)
    # With ./, because a bare name could be taken for a flag or read as the template's.
    folder = shlex.quote(str(args.folder) if args.folder.is_absolute() else f"./{args.folder}")
    print(
        f"Wrote {', '.join(copy.name for copy in copies)} to {args.folder}.\n\n"
        f"Try it on the demo data:  motet run {folder}\n"
        f"Train on your own:        motet run {folder} --train_data MANIFEST"
    )
    return 0
