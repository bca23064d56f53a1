"""Reads a process's rank and node, and the store's address, from its launcher's environment."""

import os
import re
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from motet.utils.distributed.slurm import is_typed_into_shell
from motet.utils.errors import InputError

MOST_NODES_NAMED = 8


@dataclass(frozen=True)
class Place:
    """A process's rank, node and host, and the size of its job."""

    rank: int = 0
    local_rank: int = 0
    node: int = 0
    world_size: int = 1
    host: str = field(default_factory=socket.gethostname)

    def __str__(self) -> str:
        return name_ranks([self])


@dataclass(frozen=True)
class StoreAddress:
    """Where the key-value store is, through which the ranks find each other."""

    host: str
    port: int
    served_by_launcher: bool


def name_ranks(places: Iterable[Place]) -> str:
    """For example "rank 1 on node 0 (alto) and ranks 2, 3 on node 1 (tenor)"."""
    parts = []
    in_order = sorted(places, key=lambda place: (place.node, place.rank))
    for (node, host), group in groupby(in_order, key=lambda place: (place.node, place.host)):
        ranks = [str(place.rank) for place in group]
        parts.append(f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks)} on node {node} ({host})")
    if len(parts) > MOST_NODES_NAMED:
        parts[MOST_NODES_NAMED:] = [f"ranks on {len(parts) - MOST_NODES_NAMED} more nodes"]
    return " and ".join(parts)


def read_place(env: Mapping[str, str] = os.environ) -> Place | None:
    """The place that a launcher gave this process, if any. torchrun's overrides Slurm's."""
    if "RANK" in env and "WORLD_SIZE" in env:
        rank = int(env["RANK"])
        local_rank = int(env.get("LOCAL_RANK", 0))
        node = int(env.get("GROUP_RANK", env.get("NODE_RANK", rank - local_rank)))
        return Place(rank, local_rank, node, int(env["WORLD_SIZE"]))
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, but only srun sets the step's size.
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not is_typed_into_shell(env):
        names = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_STEP_NUM_TASKS")
        rank, local_rank, node, world_size = (int(env[name]) for name in names)
        return Place(rank, local_rank, node, world_size)
    return None


def read_store_address(env: Mapping[str, str] = os.environ) -> StoreAddress:
    host, port = env.get("MASTER_ADDR"), env.get("MASTER_PORT")
    if "SLURM_STEP_NODELIST" in env:
        host = host or _first_host(env["SLURM_STEP_NODELIST"])
        # Below the ephemeral ports, and different for jobs and steps that share a node.
        port = port or str(
            20000 + (int(env["SLURM_JOB_ID"]) * 13 + int(env["SLURM_STEP_ID"])) % 12000
        )
    if not host or not port:
        raise InputError(
            "RANK and WORLD_SIZE are set, but MASTER_ADDR or MASTER_PORT is not. "
            "Set both, or launch with torchrun, srun or --nproc."
        )
    return StoreAddress(host, int(port), env.get("TORCHELASTIC_USE_AGENT_STORE") == "True")


def was_restarted(env: Mapping[str, str] = os.environ) -> bool:
    """Whether the launcher, and not a person, gave this command again."""
    counts = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
    return any(int(env.get(name, 0)) for name in counts)


def _first_host(node_list: str) -> str:
    """`rack[2-3]n[07,09],other` gives `rack2n07`."""
    return re.sub(r"\[(\w+)[^\]]*\]", r"\1", node_list).split(",")[0]
