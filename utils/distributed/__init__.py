"""Ranks, nodes and disks. Everything here also works in a single process."""

from typing import TypeVar

from motet.utils.distributed.job import current_job
from motet.utils.distributed.writers import run_on_main, run_once_per_job

__all__ = [
    "barrier",
    "broadcast",
    "gather",
    "local_rank",
    "node",
    "rank",
    "run_on_main",
    "run_once_per_job",
    "world_size",
]

T = TypeVar("T")


def rank() -> int:
    """This process's number in the whole job."""
    return current_job().place.rank


def local_rank() -> int:
    """This process's number on its node."""
    return current_job().place.local_rank


def node() -> int:
    """This node's number, as the launcher counts them."""
    return current_job().place.node


def world_size() -> int:
    return current_job().place.world_size


def barrier() -> None:
    """Wait for every rank."""
    current_job().agree("barrier")


def broadcast(value: T, source: int = 0) -> T:
    """The `source` rank's value, on every rank."""
    return current_job().broadcast("broadcast", value, source)


def gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks, on every rank."""
    return current_job().gather("gather", value)
