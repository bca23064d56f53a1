"""`motet export`: a model folder from a run's checkpoint."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a run's output folder")
    parser.add_argument(
        "-o", "--output", type=Path, help="the model's folder; RUN/model by default"
    )
    parser.add_argument(
        "--checkpoint",
        type=Path,
        help="a checkpoint or a folder of them; by default the run's best, or else its newest",
    )


def run(args: argparse.Namespace) -> int:
    target = args.output or args.run / "model"
    if not (args.output or args.checkpoint) and target.is_dir() and _has_finished(args.run):
        # That one has the test scores, and may be an average of several checkpoints.
        print(f"The run has finished and wrote {target} itself. For another, pass --output.")
        return 0
    from motet.core.inference.runs import export_run

    checkpoint = export_run(args.run, target, args.checkpoint)
    epoch, step = (checkpoint.meta.get(key) for key in ("epoch", "optimizer_step"))
    print(f"Wrote {target} from {checkpoint.path.name} (epoch {epoch}, update {step}).")
    return 0


def _has_finished(run: Path) -> bool:
    try:
        return json.loads((run / "status.json").read_bytes())["state"] == "finished"
    except (OSError, ValueError, KeyError, TypeError):
        return False
