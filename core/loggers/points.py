"""Records as points of named curves, which are the same in every dashboard."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from motet.core.loggers.base import LoggedRun

UPDATE, SPEED = "update", "speed"


class Points(NamedTuple):
    """One record's numbers, each named `name/series`, as in `loss/update` or `WER/valid_clean`."""

    series: str
    step: int
    values: dict[str, float]

    @property
    def is_test(self) -> bool:
        return self.series.startswith("test")


def series_of(curve: str) -> str:
    return curve.rpartition("/")[2]


def of_stage(record: Mapping[str, Any]) -> Points:
    stage, split = record["stage"], record.get("split")
    is_named = split and (stage, split) != ("test", "valid")
    return _points(re.sub(r"[^\w.-]", "_", f"{stage}_{split}") if is_named else stage, record)


def of_updates(
    records: Iterable[Mapping[str, Any]], speeds: Iterable[Mapping[str, Any]]
) -> Iterator[Points]:
    yield from (_points(UPDATE, record) for record in records)
    yield from (_points(SPEED, record) for record in speeds)


def missed_updates(run: LoggedRun, last_steps: Mapping[str, int]) -> Iterator[Points]:
    """What the run's folder holds beyond the last step that a dashboard has of each series."""
    return of_updates(run.updates(last_steps.get(UPDATE, 0)), run.speeds(last_steps.get(SPEED, 0)))


def _points(series: str, record: Mapping[str, Any]) -> Points:
    values = {
        f"{name}/{series}": value
        for name, value in record.items()
        if isinstance(value, int | float) and name not in ("epoch", "optimizer_step")
    }
    return Points(series, record["optimizer_step"], values)
