"""`motet align`: the times of a text's words in a recording."""

import argparse
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from motet.core.alignment.aligner import ForcedAlignment
from motet.core.cli.inputs import Inputs, add_model_options, open_model, refuse_data
from motet.core.cli.terminal import printable, warn
from motet.core.data.manifests.annotations.formats import is_annotation, parse
from motet.core.data.manifests.annotations.options import current_options
from motet.core.data.manifests.annotations.tiers import spans_of_tiers
from motet.core.data.manifests.encoding import read_bytes, to_utf8
from motet.core.inference import formats
from motet.core.metrics.alignment import counted
from motet.utils.errors import InputError
from motet.utils.files import is_stream
from motet.utils.outputs import WrittenFiles, check_text_output, text_output
from motet.utils.stores.urls import location

FORMATS: dict[str, Callable[[str, ForcedAlignment], str]] = {
    "ctm": lambda name, found: formats.as_ctm(name, found.transcript()),
    "json": lambda name, found: f"[\n{formats.as_json(name, found.transcript())}\n]\n",
    "text": lambda name, found: formats.as_text(name, found.spoken()),
    "srt": lambda _, found: formats.as_srt(found.spoken()),
    "vtt": lambda _, found: formats.as_vtt(found.spoken()),
    "textgrid": lambda _, found: formats.as_textgrid(found.spoken(), found.duration),
}
STANDARD_INPUT = Path("-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a CTC model: a folder, a finished run, or a Hugging Face name")
    add("audio", type=location, help="one recording, of any length")
    add(
        "text",
        type=location,
        help="a text file, subtitles or another annotation; - is standard input",
    )
    add("--format", type=str.lower, choices=FORMATS, help="by default the output's suffix, or ctm")
    add("-o", "--output", type=Path, help="a file; standard output by default")
    add("--tiers", metavar="NAMES", help="of a TextGrid or ELAN file that holds the text")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    output: Path | None = args.output
    suffix = output.suffix[1:].lower() if output else ""
    write = FORMATS[args.format or (suffix if suffix in FORMATS else "ctm")]
    text, inputs = _read_text(args.text), Inputs([args.audio], None)
    if inputs.failures:
        return 2
    if len(inputs.items) > 1:
        raise InputError(f"{args.audio} holds several recordings. For those, use `motet segment`.")
    if output:
        check_text_output(output, [args.text, *inputs.paths_read(args.model)])
        refuse_data(output)
        _refuse_annotation(output)
    [item] = inputs.items
    found = open_model(args, "align")._alignment(item.audio, text)
    with text_output(output) if output else nullcontext(sys.stdout) as file:
        result = write(item.id, found)
        file.write(printable(result) if file.isatty() else result)
    if unspoken := [word for word in found.words if word.is_unspoken]:
        warn(
            f"{len(unspoken):,} of {counted(len(found.words), 'word')} not heard, such as "
            f"{unspoken[0].text!r:.40} at {unspoken[0].start:.1f} s."
        )
    if found.omitted:
        start, end = max(found.omitted, key=lambda span: span[1] - span[0])
        warn(
            f"the text omits {sum(b - a for a, b in found.omitted):,.1f} s of speech, such as that "
            f"from {start:.1f} to {end:.1f} s."
        )
    return 0


def _refuse_annotation(output: Path) -> None:
    if not output.is_file() or is_stream(output) or output in WrittenFiles(output.parent):
        return
    if is_annotation(output, to_utf8(read_bytes(output), output)):
        raise InputError(
            f"{output} is already there, and Motet didn't write it or it was changed since. "
            "Choose another --output."
        )


def _read_text(path: Path) -> str:
    """Of an annotation, only the words count: each span is a line."""
    data = to_utf8(sys.stdin.buffer.read() if path == STANDARD_INPUT else read_bytes(path), path)
    text = data.decode()
    if is_annotation(path, data):
        spans = spans_of_tiers({path: parse(path, data).tiers}, current_options().tiers)[path]
        if len({span.recording for span in spans}) > 1:
            raise InputError(f"{path} covers several recordings. For those, use `motet segment`.")
        text = "\n".join(span.text or "" for span in sorted(spans, key=lambda span: span[:2]))
    if not text.strip():
        raise InputError(f"{path} holds no text.")
    return text
