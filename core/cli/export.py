"""`motet export`: a model folder from a run's checkpoint, or a model for another runtime."""

import argparse
import importlib.util
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from motet.utils.errors import InputError

ONNX_FORMATS = ("onnx", "sherpa-onnx")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's folder; with --format, also a model or a hub name")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="the model's folder; without --format, RUN/model by default",
    )
    parser.add_argument(
        "--checkpoint",
        type=Path,
        help="a checkpoint or a folder of them; by default the run's best, or else its newest",
    )
    parser.add_argument(
        "--format",
        choices=[*ONNX_FORMATS, "transformers"],
        help="write files that run without Motet; sherpa-onnx is ONNX that must load there",
    )
    parser.add_argument("--quantize", choices=["int8"], help="store ONNX weights in 8 bits")
    parser.add_argument(
        "--chunk_ms", type=int, help="a streaming model's chunk in ONNX; 0 for whole recordings"
    )
    parser.add_argument("--trust_code", action="store_true", help="let the model run its own code")


def run(args: argparse.Namespace) -> int:
    for flag in ("quantize", "chunk_ms"):
        if getattr(args, flag) is not None and args.format not in ONNX_FORMATS:
            raise InputError(f"--{flag} needs --format onnx.")
    if args.format:
        _export_for_other_runtime(args)
        return 0
    folder = Path(args.run)
    target = args.output or folder / "model"
    if not (args.output or args.checkpoint) and target.is_dir() and _has_finished(folder):
        # That one has the test scores, and may be an average of several checkpoints.
        print(f"The run has finished and wrote {target} itself. For another, pass --output.")
        return 0
    print(f"Wrote {target} from {_export_checkpoint(folder, target, args.checkpoint)}.")
    return 0


def _export_for_other_runtime(args: argparse.Namespace) -> None:
    if not args.output:
        raise InputError(f"--format {args.format} needs --output FOLDER.")
    source = Path(args.run).expanduser()
    if args.output.resolve() == source.resolve():
        raise InputError(f"{args.output} is the model to export. Choose another --output.")
    if _checkpoints_need(args.output, args.checkpoint or source):
        raise InputError(
            f"{args.output} holds the frozen weights that this run's checkpoints left out. "
            "Choose another --output."
        )
    from motet.core.shipping.folder import check_target, new_export_folder

    check_target(args.output)
    write = _write_transformers if args.format == "transformers" else _onnx_writer(args)
    model = _open_model(source, args)
    with new_export_folder(args.output, model) as folder:
        write(model, folder)
    print(f"Wrote {args.output}.")


def _onnx_writer(args: argparse.Namespace) -> Callable[[Any, Path], None]:
    for package in ("onnx", "onnxruntime", "onnxscript", "sherpa_onnx", "soxr"):
        if not importlib.util.find_spec(package):
            raise InputError(f"An ONNX export needs {package}: pip install 'motet[onnx]'.")
    from motet.core.shipping.onnx_export import export_onnx

    options = {"quantize": bool(args.quantize), "for_sherpa": args.format == "sherpa-onnx"}
    return partial(export_onnx, chunk_ms=args.chunk_ms, **options)


def _write_transformers(model: Any, folder: Path) -> None:
    from motet.core.shipping.samples import sample_recordings
    from motet.core.shipping.transformers import export_transformers

    export_transformers(model, folder, sample_recordings(model.sample_rate))


def _open_model(source: Path, args: argparse.Namespace) -> Any:
    """A finished run's own model, or else one from its checkpoint, which the run doesn't get."""
    from motet.core.inference import load_model

    load = partial(load_model, device="cpu", trust_code=args.trust_code)
    has_final_model = _has_finished(source) and (source / "model").is_dir()
    if not args.checkpoint and (has_final_model or not (source / "checkpoints").is_dir()):
        return load(args.run)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        print(f"Exporting {_export_checkpoint(source, folder, args.checkpoint)}.")
        return load(folder)


def _export_checkpoint(run: Path, target: Path, source: Path | None) -> str:
    """Write a model folder, and say which checkpoint it holds."""
    from motet.core.inference.runs import export_run

    checkpoint = export_run(run, target, source)
    epoch, step = (checkpoint.meta.get(key) for key in ("epoch", "optimizer_step"))
    return f"{checkpoint.path.name} (epoch {epoch}, update {step})"


def _checkpoints_need(folder: Path, checkpoints: Path) -> bool:
    """Whether the folder is a LoRA run's source, which its checkpoints name by its full path."""
    name = json.dumps(str(folder.resolve()))
    states = (file.read_text(encoding="utf-8") for file in checkpoints.glob("**/state.json"))
    return folder.exists() and any(name in state for state in states)


def _has_finished(run: Path) -> bool:
    try:
        return json.loads((run / "status.json").read_bytes())["state"] == "finished"
    except (OSError, ValueError, KeyError, TypeError):
        return False
