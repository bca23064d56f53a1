"""What a rank can do for its test: take notes, and meet faults."""

import json
import os
import pickle
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# The job's own folder, which is on none of the nodes' disks.
JOB_FOLDER = "HARNESS_JOB"
NODE = "HARNESS_NODE"
FAULTS = "HARNESS_FAULTS"
PARALLELISM = "HARNESS_PARALLELISM"


@dataclass(frozen=True)
class Fault:
    """Strikes once in a job, when `rank` calls `reach(at)`.

    `action` is "raise", "kill", "freeze", "hang", a signal's name, or "pause", which waits for the
    test: see `Job.wait_until_paused`.
    """

    action: str
    at: str
    rank: int = 0


def own_rank():
    return int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))


def form_under_test():
    """The run options of a test that runs in both forms of parallelism."""
    return {"parallelism": os.environ[PARALLELISM]} if PARALLELISM in os.environ else {}


def note(key, value=None):
    """Keep any value for `Job.notes`, from a rank or one of its workers."""
    if JOB_FOLDER in os.environ:
        with Path(os.environ[JOB_FOLDER], f"notes-{own_rank()}").open("ab", buffering=0) as file:
            file.write(pickle.dumps((key, value)))


def reach(point):
    for index, fields in enumerate(json.loads(os.environ.get(FAULTS, "[]"))):
        fault = Fault(**fields)
        if (fault.at, fault.rank) == (point, own_rank()):
            folder = Path(os.environ[JOB_FOLDER])
            with suppress(FileExistsError):
                (folder / f"struck-{index}").touch(exist_ok=False)
                _strike(fault, folder)


def _strike(fault, folder):
    if fault.action == "raise":
        raise RuntimeError(f"A fault at {fault.at}.")
    if fault.action == "hang":
        time.sleep(3600)
    elif fault.action == "pause":
        (folder / "paused").touch()
        while (folder / "paused").exists():
            time.sleep(0.02)
    else:
        name = {"kill": "SIGKILL", "freeze": "SIGSTOP"}.get(fault.action, fault.action)
        os.kill(os.getpid(), signal.Signals[name])
