"""`motet transcribe`: recordings to text, word times or subtitles."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from motet.core.cli import live
from motet.core.cli.inputs import (
    Inputs,
    add_model_arguments,
    add_recognizer_arguments,
    file_name,
    open_model,
    refuse_data,
)
from motet.core.cli.terminal import printable
from motet.core.inference import formats
from motet.core.inference.transcript import Transcript
from motet.utils.errors import InputError
from motet.utils.files import is_stream
from motet.utils.outputs import WrittenFiles, check_text_output, refuse_inputs, text_output

LINES = {"text": formats.as_text, "ctm": formats.as_ctm}
SUBTITLES = {"srt": formats.as_srt, "vtt": formats.as_vtt}
FORMATS = (*LINES, "json", *SUBTITLES)

Results = Iterable[tuple[str, Transcript]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_recognizer_arguments(parser)
    parser.add_argument("--language", metavar="CODE", help="for Whisper; detected by default")
    parser.add_argument(
        "--format", choices=FORMATS, help="by default the output's suffix, or else `id text` lines"
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="a file; or for subtitles, a folder that gets one each"
    )
    parser.add_argument(
        "--force", action="store_true", help="replace subtitles in that folder that were edited"
    )
    parser.add_argument(
        "--stream",
        action="store_true",
        help="write while listening; the input - is raw 16-bit mono samples on standard input",
    )
    parser.add_argument(
        "--vad", action="store_true", help="skip what a detector finds no speech in"
    )
    parser.add_argument("--sample_rate", type=int, help="of those samples; the model's by default")


def run(args: argparse.Namespace) -> int:
    output: Path | None = args.output
    suffix = output.suffix[1:].lower() if output else ""
    form = args.format or (suffix if suffix in FORMATS else "text")
    if args.vad and args.stream:
        raise InputError("--vad needs whole recordings, so it doesn't go with --stream.")
    inputs = live.read_inputs(args)
    if output and form in SUBTITLES and suffix != form and not is_stream(output):
        _write_subtitles(args, inputs, output, form)
    elif form in SUBTITLES and len(inputs.items) > 1:
        raise InputError(f"Each recording needs an .{form} file of its own. Pass --output FOLDER.")
    elif output:
        _write_file(args, inputs, output, form)
    elif inputs.items:
        if args.stream and form == "text":
            texts = live.growing_lines(args, inputs)
        else:
            texts = _formatted(_transcribe(args, inputs), form)
        for text in texts:
            print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
    return inputs.exit_status


def _transcribe(args: argparse.Namespace, inputs: Inputs) -> Iterator[tuple[str, Transcript]]:
    if not inputs.items:
        return iter(())
    if args.stream:
        return inputs.paired_with(live.transcripts(args, inputs))
    model = open_model(args, "transcribe")
    if args.vad:
        from motet.core.segmenting.detector import Detector
        from motet.core.segmenting.speech_only import transcribe_speech

        return inputs.paired_with(transcribe_speech(model, Detector(), inputs.audios))
    return inputs.paired_with(model.transcribe_each(inputs.audios))


def _paths_read(args: argparse.Namespace, inputs: Inputs) -> Iterator[Path]:
    return chain(inputs.paths_read(args.model), [args.hotwords] if args.hotwords else [])


def _write_file(args: argparse.Namespace, inputs: Inputs, output: Path, form: str) -> None:
    check_text_output(output, _paths_read(args, inputs))
    refuse_data(output)
    results = _transcribe(args, inputs)
    # If every input fails, an older output stays.
    if first := next(results, None):
        with text_output(output) as file:
            file.writelines(_formatted(chain([first], results), form))


def _write_subtitles(args: argparse.Namespace, inputs: Inputs, folder: Path, form: str) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. --output takes a folder, or a name with .{form}.")
    paths = {item.id: folder / f"{file_name(item.id)}.{form}" for item in inputs.items}
    files = (path for path in _paths_read(args, inputs) if path.is_file())
    refuse_inputs(paths.values(), files)
    written = WrittenFiles(folder)
    for name, transcript in _transcribe(args, inputs):
        try:
            with written.writing(paths[name], args.force) as temporary:
                temporary.write_text(SUBTITLES[form](transcript), encoding="utf-8")
        except InputError as error:
            inputs.fail(str(error))


def _formatted(results: Results, form: str) -> Iterator[str]:
    if form == "json":
        yield "["
        for index, result in enumerate(results):
            yield f"{',' if index else ''}\n{formats.as_json(*result)}"
        yield "\n]\n"
    elif form in SUBTITLES:
        yield from (SUBTITLES[form](transcript) for _, transcript in results)
    else:
        yield from (LINES[form](*result) for result in results)
