"""One start of a command on a cluster: its processes, their output, and how they ended."""

import io
import os
import pickle
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.harness.forks import fork_server
from tests.harness.inside import JOB_FOLDER, NODE

# Only a hang takes this long, however busy the machine is.
PATIENCE_SECONDS = 240
LEFTOVER_SECONDS = 20


@dataclass
class Process:
    """A rank, or a launcher that starts ranks."""

    pid: int
    node: int
    rank: int | None
    log: Path
    code: int | None = None

    @property
    def output(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def poll(self):
        if self.code is None:
            self.code = fork_server().poll(self.pid)
        return self.code


class Job:
    def __init__(self, folder, processes, world_size):
        self.folder, self.processes, self.world_size = folder, processes, world_size

    @property
    def codes(self):
        return [process.poll() for process in self.processes]

    @property
    def outputs(self):
        return [process.output for process in self.processes]

    @property
    def output(self):
        return "".join(
            f"--- node {p.node}, rank {p.rank}, exit code {p.poll()}\n{p.output}"
            for p in self.processes
        )

    def notes(self, key):
        """For each rank, the values that it gave to `note` under this key."""
        by_rank = []
        for rank in range(self.world_size):
            path = self.folder / f"notes-{rank}"
            file, entries = io.BytesIO(path.read_bytes() if path.exists() else b""), []
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    entries.append(pickle.load(file))
            by_rank.append([value for name, value in entries if name == key])
        return by_rank

    @property
    def results(self):
        """What a function returned on each rank. All must have succeeded."""
        return [values[-1] for values in self.succeeded().notes("result")]

    def wait(self, but=()):
        """Wait for the end, and check that no process is left.

        `but` has the numbers of nodes, or the names of processes, to leave out.
        """
        awaited = [process for process in self.processes if process.node not in but]
        self.wait_until(lambda: all(p.poll() is not None for p in awaited), "the job to end")
        deadline = time.monotonic() + LEFTOVER_SECONDS
        while left := [p for p, node in self._alive() if node not in but and p.known_as not in but]:
            assert time.monotonic() < deadline, f"Processes are left: {left}\n{self.output}"
            time.sleep(0.1)
        return self

    def succeeded(self):
        assert set(self.wait().codes) == {0}, self.output
        return self

    def stopped(self):
        """The one cause that every rank that wasn't killed has printed before it failed."""
        assert 0 not in self.wait().codes, self.output
        live = [process for process in self.processes if process.code > 0]
        causes = {_cause_in(process.output) for process in live}
        assert len(causes) == 1 and None not in causes, self.output
        return causes.pop()

    def wait_until(self, condition, what="a condition"):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            is_over = None not in self.codes
            if condition():
                return
            assert not is_over and time.monotonic() < deadline, (
                f"Waited in vain for {what}.\n{self.output}"
            )
            time.sleep(0.05)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output, repr(text))

    def wait_until_paused(self):
        self.wait_until((self.folder / "paused").exists, "a pause")

    def resume(self):
        (self.folder / "paused").unlink()

    def send(self, number, *, rank=None, node=None):
        """Signal one rank alone, or else every process of a node or of the job."""
        if rank is not None:
            [pid] = [process.pid for process in self.processes if process.rank == rank]
            os.kill(pid, number)
            return
        for process, at in self._alive():
            if node in (None, at):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def freeze(self, *, rank=None, node=None):
        self.send(signal.SIGSTOP, rank=rank, node=node)

    def kill(self, *, rank=None, node=None):
        """A node or a job goes as in a power cut: none of its processes sees another die."""
        if rank is not None:
            self.send(signal.SIGKILL, rank=rank)
            return
        while any(node in (None, at) for _, at in self._alive()):
            self.freeze(node=node)
            self.send(signal.SIGKILL, node=node)
            time.sleep(0.02)

    def _alive(self):
        """Forks stay in their session, and programs that leave it keep their environment."""
        sessions = {process.pid: process.node for process in self.processes}
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                node = sessions.get(pid, sessions.get(os.getsid(pid)))
                if node is None and (env := process.environ()).get(JOB_FOLDER) == str(self.folder):
                    node = int(env[NODE])
                if node is not None and process.status() != psutil.STATUS_ZOMBIE:
                    process.known_as = process.name()
                    found.append((process, node))
        return found


def _cause_in(output):
    match = re.search(r"^(?:Error|Stopped): (.*)", output, re.MULTILINE | re.DOTALL)
    return match and match[1].strip()
