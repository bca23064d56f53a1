"""Lets nodes join a job of elastic torchrun, whose agents would otherwise wait for them in vain.

In its first round, each agent learns the address of the ranks' store, and keeps it for good. So a
newcomer waits for an address that nobody announces, and if it becomes node 0, the others keep the
wrong one. The ranks make up for both, in the store where the agents meet.
"""

import json
import logging
import os
import re
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import psutil
import torch.distributed as dist

from motet.utils import internals
from motet.utils.distributed.place import Place, StoreAddress, read_store_address
from motet.utils.distributed.rendezvous import explaining_failure

logger = logging.getLogger(__name__)

# A round may pass without any rank starting, when nodes come in quick succession.
ROUNDS_AHEAD = 100
DEFAULT_PORT = 29400
_TORCHRUN = re.compile(r"(.*/)?torchrun|torch\.distributed\.(run|launch)")


def find_agent() -> tuple[psutil.Process, list[str]] | None:
    """The torchrun command that started this rank, and its arguments."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        with suppress(psutil.Error):
            for process in psutil.Process().parents():
                words = process.cmdline()
                for index, word in enumerate(words):
                    if _TORCHRUN.fullmatch(word):
                        return process, words[index + 1 :]
    return None


def admit_new_nodes(place: Place, timeout: float) -> StoreAddress | None:
    """Prepare for the coming rounds. Returns this round's store, if the agent may be wrong."""
    if not (endpoint := _agents_store(place)):
        return None
    own, run_id = read_store_address(), os.environ["TORCHELASTIC_RUN_ID"]
    with explaining_failure(endpoint, timeout):
        store = dist.TCPStore(endpoint.host, endpoint.port, timeout=timedelta(seconds=timeout))
        number = internals.rendezvous_round(store, run_id)
        key = f"motet/store/{run_id}/{number}"
        if place.rank == 0:
            for later in range(number + 1, number + 1 + ROUNDS_AHEAD):
                internals.announce_store(store, run_id, later, own.host, own.port)
            store.set(key, json.dumps([own.host, own.port]))
        host, port = json.loads(store.get(key))
    return replace(own, host=host, port=port)


def _agents_store(place: Place) -> StoreAddress | None:
    """Where the agents meet, if they keep the ranks' store and there can be several of them."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or not (agent := find_agent()):
        return None
    from torch.distributed import run
    from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint

    flags = run.parse_args(agent[1])
    _, most_nodes = run.parse_min_max_nnodes(flags.nnodes)
    if most_nodes == 1 or flags.standalone or flags.rdzv_backend == "static":
        return None
    host, port = parse_rendezvous_endpoint(flags.rdzv_endpoint, DEFAULT_PORT)
    if flags.rdzv_backend == "c10d" and port and "store_type=file" not in flags.rdzv_conf.lower():
        return StoreAddress(host, port, served_by_launcher=True)
    if place.rank == 0:
        logger.warning(
            "A node that joins this job would end it. To let nodes join, start torchrun with "
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 in its environment."
        )
    return None
