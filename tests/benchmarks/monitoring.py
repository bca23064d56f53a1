"""Times reading a long run, and what logging one update costs.

Times are CPU seconds of this process, beside that of parsing the same file line by line.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
import time
from pathlib import Path

from motet.core.cli import main
from motet.core.loggers import LoggedRun, MlflowLogger, TensorBoardLogger, WandbLogger
from motet.core.runs.step_file import StepFile
from tests.core.report.sample import write_run_by_steps

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_META": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}


def seconds(work):
    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        work()
    return time.process_time() - started


def reading(run, updates):
    file = StepFile(run / "steps.jsonl")

    def parse():
        with file.path.open("rb") as lines:
            for line in lines:
                json.loads(line)

    works = {
        "status": lambda: main(["status", str(run)]),
        "report": lambda: main(["report", str(run), "-o", str(run)]),
        "cutting 1,000 updates": lambda: file.cut(updates - 1000),
    }
    seconds(
        lambda: main(["report", str(write_run_by_steps(run.with_name("warm"))), "-o", str(run)])
    )
    print(f"parsing each line: {(baseline := seconds(parse)):.2f} s")
    for name, work in works.items():
        print(f"{name}: {(spent := seconds(work)):.2f} s, {spent / baseline:.3f} of that")


def logging_with(logger, folder, records):
    def session(batch):
        logger.describe_run(LoggedRun("benchmark", folder))
        logger.start([])
        logger.log_updates(batch, None)
        logger.close()

    session([])
    return seconds(lambda: session(records)) - seconds(lambda: session([]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=1_000_000)
    updates = parser.parse_args().updates
    os.environ.update(OFFLINE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = write_run_by_steps(folder / "run", updates)
        records = list(StepFile(run / "steps.jsonl").after(updates - 2000))
        reading(run, updates)
        costs = {"steps.jsonl": seconds(lambda: StepFile(folder / "steps.jsonl").append(records))}
        mlflow = MlflowLogger(tracking_uri=(folder / "mlflow").as_uri())
        for logger in TensorBoardLogger(folder / "board"), WandbLogger(), mlflow:
            costs[type(logger).__name__] = logging_with(logger, folder, records)
        for name, spent in costs.items():
            print(f"{name}: {1e6 * spent / len(records):.0f} µs an update")
