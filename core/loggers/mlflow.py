"""Logs to MLflow."""

import re
import time
from collections.abc import Mapping
from typing import Any

from motet.core.loggers.base import LoggedRun, require
from motet.core.loggers.points import Points, series_of
from motet.core.loggers.service import Connection, ServiceLogger

ID_TAG = "motet.run_id"
LONGEST_NAME, LONGEST_VALUE = 250, 6000


class MlflowLogger(ServiceLogger):
    """Logs to a run of an MLflow experiment, which is made if need be.

    Without a `tracking_uri`, MLflow's own default holds, such as `MLFLOW_TRACKING_URI`.
    """

    def __init__(
        self,
        experiment: str = "motet",
        tracking_uri: str | None = None,
        name: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        require("mlflow", self)
        self.experiment, self.tracking_uri = str(experiment), tracking_uri
        self.name, self.tags = name, dict(tags or {})

    def _connect(self, run: LoggedRun) -> Connection:
        from mlflow import MlflowClient

        client = MlflowClient(self.tracking_uri and str(self.tracking_uri))
        experiment = self._experiment_id(client)
        if found := client.search_runs([experiment], f"tags.`{ID_TAG}` = '{run.id}'"):
            client.update_run(found[0].info.run_id, status="RUNNING")
            return MlflowConnection(client, found[0], run.settings)
        tags = {key: str(value) for key, value in self.tags.items()} | {ID_TAG: run.id}
        made = client.create_run(experiment, tags=tags, run_name=str(self.name or run.name))
        return MlflowConnection(client, made, run.settings)

    def _experiment_id(self, client: Any) -> str:
        from mlflow.exceptions import MlflowException

        if found := client.get_experiment_by_name(self.experiment):
            return found.experiment_id
        try:
            return client.create_experiment(self.experiment)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        # Another trial of a sweep has just made it.
        return client.get_experiment_by_name(self.experiment).experiment_id


class MlflowConnection(Connection):
    """An MLflow run, whose latest metrics say how far each series has come."""

    def __init__(self, client: Any, run: Any, settings: Mapping[str, Any]) -> None:
        self._client, self._id = client, run.info.run_id
        latest = sorted(run.data.to_proto().metrics, key=lambda metric: metric.step)
        self.last_steps = {series_of(metric.key): metric.step for metric in latest}
        self._send_settings(settings, run.data.params)

    def send(self, batch: list[Points]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [
            Metric(_allowed(name), float(value), now, each.step)
            for each in batch
            for name, value in each.values.items()
        ]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def send_test(self, test: Points) -> None:
        def is_new(name: str, value: float) -> bool:
            history = self._client.get_metric_history(self._id, _allowed(name))
            return (test.step, value) not in [(metric.step, metric.value) for metric in history]

        new = {name: value for name, value in test.values.items() if is_new(name, value)}
        self.send([test._replace(values=new)])

    def close(self, has_finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if has_finished else "KILLED")

    def _send_settings(self, settings: Mapping[str, Any], known: Mapping[str, str]) -> None:
        """MLflow refuses to change a parameter, so a changed setting becomes a tag."""
        from mlflow.entities import Param, RunTag

        texts = {_allowed(key): str(value)[:LONGEST_VALUE] for key, value in settings.items()}
        params = [Param(key, text) for key, text in texts.items() if key not in known]
        tags = [RunTag(key, text) for key, text in texts.items() if known.get(key, text) != text]
        self._client.log_batch(self._id, params=params, tags=tags, synchronous=True)


def _allowed(name: str) -> str:
    return re.sub(r"[^\w/.\- ]", "_", name)[-LONGEST_NAME:]
