"""One HTML page about one or more runs."""

import shlex
from collections.abc import Sequence

from motet.core.report.curves import STAGES, colour, speed_of, stage_charts, update_charts
from motet.core.report.frame import document, key, section
from motet.core.report.markup import Markup, table, tag
from motet.core.report.utterances import KINDS, worst_utterances
from motet.core.report.wording import ABSENT, duration_text, score_text, setting_text
from motet.core.runs.reading import Run, differing_settings
from motet.core.runs.records import Record

MOST_SETTINGS_IN_OVERVIEW = 4
ACTIVITIES = ("compute", "data", "communication", "saving", "evaluation", "other")


def render(runs: Sequence[Run], worst: int, with_audio: bool) -> str:
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    return document(
        title,
        _overview(runs),
        section("Curves", _stage_key(runs), _figures(stage_charts(runs))),
        section("Updates", _update_key(runs), _figures(update_charts(runs))),
        section("Where the time went", key(ACTIVITIES), _time_spent(runs)),
        section(
            "Worst utterances",
            key(list(KINDS.values()), "reference above, hypothesis below"),
            _worst(runs, worst, with_audio),
        ),
        section("Settings", None, _settings(runs)),
    )


def _overview(runs: Sequence[Run]) -> list[Markup]:
    names = list(dict.fromkeys(name for run in runs for name in run.scores))
    differing = differing_settings(runs)
    settings = differing if len(differing) <= MOST_SETTINGS_IN_OVERVIEW else {}
    rows = [
        [
            [_name(run, runs), tag("b", "best", class_="best") if run.is_best_trial else None],
            *(setting_text(values[number]) for values in settings.values()),
            _state(run),
            *(tag("b", score_text(run.scores.get(name))) for name in names),
            run.progress or ABSENT,
            duration_text(run.seconds) if run.seconds else ABSENT,
            _speed_text(run),
        ]
        for number, run in enumerate(runs)
    ]
    causes = [
        tag("pre", f"{run.name}: {run.status['cause']}", class_="card scroll")
        for run in runs
        if run.status["state"] == "failed" and run.status.get("cause")
    ]
    header = ["run", *settings, "state", *names, "progress", "time", "training speed"]
    return [table(header, rows, "overview"), *causes]


def _state(run: Run) -> Markup:
    state = run.status["state"]
    return tag("span", state, class_=f"state {state}", title=run.status.get("cause") or state)


def _figures(charts: list[Markup | None]) -> list[Markup]:
    return [tag("div", charts, class_="figures")] if any(charts) else []


def _speed_text(run: Run) -> str:
    timings = [record for record in run.timings if record.get("stage") == "train"]
    speed = speed_of(*timings) or run.last_speed.get("audio_seconds_per_second")
    return f"{speed:,.{0 if speed >= 10 else 2}f}× real time" if speed else ABSENT


def _time_spent(runs: Sequence[Run]) -> list[Markup]:
    rows = []
    for run in (run for run in runs if run.seconds):
        spent = _seconds_by_activity(run)
        shares = {name: seconds / sum(spent.values()) for name, seconds in spent.items() if seconds}
        bars = [
            tag(
                "span",
                f"{name} {share:.0%}" if share > 0.17 else f"{share:.0%}" if share > 0.04 else "",
                class_=name,
                style=f"flex:{100 * share:.2f}",
                title=f"{name}: {duration_text(spent[name])}, {share:.1%}",
            )
            for name, share in shares.items()
        ]
        rows += [
            _name(run, runs),
            tag("div", bars, class_="bar"),
            tag("span", duration_text(run.seconds)),
        ]
    return [tag("div", rows, class_="card bars")] if rows else []


def _seconds_by_activity(run: Run) -> dict[str, float]:
    spent = dict.fromkeys(ACTIVITIES, 0.0)
    for record in run.timings:
        is_training = record.get("stage") == "train"
        measured = ("compute", "data", "communication", "saving") if is_training else ("saving",)
        parts = {name: record.get(name) or 0 for name in measured}
        rest = max((record.get("seconds") or 0) - sum(parts.values()), 0)
        for name, seconds in {**parts, "other" if is_training else "evaluation": rest}.items():
            spent[name] += seconds
    return spent


def _worst(runs: Sequence[Run], count: int, with_audio: bool) -> list[Markup]:
    lists = [(run, found) for run in runs if (found := worst_utterances(run, count, with_audio))]
    if len(runs) == 1:
        return [card for _, found in lists for card in found]
    return [
        tag("details", tag("summary", _name(run, runs)), found, **({} if number else {"open": ""}))
        for number, (run, found) in enumerate(lists)
    ]


def _settings(runs: Sequence[Run]) -> list[Markup]:
    def listing(values_by_key: dict[str, list[object]]) -> Markup:
        rows = [[name, *map(setting_text, values)] for name, values in values_by_key.items()]
        return table(["", *(_name(run, runs) for run in runs)], rows, "settings")

    def folded(title: str, records: list[Record]) -> Markup | None:
        keys = dict.fromkeys(name for record in records for name in record)
        values = {name: [record.get(name) for record in records] for name in keys}
        return tag("details", tag("summary", title), listing(values)) if keys else None

    differing = differing_settings(runs)
    parts = [
        listing(differing) if differing else None,
        folded("All settings", [run.settings for run in runs]),
        folded("Command, machine and versions", [_provenance(run.environment) for run in runs]),
    ]
    return [part for part in parts if part]


def _provenance(environment: Record) -> Record:
    machine = {name: environment.get(name) for name in ("host", "nodes", "threads")}
    command = shlex.join(environment.get("command", []))
    return {"command": command, **machine, **environment.get("versions", {})} if command else {}


def _name(run: Run, runs: Sequence[Run]) -> Markup:
    return tag("span", tag("i", class_=f"swatch {colour(run, runs)}"), run.name, class_="name")


def _stage_key(runs: Sequence[Run]) -> Markup:
    strokes = (tag("span", tag("i", class_=f"stroke {stage}"), stage) for stage in STAGES)
    return tag("div", [_name(run, runs) for run in runs if len(runs) > 1], strokes, class_="key")


def _update_key(runs: Sequence[Run]) -> Markup:
    note = tag("span", "a pale band spans the values that a line averages")
    return tag("div", [_name(run, runs) for run in runs if len(runs) > 1], note, class_="key")
