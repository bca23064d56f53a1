"""`motet run`: start a recipe's training script."""

import argparse
import os
import signal
import subprocess
import sys

from motet.core.cli import catalog
from motet.core.runs.contents import SHIPPED_RECIPE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "motet run NAME_OR_FOLDER [YAML] [--nproc N] [--KEY VALUE ...]"
    parser.add_argument("--nproc", metavar="N", help="start this many ranks")
    parser.add_argument(
        "name", metavar="NAME_OR_FOLDER", help="a name from `motet list`, a folder or a YAML file"
    )
    parser.add_argument(
        "flags",
        nargs=argparse.REMAINDER,
        default=[],
        help="go to the training script; `motet run NAME --help` lists them",
    ).required = False


def run(args: argparse.Namespace) -> int:
    flags = list(args.flags)
    names_yaml = flags and flags[0].endswith((".yaml", ".yml")) and not flags[0].startswith("-")
    entry = catalog.find(args.name, flags.pop(0) if names_yaml else None)
    ranks = ["--nproc", args.nproc] if args.nproc else []
    paths = map(str, (entry.script.absolute(), entry.yaml.absolute()))
    if entry.is_shipped:
        os.environ[SHIPPED_RECIPE] = str(entry.yaml.absolute())
    command = [sys.executable, *paths, *ranks, *flags]
    if os.name == "posix":
        # The script takes this process's place, so a scheduler's signals and the exit code are its.
        os.execv(sys.executable, command)
    # On Windows exec returns to the shell at once, and splits arguments at spaces.
    with subprocess.Popen(command) as script:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The script hears Ctrl-C too, and saves.
        return script.wait()
