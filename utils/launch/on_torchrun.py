"""Starts this machine's ranks with torchrun, for `--nproc N` or in a pod."""

import json
import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

from motet.utils.ending import EXIT_CODES, OUTCOME_FILE
from motet.utils.errors import JobError
from motet.utils.tuning import usable_cores

# torchrun's own 30 s would cut short a large save that the scheduler has left time for.
SHUTDOWN_SECONDS = 600
ALONE = ["--standalone", "--nnodes=1", "--local-addr=127.0.0.1"]


def run_on_torchrun(nproc: int, joining: list[str] | None = None) -> int:
    """`joining` has the flags by which torchrun finds the job's other nodes, if it has any."""
    from torch.distributed import DistError, run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousError

    logging.disable(logging.ERROR)  # The ranks say why they stop; torchrun only that they did.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // nproc)))
    if joining is not None:
        os.environ.setdefault("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")  # See elastic.py.
    flags = [*(ALONE if joining is None else joining), f"--nproc-per-node={nproc}", "--no-python"]
    with tempfile.TemporaryDirectory() as folder, _passing_signals_on():
        outcome = Path(folder, "outcome.json")
        os.environ[OUTCOME_FILE] = str(outcome)
        command = [sys.executable, "-u", *sys.orig_argv[1:]]
        try:
            run.run(run.parse_args([*flags, f"--log-dir={folder}", "--", *command]))
        except (ChildFailedError, SignalException) as error:
            # torchrun's own exit code is 1 even after a clean preemption.
            state = json.loads(outcome.read_bytes())["state"] if outcome.exists() else None
            if state in ("preempted", "failed"):
                return EXIT_CODES[state]
            if isinstance(error, SignalException):
                return 128 + error.sigval
            rank, failure = error.get_first_failure()
            raise JobError(f"Rank {rank} ended with exit code {failure.exitcode}.") from None
        except (DistError, RendezvousError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise JobError(
                f"torchrun could not meet the job's nodes ({cause}). "
                "Check that all have started and can reach the first, then start the job again."
            ) from None
    return 0


@contextmanager
def _passing_signals_on() -> Iterator[None]:
    """torchrun hears of a signal only when the ranks have gone, since it would soon kill them."""
    from torch.distributed.elastic.multiprocessing import SignalException

    from motet.utils.internals import torchrun_signal_handler

    others = set(psutil.Process().children())

    def pass_on(number: int, frame: object) -> NoReturn:
        ranks = set(psutil.Process().children()) - others
        for rank in ranks:
            with suppress(OSError):
                os.killpg(rank.pid, number)
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        while any(map(_is_alive, ranks)) and time.monotonic() < deadline:
            time.sleep(0.05)
        raise SignalException(f"Got signal {number}", sigval=signal.Signals(number))

    signal.signal(signal.SIGUSR1, pass_on)  # It would kill torchrun, and orphan the ranks.
    with torchrun_signal_handler(pass_on):
        yield


def _is_alive(process: psutil.Process) -> bool:
    """It leaves the exit code for torchrun to collect."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
