"""The Ray actor that reserves resources for one rank, and runs it.

The rank is its child process, so that it has a main thread, signals and an exit code, and runs
exactly as under any other launcher.
"""

import codecs
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from motet.utils.signals import follow_parent
from motet.utils.tuning import usable_cores


@dataclass(frozen=True)
class Site:
    """The node on which Ray has put an actor, and what the actor has there."""

    node: str
    address: str
    free_port: int
    cores: int
    gpus: list[str]


class RankActor:
    """Starts one rank, passes signals to it and collects its output."""

    def __init__(self) -> None:
        self._rank: subprocess.Popen[bytes] | None = None

    def site(self) -> Site:
        import ray

        with socket.socket() as probe:
            probe.bind(("", 0))
            port = probe.getsockname()[1]
        node, address = ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
        gpus = [str(gpu) for gpu in ray.get_gpu_ids()]
        return Site(node, address, port, usable_cores(), gpus)

    def start(self, arguments: list[str], folder: Path, env: dict[str, str]) -> None:
        self._rank = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            # A node without the driver's folder has Ray's `working_dir`, if anything.
            cwd=folder if folder.is_dir() else None,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=follow_parent,
        )
        self._streams = [_Stream(pipe) for pipe in (self._rank.stdout, self._rank.stderr) if pipe]

    def poll(self, signals: list[int]) -> tuple[str, str, int | None]:
        """Send the rank these. Returns its new output and errors, and its exit code if any."""
        assert self._rank
        for number in signals:
            self._rank.send_signal(number)
        code = self._rank.poll()
        output, errors = (stream.read() for stream in self._streams)
        return output, errors, code

    def kill(self) -> None:
        if self._rank:
            with suppress(OSError):
                os.killpg(self._rank.pid, signal.SIGKILL)


class _Stream:
    """Reads what text a pipe has, without waiting for more."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        os.set_blocking(pipe.fileno(), False)

    def read(self) -> str:
        return self._decoder.decode(self._pipe.read() or b"")
