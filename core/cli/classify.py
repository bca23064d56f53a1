"""`motet classify`: a label for each recording."""

import argparse
import sys

from motet.core.cli.inputs import Inputs, add_model_arguments, open_model
from motet.core.cli.terminal import print_json, printable
from motet.core.inference.formats import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print every label's probability too")


def run(args: argparse.Namespace) -> int:
    inputs = Inputs(args.inputs, args.data_root)
    if not inputs.items:
        return inputs.exit_status
    results = inputs.paired_with(open_model(args, "classify").classify_each(inputs.audios))
    if args.json:
        print_json([{"id": id, "label": x, "probabilities": x.probabilities} for id, x in results])
    else:
        for line in (as_text(*result) for result in results):
            print(printable(line) if sys.stdout.isatty() else line, end="", flush=True)
    return inputs.exit_status
