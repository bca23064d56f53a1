"""W&B and MLflow, with their real clients and no network."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections import defaultdict

import pytest

from motet.core.loggers import MlflowLogger, WandbLogger, service
from motet.core.runs.reading import read_records
from tests.core.loggers.attempts import begin, train, unbroken
from tests.harness import toy
from tests.sources import ROOT

TEST = {"stage": "test", "epoch": 1, "optimizer_step": 8, "WER": 7.0, "split": "clean"}
KILLED = """
import os, pathlib, sys, time
from motet.core.loggers import WandbLogger
from tests.core.loggers.attempts import begin, train
folder = pathlib.Path(sys.argv[1])
train(begin(WandbLogger(), folder, 5), folder, 6, 11)
time.sleep(0.5)
os.killpg(0, 9)
"""
LOGGERS = """
loggers:
    - !new:motet.core.loggers.WandbLogger
    - !new:motet.core.loggers.MlflowLogger
        tracking_uri: {uri}
"""
JOB = """
import os, sys, time
from tests.harness import toy
class Killed(toy.Toy):
    def on_stage_end(self, stage, loss, epoch=None):
        if stage.value == "valid" and self.optimizer_step == int(sys.argv[1]):
            time.sleep(1)
            os.killpg(0, 9)
        return super().on_stage_end(stage, loss, epoch)
toy.main(*sys.argv[2:], brain_class=Killed)
"""


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    settings = {
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_META": "true",
        "WANDB_X_DISABLE_MACHINE_INFO": "true",
        "no_proxy": "127.0.0.1",
        **{f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")},
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def mlflow():
    return pytest.importorskip("mlflow")


@pytest.fixture
def wandb():
    yield (library := pytest.importorskip("wandb"))
    library.teardown()


def mlflow_runs(mlflow, uri):
    """Each run and its curves, oldest first."""
    client = mlflow.MlflowClient(uri)
    experiment = client.get_experiment_by_name("motet").experiment_id
    for run in reversed(client.search_runs([experiment])):
        histories = {k: client.get_metric_history(run.info.run_id, k) for k in run.data.metrics}
        yield run, {k: sorted((m.step, m.value) for m in each) for k, each in histories.items()}


def wandb_records(folder):
    """What `wandb sync` would read. These logs are short enough to be one block each."""
    from wandb.proto.wandb_internal_pb2 import Record

    for log in sorted(folder.glob("wandb/offline-run-*/*.wandb"), key=os.path.getmtime):
        content = log.read_bytes()[7:]
        while content:
            end = 7 + int.from_bytes(content[4:6], "little")
            yield Record.FromString(content[7:end])
            content = content[end:]


def items(entries):
    return {each.key or each.nested_key[0]: json.loads(each.value_json) for each in entries}


def wandb_curves(folder):
    curves = defaultdict(list)
    for row in (items(record.history.item) for record in wandb_records(folder)):
        for name in row:
            if "/" in name and not name.startswith("last_step/"):
                curves[name].append((row["optimizer_step"], row[name]))
    return curves


@pytest.mark.parametrize("store", ["file", pytest.param("sqlite", marks=pytest.mark.long)])
def test_mlflow_continues_its_run(mlflow, tmp_path, monkeypatch, caplog, store):
    monkeypatch.chdir(tmp_path)
    uri = f"{store}:///{tmp_path}/store"
    for step, last, epochs in [(0, 9, 1), (5, 12, 2), (12, 12, 2)]:
        logger = begin(MlflowLogger(tracking_uri=uri), tmp_path, step, epochs=epochs)
        train(logger, tmp_path, step + 1, last)
        logger.log(TEST)
        logger.close()
    begin(MlflowLogger(tracking_uri=uri), tmp_path, 0, id="restarted").close()

    (run, curves), (_, nothing) = mlflow_runs(mlflow, uri)
    assert curves == unbroken(12, "WER ___") | {"WER/test_clean": [(8, 7.0)]}
    assert (run.data.params, run.data.tags["epochs"]) == ({"epochs": "1"}, "2")
    assert (run.info.status, nothing) == ("FINISHED", {})
    assert "failed" not in caplog.text


def test_a_service_gets_what_it_missed_while_it_was_down(mlflow, tmp_path, caplog):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        logger = MlflowLogger(tracking_uri=f"http://127.0.0.1:{refusing.getsockname()[1]}")
        train(begin(logger, tmp_path, 0), tmp_path, 1, 9)
    logger.tracking_uri = (tmp_path / "store").as_uri()
    logger.close()
    assert [curves for _, curves in mlflow_runs(mlflow, logger.tracking_uri)] == [
        unbroken(9, "WER ___")
    ]
    assert caplog.text.count("MlflowLogger failed") == 1


def test_a_silent_service_holds_nothing_up(mlflow, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(service, "PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        logger = MlflowLogger(tracking_uri=f"http://127.0.0.1:{silent.getsockname()[1]}")
        train(begin(logger, tmp_path, 0), tmp_path, 1, 4)
        logger.close()
        assert "no answer in 0.1 s" in caplog.text
    logger._sender.join()


def test_wandb_continues_its_run(wandb, tmp_path, caplog):
    for step, last in [(0, 9), (5, 12)]:
        logger = begin(WandbLogger("asr"), tmp_path, step, lr=0.5)
        train(logger, tmp_path, step + 1, last)
        logger.log(TEST)
        logger.close()
    records = list(wandb_records(tmp_path))
    assert wandb_curves(tmp_path) == unbroken(12)
    runs = {(each.run.project, each.run.run_id) for each in records if each.HasField("run")}
    assert runs == {("asr", "first")}
    assert {"lr": 0.5} in [items(each.config.update) for each in records]
    assert {"WER/test_clean": 7.0} in [items(each.summary.update) for each in records]
    assert "failed" not in caplog.text


@pytest.mark.long
def test_wandb_gets_again_what_a_killed_start_logged(wandb, tmp_path):
    train(logger := begin(WandbLogger(), tmp_path, 0), tmp_path, 1, 5)
    logger.close()
    wandb.teardown()
    command = [sys.executable, "-c", KILLED, tmp_path]
    assert subprocess.run(command, cwd=ROOT, start_new_session=True).returncode == -signal.SIGKILL
    train(logger := begin(WandbLogger(), tmp_path, 9), tmp_path, 10, 12)
    logger.close()
    assert wandb_curves(tmp_path) == unbroken(12)


@pytest.mark.long
def test_a_killed_job_ends_with_the_curves_of_its_files(mlflow, wandb, tmp_path):
    run, uri = tmp_path / "run", (tmp_path / "store").as_uri()
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(toy.RECIPE.read_text() + LOGGERS.format(uri=uri))
    flags = "--output_folder", run, "--ckpt_interval_steps", "3", "--valid_interval_steps", "3"

    def job(*more, kill_at=0):
        command = [sys.executable, "-c", JOB, str(kill_at), recipe, *flags, *more]
        return subprocess.run(command, cwd=ROOT, start_new_session=True).returncode

    assert (job(kill_at=6), job()) == (-signal.SIGKILL, 0)
    losses = [(each["optimizer_step"], each["loss"]) for each in read_records(run / "steps.jsonl")]
    [(logged, curves)] = mlflow_runs(mlflow, uri)
    for each in curves, wandb_curves(run):
        assert each["loss/update"] == losses and len(losses) == 8
        assert [step for step, _ in each["error/valid"]] == [3, 4, 6, 8]
    assert logged.data.params["lr"] == "0.05" and uri not in logged.data.params.values()
    assert job("--restart") == 0
    assert len(list(mlflow_runs(mlflow, uri))) == 2
