"""`motet status`."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

from motet.core.cli.terminal import print_json, table
from motet.core.report.wording import bytes_text, duration_text, score_text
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
            facts: Record = {"scores": each.scores, "checkpoints": each.checkpoints}
            facts |= {"last_update": each.last_update or None, "speed": each.last_speed or None}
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
    spent, left = run.seconds, _seconds_left(run)
    times = [
        spent and f"{duration_text(spent)} spent",
        left and f"about {duration_text(left)} to go",
    ]
    if spent or left:
        yield "time", ", ".join(text for text in times if text)
    if run.last_speed:
        yield "speed", _speed(run.last_speed)
    if status.get("updated"):
        yield "updated", f"{duration_text(max(time.time() - status['updated'], 0))} ago"
    if (best := status.get("best")) and best.get("key"):
        label = "best" if run.ranking_stage == "valid" else f"best {run.ranking_stage}"
        yield label, f"{best['key']} {score_text(best.get('value'))} at {_place(best, run)}"
    if run.last_update:
        yield "last update", _scores(run.last_update)
    latest = {stage_of(record): record for record in run.metrics}
    for stage, record in latest.items():
        yield stage if stage.startswith("final") else f"last {stage}", _scores(record)
    checkpoints = [_checkpoint(each, run) for each in run.checkpoints]
    yield from _labelled("checkpoints", checkpoints or ["none"])
    if (run.folder / "model").is_dir():
        yield "model", str(run.folder / "model")


def _seconds_left(run: Run) -> float:
    """Until the last epoch or the last update, whichever comes first."""
    status, step = run.status, run.optimizer_step
    if run.is_over:
        return 0
    timings = [record for record in run.timings if record.get("stage") in ("train", "valid")]
    spent = sum(record.get("seconds") or 0 for record in timings)
    estimates, per_update = [], None
    if timings and timings[-1].get("optimizer_step"):
        per_update = spent / timings[-1]["optimizer_step"]
    elif rate := run.last_speed.get("updates_per_second"):
        per_update = 1 / rate
    if per_update and step and status.get("optimizer_steps"):
        estimates.append(per_update * (status["optimizer_steps"] - step))
    if (done := _epochs_done(run)) and status.get("epochs"):
        if per_update and step and run.last_speed:
            estimates.append((status["epochs"] - done) * per_update * step / done)
        elif timings:
            epochs = {record.get("epoch") for record in timings}
            estimates.append((status["epochs"] - done) * spent / len(epochs))
    return max(min(estimates, default=0), 0)


def _epochs_done(run: Run) -> float | None:
    status = run.status
    if status.get("epoch") and status.get("stage") == "train" and status.get("steps"):
        return status["epoch"] - 1 + (status.get("step") or 0) / status["steps"]
    return None if run.validates_within_epochs else status.get("epoch")


def _speed(speed: Record) -> str:
    parts = [f"{score_text(speed.get('updates_per_second'))} updates a second"]
    if audio := speed.get("audio_seconds_per_second"):
        parts.append(f"{score_text(audio)} s of audio a second")
    if memory := speed.get("memory_bytes"):
        parts.append(f"{bytes_text(memory)} of memory")
    return ", ".join(parts)


def _place(record: Record, run: Run) -> str:
    epoch, step = f"epoch {record.get('epoch')}", record.get("optimizer_step")
    return f"{epoch}, update {step:,}" if step and run.validates_within_epochs else epoch


def _checkpoint(checkpoint: Record, run: Run) -> str:
    if not checkpoint["whole"]:
        return f"{checkpoint['name']}  damaged"
    meta = checkpoint["meta"]
    place = f"{'after' if meta.get('end_of_epoch') else 'within'} {_place(meta, run)}"
    place += " (with parts that this disk lacks)" * ("parts_elsewhere" in checkpoint)
    return f"{checkpoint['name']}  {bytes_text(checkpoint['bytes'])}  {place}  {_scores(meta)}"


def _scores(record: Record) -> str:
    return ", ".join(f"{name} {score_text(value)}" for name, value in scores_in(record).items())


def _labelled(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]
