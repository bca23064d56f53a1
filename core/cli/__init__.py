"""The `motet` command.

A verb is a module here with `add_arguments(parser)` and `run(args)`, which returns the exit
status. Only the verb that was asked for is imported, so that the light ones start at once.
A verb that sets a default for `other_flags` gets the arguments that it doesn't know there.
Once `motet list` has run, `list` in this file is that module and not the built-in.
"""

import argparse
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from motet.core.data.manifests.annotations.options import HELP, span_options
from motet.utils.encoding import default_encoding
from motet.utils.errors import InputError, MotetError, did_you_mean

__all__ = ["main"]

VERBS = {
    "list": "show the recipes and templates",
    "new": "copy a template into a folder of your own",
    "run": "run a recipe, a template or a folder",
    "sweep": "run a recipe with many settings, and name the best",
    "prepare": "make a manifest from recordings",
    "pack": "write a corpus as tar or Parquet shards",
    "segment": "cut long recordings into utterances",
    "check": "find faults in a manifest and its audio",
    "status": "show a run's state, progress, best score and checkpoints",
    "compare": "show the settings that differ between runs, beside their scores",
    "report": "write one HTML page about one or more runs",
    "export": "write a run's model, even before it has finished, or convert one to ONNX",
    "transcribe": "turn recordings into text",
    "align": "find when each word of a text is spoken",
    "classify": "label recordings",
    "verify": "tell whether recordings are of one speaker",
    "enhance": "remove noise from recordings",
    "evaluate": "score a model on your data",
    "score": "score transcripts against their references",
}
READ_SPANS = {"prepare", "pack", "check", "segment", "transcribe", "evaluate"}
READ_TEXT = {*READ_SPANS, "align", "classify", "verify", "enhance", "score"}
# What a shell reports for a process that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141


class Parser(argparse.ArgumentParser):
    """Takes the words of a flag joined by `_`, as recipes have them, or by `-`."""

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        flags = [re.split("[_-]", name[2:]) for name in names if name.startswith("--")]
        others = [f"--{joint.join(words)}" for words in flags for joint in "_-"]
        return super().add_argument(*dict.fromkeys([*names, *others]), **options)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _dispatch(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except (MotetError, OSError) as error:
        print(f"motet: {_message(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


def _dispatch(argv: Sequence[str]) -> int:
    verb, *arguments = argv or ["--help"]
    if verb == "help" and arguments:
        verb, arguments = arguments[0], ["--help"]
    if verb in ("-h", "--help", "help"):
        print(_usage())
        return 0
    if verb == "--version":
        from importlib.metadata import version

        print("motet", version("motet"))
        return 0
    if verb not in VERBS:
        hint = did_you_mean(verb, VERBS) or " See `motet --help`."
        raise InputError(f"There is no command '{verb}'.{hint}")
    parser = parser_of(verb)
    if parser.get_default("other_flags") is None:
        args = parser.parse_args(arguments)
    else:
        args, args.other_flags = parser.parse_known_args(arguments)
    spans = {name: getattr(args, name, None) for name in HELP}
    with default_encoding(getattr(args, "encoding", None)), span_options(**spans):
        return importlib.import_module(f"{__name__}.{verb}").run(args)


def parser_of(verb: str) -> Parser:
    parser = Parser(f"motet {verb}", description=VERBS[verb], allow_abbrev=False)
    importlib.import_module(f"{__name__}.{verb}").add_arguments(parser)
    if verb in READ_TEXT:
        parser.add_argument(
            "--encoding", help="of text files that aren't UTF-8; detected by default"
        )
    if verb in READ_SPANS:
        parser.add_argument("--spans_from", metavar="ENDING", help=HELP["spans_from"])
        parser.add_argument("--tiers", metavar="NAMES", help=HELP["tiers"])
        parser.add_argument("--join_seconds", metavar="S", type=float, help=HELP["join_seconds"])
    return parser


def _usage() -> str:
    commands = "\n".join(f"  {verb:<12}{purpose}" for verb, purpose in VERBS.items())
    return (
        "usage: motet COMMAND [arguments]\n\nTrain speech models and use them.\n\n"
        f"{commands}\n\n`motet COMMAND --help` describes a command; `motet --version` this release."
    )


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}."
    return str(error)
