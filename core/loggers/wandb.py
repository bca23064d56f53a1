"""Logs to Weights & Biases."""

import json
from pathlib import Path
from typing import Any

from motet.core.loggers.base import LoggedRun, require
from motet.core.loggers.points import Points
from motet.core.loggers.service import Connection, ServiceLogger
from motet.utils.files import write_json

AXIS, LAST_STEP = "optimizer_step", "last_step/"


class WandbLogger(ServiceLogger):
    """Logs to a run of a W&B project. `options`, such as `entity` or `mode`, go to `wandb.init`."""

    def __init__(self, project: str = "motet", **options: Any) -> None:
        require("wandb", self)
        self.project, self.options = project, options

    def _connect(self, run: LoggedRun) -> Connection:
        import wandb

        defaults: dict[str, Any] = {"id": run.id, "name": run.name, "dir": run.folder}
        defaults |= {"resume": "allow", "reinit": "finish_previous"}
        # The console is in log.txt, and capturing it would replace the process's streams.
        defaults |= {"settings": {"console": "off"}}
        opened = wandb.init(project=self.project, **defaults | self.options)
        opened.config.update(run.settings, allow_val_change=True)
        return WandbConnection(opened)


class WandbConnection(Connection):
    """A W&B run. Its own step only counts rows, since it can't go back to an earlier update."""

    def __init__(self, run: Any) -> None:
        self._run = run
        run.define_metric(AXIS, hidden=True)
        run.define_metric(f"{LAST_STEP}*", hidden=True)
        run.define_metric("*", step_metric=AXIS)
        self._offline = OfflineLogs(Path(run.settings.sync_file)) if run.offline else None
        self.last_steps = self._offline.resume() if self._offline else self._steps_in_summary()

    def send(self, batch: list[Points]) -> None:
        for each in batch:
            self._run.log({AXIS: each.step, LAST_STEP + each.series: each.step, **each.values})

    def send_test(self, test: Points) -> None:
        self._run.summary.update(test.values)

    def close(self, has_finished: bool) -> None:
        self._run.finish(exit_code=0 if has_finished else 1)
        if self._offline:
            self._offline.mark_complete(self.last_steps)

    def _steps_in_summary(self) -> dict[str, int]:
        """The server returns a resumed run's summary, which has the last value of each curve."""
        summary = self._run.summary
        names = filter(lambda name: name.startswith(LAST_STEP), summary.keys())
        return {name.removeprefix(LAST_STEP): summary[name] for name in names}


class OfflineLogs:
    """Each start of an offline run has a log of its own. An index says what the whole ones hold."""

    def __init__(self, own: Path) -> None:
        self._own, self._folder = own, own.parents[1]
        self._path = self._folder / f"{own.stem}.json"
        self._index: dict[str, Any] = {"complete": [], "last_steps": {}}
        if self._path.exists():
            self._index = json.loads(self._path.read_bytes())

    def resume(self) -> dict[str, int]:
        """Hide from `wandb sync` the logs of killed starts, whose ends are missing."""
        for log in self._folder.glob(f"offline-run-*/{self._own.name}"):
            if log.parent.name not in (*self._index["complete"], self._own.parent.name):
                log.rename(log.with_suffix(".killed"))
        return self._index["last_steps"]

    def mark_complete(self, last_steps: dict[str, int]) -> None:
        complete = [*self._index["complete"], self._own.parent.name]
        write_json(self._path, {"complete": complete, "last_steps": last_steps})
