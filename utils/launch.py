"""Starts this script again, as the ranks of a job on this machine or on a Ray cluster."""

import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from motet.utils.ending import EXIT_CODES, OUTCOME_FILE
from motet.utils.tuning import usable_cores


def run_script(launcher: str, nproc: int, device: str | None) -> int:
    """Returns the job's exit code."""
    return _run_on_torchrun(nproc)


def _run_on_torchrun(nproc: int) -> int:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // nproc)))
    flags = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={nproc}", "--no-python"]
    flags += ["--signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1"]
    with tempfile.TemporaryDirectory() as folder:
        outcome = Path(folder, "outcome.json")
        os.environ[OUTCOME_FILE] = str(outcome)
        try:
            run.run(run.parse_args([*flags, "--", sys.executable, *sys.orig_argv[1:]]))
        except (ChildFailedError, SignalException):
            # The ranks have said why. torchrun's own exit code is 1 even after a clean preemption.
            with suppress(OSError):
                return EXIT_CODES[json.loads(outcome.read_text())["state"]] or 1
            return 1
    return 0
