"""Finds out which nodes share a folder, with probe files, since paths and host names don't tell."""

import errno
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from motet.utils.distributed.job import Job, current_job
from motet.utils.errors import JobError, MotetError
from motet.utils.files import PathLike

T = TypeVar("T")
DISK_ADVICE = "Free some space or fix the disk"


@dataclass(frozen=True)
class Disks:
    """The disks behind one folder, each with the one rank that writes to it."""

    job: Job
    folder: Path
    writer_of: list[int]  # By rank.

    @property
    def writers(self) -> list[int]:
        return sorted(set(self.writer_of))

    @property
    def is_writer(self) -> bool:
        return self.writer_of[self.job.rank] == self.job.rank

    def on_each(self, name: str, work: Callable[[], T]) -> dict[int, T]:
        """Run `work` on the writers, and return its result by writer to every rank.

        If a disk refuses, every rank raises the same error, which names the node and the path.
        """
        result, failure = None, None
        if self.is_writer:
            try:
                result = work()
            except OSError as error:
                failure = describe_disk_error(name, error, self.folder, self.job)
            except MotetError as error:
                failure = str(error)
        outcomes = self.job.gather(name, (result, failure))
        for _, failure in outcomes:
            if failure:
                self.job.raise_together(JobError(failure))
        return {writer: outcomes[writer][0] for writer in self.writers}  # type: ignore[misc]


def describe_disk_error(name: str, error: OSError, folder: Path, job: Job) -> str:
    is_forbidden = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
    advice = "Make it writable or choose another folder" if is_forbidden else DISK_ADVICE
    return (
        f"{name[0].upper()}{name[1:]} failed on node {job.place.node} ({job.place.host}) at "
        f"{error.filename or folder}: {error.strerror or error}. What was stored before is intact. "
        f"{advice}, then run the same command again."
    )


def node_leaders(job: Job) -> list[int]:
    """For each rank, the rank of its node's local rank 0."""
    leaders: dict[int, int] = {}
    for rank, place in sorted(enumerate(job.places), key=lambda entry: entry[1].local_rank):
        leaders.setdefault(place.node, rank)
    return [leaders[place.node] for place in job.places]


def find_disks(folder: PathLike, name: str = "finding the disks") -> Disks:
    """Make the folder on every disk, and choose a writer for each. All ranks must call it."""
    job, path = current_job(), Path(folder)
    leader_of = node_leaders(job)
    nodes = Disks(job, path, leader_of)
    # Fresh names, because NFS remembers that a name was absent.
    probe = path / f".motet-probe-{secrets.token_hex(8)}"

    def place_probe() -> str:
        path.mkdir(parents=True, exist_ok=True)
        if len(nodes.writers) > 1:
            probe.touch()
        return probe.name

    try:
        probes = nodes.on_each(name, place_probe)
        if len(probes) == 1:
            return nodes
        sightings = nodes.on_each(
            name, lambda: [leader for leader, file in probes.items() if (path / file).exists()]
        )
    finally:
        with suppress(OSError):
            probe.unlink()

    # A sighting in either direction joins two nodes.
    writer = {leader: leader for leader in probes}
    for leader, seen in sightings.items():
        joined = {writer[other] for other in (leader, *seen)}
        writer = {node: min(joined) if own in joined else own for node, own in writer.items()}
    return Disks(job, path, [writer[leader] for leader in leader_of])
