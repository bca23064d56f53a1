"""`motet verify`: whether recordings are of the first one's speaker."""

import argparse

from motet.core.cli.inputs import Inputs, add_model_arguments, open_model
from motet.core.cli.terminal import print_json, table, warn
from motet.utils.errors import InputError

WORDS = {True: "same", False: "different", None: ""}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.epilog = (
        "The first input is the known speaker: a recording, or a folder or manifest of several. "
        "Each recording of the other inputs is compared with it."
    )
    parser.add_argument("--threshold", type=float, help="least cosine of one speaker, from -1 to 1")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    if len(args.inputs) < 2:
        raise InputError("Name the known speaker's recording, and at least one to compare with it.")
    if args.threshold is not None and not -1 <= args.threshold <= 1:
        raise InputError(f"--threshold is a cosine, from -1 to 1, not {args.threshold}.")
    known, others = Inputs(args.inputs[:1], args.data_root), Inputs(args.inputs[1:], args.data_root)
    if not known.items or not others.items:
        return 1
    model = open_model(args, "verify")
    voice = model.embed(known.audios)
    verdicts = [
        (id, model.compare(voice, embedding, args.threshold))
        for id, embedding in others.paired_with(model.embed_each(others.audios))
    ]
    if args.json:
        print_json([{"id": id, **vars(verdict), "same": verdict.same} for id, verdict in verdicts])
    elif verdicts:
        print(table((id, f"{verdict.score:.4f}", WORDS[verdict.same]) for id, verdict in verdicts))
    if args.threshold is None and model.threshold is None:
        warn("The model has no threshold of its own. For a decision, pass --threshold.")
    return others.exit_status
