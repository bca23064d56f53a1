"""`motet enhance`: recordings with less noise."""

import argparse
from pathlib import Path
from typing import Any

from motet.core.cli.inputs import Input, Inputs, add_model_arguments, file_name, open_model
from motet.core.cli.terminal import printable
from motet.utils.errors import InputError
from motet.utils.outputs import WrittenFiles, refuse_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("enhanced"),
        help="a .wav, .flac, .ogg or .mp3 file, or a folder of ID.wav; ./enhanced by default",
    )
    parser.add_argument(
        "--force", action="store_true", help="replace audio that Motet didn't write, except inputs"
    )


def run(args: argparse.Namespace) -> int:
    from motet.core.inference.enhancer import check_format

    written = WrittenFiles(args.output.parent if _is_file(args.output) else args.output)
    inputs = Inputs(args.inputs, args.data_root, written)
    if not inputs.items:
        return inputs.exit_status
    targets = _targets(inputs.items, args.output)
    refuse_inputs(targets, inputs.paths_read(args.model))
    model = open_model(args, "enhance")

    def enhance(audio: Any, target: Path) -> Path | InputError:
        try:
            check_format(target)
            with written.writing(target, args.force) as temporary:
                model.enhance_file(audio, temporary)
        except InputError as error:
            return error
        return target

    for _, target in inputs.paired_with(map(enhance, inputs.audios, targets)):
        print(printable(str(target)), flush=True)
    return inputs.exit_status


def _is_file(output: Path) -> bool:
    from motet.core.data.tables import AUDIO_FILE

    return not output.is_dir() and (output.exists() or bool(AUDIO_FILE.search(output.name)))


def _targets(items: list[Input], output: Path) -> list[Path]:
    if not _is_file(output):
        return [output / f"{file_name(item.id)}.wav" for item in items]
    if len(items) > 1:
        raise InputError(f"{len(items)} recordings don't fit into {output}. Name a folder.")
    return [output]
