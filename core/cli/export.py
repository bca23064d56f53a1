"""`motet export`: a model folder from a run's checkpoint."""

import argparse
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
    from motet.core.inference.runs import export_run

    target = args.output or args.run / "model"
    checkpoint = export_run(args.run, target, args.checkpoint)
    epoch, step = (checkpoint.meta.get(key) for key in ("epoch", "optimizer_step"))
    print(f"Wrote {target} from {checkpoint.path.name} (epoch {epoch}, update {step}).")
    return 0
