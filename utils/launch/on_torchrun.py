"""Starts the ranks of `--nproc N` on this machine, with torchrun."""

import json
import logging
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from motet.utils.ending import EXIT_CODES, OUTCOME_FILE
from motet.utils.errors import JobError
from motet.utils.tuning import usable_cores

# torchrun's own 30 s would cut short a large save that the scheduler has left time for.
SHUTDOWN_SECONDS = 600


def run_on_torchrun(nproc: int) -> int:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    def pass_on(number: int, frame: object) -> NoReturn:
        raise SignalException("Got SIGUSR1", sigval=signal.Signals(number))

    signal.signal(signal.SIGUSR1, pass_on)  # It would kill torchrun, and orphan the ranks.
    logging.disable(logging.ERROR)  # The ranks say why they stop; torchrun only that they did.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // nproc)))
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(SHUTDOWN_SECONDS))
    flags = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={nproc}", "--no-python"]
    with tempfile.TemporaryDirectory() as folder:
        outcome = Path(folder, "outcome.json")
        os.environ[OUTCOME_FILE] = str(outcome)
        command = [sys.executable, "-u", *sys.orig_argv[1:]]
        try:
            run.run(run.parse_args([*flags, f"--log-dir={folder}", "--", *command]))
        except (ChildFailedError, SignalException) as error:
            # torchrun's own exit code is 1 even after a clean preemption.
            state = json.loads(outcome.read_text())["state"] if outcome.exists() else None
            if state in ("preempted", "failed"):
                return EXIT_CODES[state]
            if isinstance(error, SignalException):
                return 128 + error.sigval
            rank, failure = error.get_first_failure()
            raise JobError(f"Rank {rank} ended with exit code {failure.exitcode}.") from None
    return 0
