"""Chooses the report's charts: scores by stage, and what was logged by update."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from motet.core.report.charts import Curve, chart
from motet.core.report.columns import Column, read_columns
from motet.core.report.markup import Markup
from motet.core.runs.reading import Run, scores_in
from motet.core.runs.records import Record
from motet.core.runs.step_file import SPEED, STEPS

COLOURS = 8
STAGES = ("train", "valid")
TITLES = {
    "lr": "learning rate",
    "grad_norm": "gradient norm",
    "updates_per_second": "updates a second",
    "audio_seconds_per_second": "audio seconds a second",
    "memory_bytes": "memory in GB",
}
FROM_ZERO = ("lr", "updates_per_second", "audio_seconds_per_second", "memory_bytes")


def colour(run: Run, runs: Sequence[Run]) -> str:
    return f"run{runs.index(run) % COLOURS}"


def speed_of(*timings: Record) -> float | None:
    audio = sum(record.get("audio_seconds") or 0 for record in timings)
    seconds = sum(record.get("seconds") or 0 for record in timings)
    return audio / seconds if audio and seconds else None


def stage_charts(runs: Sequence[Run]) -> list[Markup | None]:
    """A chart for each score and validation set."""
    by = "update" if any(run.validates_within_epochs for run in runs) else "epoch"
    records = [record for run in runs for record in run.metrics if record.get("stage") in STAGES]
    sets: dict[str, dict[str | None, None]] = {}
    for record in records:
        for name in scores_in(record):
            sets.setdefault(name, {})
            if record["stage"] == "valid":
                sets[name][record.get("split")] = None
    charts = [_score_chart(name, each, runs, by) for name in sets for each in sets[name] or [None]]
    # These two are all that is known of a run that logged no updates.
    if not all(run.last_update for run in runs):
        charts.append(_timing_chart(TITLES["lr"], runs, lambda record: record.get("lr"), by))
    if not all(run.last_speed for run in runs):
        charts.append(_timing_chart(TITLES["audio_seconds_per_second"], runs, speed_of, by))
    return charts


def update_charts(runs: Sequence[Run]) -> list[Markup | None]:
    """A chart for each name in `steps.jsonl` and `speed.jsonl`."""
    curves: dict[str, list[Curve]] = defaultdict(list)
    notes: dict[str, list[str]] = defaultdict(list)
    for run, file in ((run, file) for file in (STEPS, SPEED) for run in runs):
        for name, column in read_columns(run.folder / file).items():
            if name == "memory_bytes":
                column = column._replace(values=column.values / 1e9)
            means, extremes = column.thinned()
            style = colour(run, runs)
            if extremes:
                curves[name].insert(0, Curve("", f"{style} range", extremes, has_tooltips=False))
            curves[name].append(Curve(run.name, f"{style} update", means))
            if name in ("loss", "grad_norm") and (note := _not_finite(column)):
                notes[name].append(f"{run.name}: {note}" if len(runs) > 1 else note)
    return [_update_chart(name, curves[name], " ".join(notes[name])) for name in curves]


def _update_chart(name: str, curves: list[Curve], note: str) -> Markup | None:
    kind, slash, optimizer = name.partition("/")
    title = f"{TITLES[kind]} {optimizer}" if slash and kind in TITLES else TITLES.get(name, name)
    return chart(title, curves, kind in FROM_ZERO, "update", note)


def _not_finite(column: Column) -> str | None:
    steps = column.steps[~np.isfinite(column.values)]
    if not len(steps):
        return None
    more = f" and {len(steps) - 1:,} more" if len(steps) > 1 else ""
    return f"Not finite at update {steps[0]:,}{more}."


def _score_chart(name: str, split: str | None, runs: Sequence[Run], by: str) -> Markup | None:
    def curve(run: Run, stage: str) -> Curve:
        rows = _placed(run.metrics, stage, by, split if stage == "valid" else None)
        points = [(x, row[name]) for x, row in rows if name in row]
        return Curve(f"{run.name} {stage}", f"{colour(run, runs)} {stage}", points)

    curves = [curve(run, stage) for run in runs for stage in STAGES]
    return chart(f"{name} {split}" if split else name, curves, by=by)


def _timing_chart(
    title: str, runs: Sequence[Run], value: Callable[[Record], float | None], by: str
) -> Markup | None:
    def curve(run: Run) -> Curve:
        points = [(x, value(record)) for x, record in _placed(run.timings, "train", by)]
        return Curve(run.name, colour(run, runs), points)

    return chart(title, [curve(run) for run in runs], from_zero=True, by=by)


def _placed(
    records: list[Record], stage: str, by: str, split: str | None = None
) -> list[tuple[int, Record]]:
    """The records of a stage and set, each with its epoch or update."""
    key = "optimizer_step" if by == "update" else "epoch"
    return [
        (record[key], record)
        for record in records
        if (record.get("stage"), record.get("split")) == (stage, split)
        and record.get(key) is not None
    ]
