"""`motet status`."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

from motet.core.cli.terminal import print_json, table
from motet.core.report.wording import duration_text, score_text
from motet.core.runs.reading import Run, find_runs, scores_in, stage_of
from motet.core.runs.records import Record

ADVICE = {
    "killed": "its job ended without a word; the same command resumes it",
    "preempted": "the same command resumes it",
    "failed": "log.txt has more",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", type=Path, help="an output folder, or a folder of them"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON object for each run")


def run(args: argparse.Namespace) -> int:
    runs = find_runs(args.runs)
    if args.json:
        for each in runs:
            facts = {"scores": each.scores, "checkpoints": each.checkpoints}
            print_json({"run": str(each.folder), **each.status, **facts})
    else:
        print(*(table(_rows(each)) for each in runs), sep="\n\n")
    return 0


def _rows(run: Run) -> Iterator[tuple[str, str]]:
    status = run.status
    state = status["state"]
    yield "run", str(run.folder)
    note = status.get("holder") if state == "running" else ADVICE.get(state)
    yield "state", f"{state}: {note}" if note else state
    yield from _labelled("cause", (status.get("cause") or "").strip().splitlines()[-6:])
    if run.progress:
        yield "progress", run.progress
    if run.seconds:
        yield "time", f"{duration_text(run.seconds)} spent{_time_left(run)}"
    if status.get("updated"):
        yield "updated", f"{duration_text(max(time.time() - status['updated'], 0))} ago"
    if (best := status.get("best")) and best.get("key"):
        yield "best", f"{best['key']} {score_text(best.get('value'))} at epoch {best.get('epoch')}"
    latest = {stage_of(record): record for record in run.metrics}
    for stage, record in latest.items():
        yield stage if stage.startswith("final") else f"last {stage}", _scores(record)
    yield from _labelled("checkpoints", [_checkpoint(each) for each in run.checkpoints] or ["none"])
    if (run.folder / "model").is_dir():
        yield "model", str(run.folder / "model")


def _time_left(run: Run) -> str:
    epochs = [record for record in run.timings if record.get("stage") in ("train", "valid")]
    done = {record.get("epoch") for record in epochs}
    status = run.status
    if status["state"] == "finished" or not (done and status.get("epochs") and status.get("epoch")):
        return ""
    left = status["epochs"] - status["epoch"]
    if status.get("stage") == "train" and status.get("steps"):
        left += 1 - (status.get("step") or 0) / status["steps"]
    seconds = left * sum(record.get("seconds") or 0 for record in epochs) / len(done)
    return f", about {duration_text(seconds)} to go" if seconds > 0 else ""


def _checkpoint(checkpoint: Record) -> str:
    if not checkpoint["whole"]:
        return f"{checkpoint['name']}  damaged"
    meta = checkpoint["meta"]
    place = f"{'after' if meta.get('end_of_epoch') else 'within'} epoch {meta.get('epoch')}"
    return f"{checkpoint['name']}  {checkpoint['bytes'] / 1e6:,.1f} MB  {place}  {_scores(meta)}"


def _scores(record: Record) -> str:
    return ", ".join(f"{name} {score_text(value)}" for name, value in scores_in(record).items())


def _labelled(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]
