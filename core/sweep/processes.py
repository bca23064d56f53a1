"""Trials as processes on this machine, each with its share of the GPUs or cores."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Protocol

from motet.core.options import RunOptions
from motet.utils.errors import InputError
from motet.utils.signals import follow_parent
from motet.utils.tuning import usable_cores


class Process(Protocol):
    def poll(self) -> int | None:
        """The exit code, once there is one."""

    def send_signal(self, sig: int) -> None: ...


class Pool(Protocol):
    """Has `size` slots, each of which runs one trial at a time."""

    size: int

    def start(self, slot: int, arguments: list[str], console: Path) -> Process: ...


class LocalPool:
    def __init__(self, options: RunOptions, parallel: int | None, trials: int) -> None:
        import torch  # Here, so that a mistyped flag is reported at once.

        from motet.utils.distributed.devices import find_device

        self.ranks, self.gpus = options.nproc or 1, []
        device = find_device(options.device, may_choose_mps=self.ranks == 1)
        if device.type == "cuda":
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            names = visible.split(",") if visible else map(str, range(torch.cuda.device_count()))
            self.gpus = share_gpus([*names][: torch.cuda.device_count()], device.index, self.ranks)
        room = len(self.gpus) or (usable_cores() // self.ranks if device.type == "cpu" else 1)
        self.size = min(parallel or max(room, 1), trials)

    def start(self, slot: int, arguments: list[str], console: Path) -> Process:
        threads = max(1, usable_cores() // (self.size * self.ranks))
        env = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads))}
        if self.gpus:
            env["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]
        return start_process(arguments, console, env)


def share_gpus(names: list[str], chosen: int | None, ranks: int) -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES that give each trial a GPU for each of its ranks.

    >>> share_gpus(["2", "3", "5", "6", "7"], None, ranks=2)
    ['2,3', '5,6']
    """
    names = names if chosen is None else [names[chosen]]
    if len(names) < ranks:
        raise InputError(f"--nproc {ranks} needs {ranks} GPUs for a trial, of {len(names)} here.")
    return [",".join(names[n : n + ranks]) for n in range(0, len(names) - ranks + 1, ranks)]


def start_process(
    arguments: list[str], console: Path, env: dict[str, str], folder: Path | None = None
) -> subprocess.Popen[bytes]:
    """On Linux it gets SIGTERM if this process dies, and so saves and leaves no orphan."""
    with console.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=folder,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Ctrl-C must reach it once, through the sweep: a second one would skip its save.
            start_new_session=True,
            preexec_fn=follow_parent,
        )
