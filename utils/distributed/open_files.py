"""Raises the limit of open files, which the sockets of a large job would exceed."""

import os
import sys
from contextlib import suppress

from motet.utils.distributed.elastic import find_agent
from motet.utils.distributed.place import Place, StoreAddress
from motet.utils.errors import JobError

# The store's server has three clients of each rank. A rank has up to two sockets for each other.
FOR_EACH_RANK = 3
LEAST_SPARE = 32
# For a fourth client under elastic torchrun, and for the script's own files.
WANTED_FOR_EACH_RANK, WANTED_SPARE = 4, 512


def allow_sockets(place: Place, store: StoreAddress) -> None:
    """Make room in this process, and in the launcher if that serves the store."""
    import resource

    needed = FOR_EACH_RANK * place.world_size + LEAST_SPARE
    wanted = WANTED_FOR_EACH_RANK * place.world_size + WANTED_SPARE

    def raised(limits: tuple[int, int]) -> tuple[int, int]:
        soft, hard = (sys.maxsize if each == resource.RLIM_INFINITY else each for each in limits)
        return (min(wanted, hard), limits[1]) if soft < wanted else limits

    with suppress(OSError, ValueError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, raised(resource.getrlimit(resource.RLIMIT_NOFILE))
        )
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit != resource.RLIM_INFINITY and limit < needed:
        raise JobError(
            f"A job of {place.world_size} ranks needs at least {needed} open files in a process, "
            f"and this node allows {limit}. Have its hard limit (ulimit -Hn) raised to {wanted}."
        )
    if store.served_by_launcher and sys.platform == "linux":
        launcher = agent[0].pid if (agent := find_agent()) else os.getppid()
        with suppress(OSError):
            limits = resource.prlimit(launcher, resource.RLIMIT_NOFILE)
            resource.prlimit(launcher, resource.RLIMIT_NOFILE, raised(limits))
