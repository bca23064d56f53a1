"""Finds the other ranks, and gives this attempt keys of its own in the launcher's store."""

import json
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta

import psutil
import torch.distributed as dist

from motet.utils.distributed.place import Place, StoreAddress, name_ranks
from motet.utils.errors import JobError

# Deadlines belong to the watchdog, which can say who is late. Those of torch must never come first.
FOREVER = timedelta(days=20)
JOIN_NOTICE_SECONDS = 20


@dataclass(frozen=True)
class Attempt:
    """One start of a job. A launcher that restarts it keeps the old keys in its store."""

    nonce: str
    places: list[Place]

    def __len__(self) -> int:
        return len(self.places)

    def name(self, ranks: Iterable[int]) -> str:
        return name_ranks(self.places[rank] for rank in ranks)

    def on_node_of(self, rank: int) -> list[int]:
        return [place.rank for place in self.places if place.node == self.places[rank].node]

    def own_keys(self, client: dist.Store) -> dist.Store:
        """The part of the store that is this attempt's alone."""
        client.set_timeout(FOREVER)
        return dist.PrefixStore(f"motet/{self.nonce}", client)


def serve(address: StoreAddress) -> dist.Store:
    """Start the store's server, which runs as long as the result is referred to."""
    try:
        return dist.TCPStore(address.host, address.port, is_master=True, wait_for_workers=False)
    except RuntimeError as error:
        raise JobError(
            f"Rank 0 can't serve the job's store at {address.host}:{address.port} "
            f"({str(error).splitlines()[0]}). MASTER_ADDR and MASTER_PORT choose another address."
        ) from None


def connect(address: StoreAddress, timeout: float) -> dist.Store:
    """Make a client of the store. Make all before `meet`, after which heartbeats have deadlines.

    The store looks up the name of each newcomer, and answers nobody while the name server is slow.
    """
    with explaining_failure(address, timeout):
        return dist.TCPStore(address.host, address.port, timeout=timedelta(seconds=timeout))


def meet(store: dist.Store, place: Place, address: StoreAddress, timeout: float) -> Attempt:
    with explaining_failure(address, timeout):
        # The greeting is new in every attempt, so an answer to it can't be a stale one.
        greeting = secrets.token_hex(8)
        store.set(f"motet/hello/{place.rank}", greeting)
        if place.rank == 0:
            _welcome_all(store, place, greeting, timeout)
        nonce = store.get(f"motet/welcome/{greeting}").decode()
        if place.rank != 0:
            store.set(f"motet/{nonce}/place/{place.rank}", json.dumps(asdict(place)))
        roll = json.loads(store.get(f"motet/{nonce}/roll"))
    if isinstance(roll, str):
        raise JobError(roll)
    return Attempt(nonce, [Place(**entry) for entry in roll])


@contextmanager
def explaining_failure(address: StoreAddress, timeout: float) -> Iterator[None]:
    try:
        yield
    except dist.DistError as error:
        raise JobError(
            f"Could not meet rank 0 at {address.host}:{address.port} within {timeout:g} s "
            f"({str(error).splitlines()[0]}). Check that it started and can be reached. "
            "MASTER_ADDR and MASTER_PORT choose another address."
        ) from None


def _welcome_all(store: dist.Store, own: Place, nonce: str, timeout: float) -> None:
    store.set(f"motet/{nonce}/place/0", json.dumps(asdict(own)))
    store.set(f"motet/welcome/{nonce}", nonce)
    keys = [f"motet/{nonce}/place/{rank}" for rank in range(own.world_size)]
    missing = list(range(1, own.world_size))
    # Ahead of the other ranks' timeout, so that they hear who is missing.
    deadline = time.monotonic() + 0.8 * timeout
    notice_at = time.monotonic() + JOIN_NOTICE_SECONDS
    while missing and time.monotonic() < deadline:
        if time.monotonic() > notice_at:
            print(f"Waiting for ranks {missing} of {own.world_size} to join.", file=sys.stderr)
            notice_at += 60
        for rank in missing:
            if store.check([hello := f"motet/hello/{rank}"]):
                store.set(f"motet/welcome/{store.get(hello).decode()}", nonce)
        time.sleep(0.02)
        missing = [rank for rank in missing if not store.check([keys[rank]])]
    if missing:
        complaint = (
            f"Ranks {missing} of {own.world_size} did not join within {0.8 * timeout:g} s. "
            "Look at their output; if they are only slow to start, raise --peer_timeout."
        )
        store.set(f"motet/{nonce}/roll", json.dumps(complaint))
        time.sleep(1)
    else:
        roll = [json.loads(entry) for entry in store.multi_get(keys)]
        store.set(f"motet/{nonce}/roll", json.dumps(roll))


def own_address(store: dist.Store, address: StoreAddress, places: list[Place], rank: int) -> str:
    """Where the other ranks can call this one. Every rank must ask."""
    own = _address_toward(address.host)
    store.set(f"address/{rank}", own)
    if _is_loopback(own):
        # Debian gives a host's own name a loopback address, which is of no use to other nodes.
        for peer in {place.node: place.rank for place in places}.values():
            if not _is_loopback(theirs := store.get(f"address/{peer}").decode()):
                return _address_toward(theirs)
    return own


def choose_interface(own: str) -> None:
    """By itself gloo takes the address of the host's name, which other nodes may not reach."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address == own for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _address_toward(host: str) -> str:
    routes = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)
    family, *_, target = min(routes, key=lambda route: route[0] != socket.AF_INET)
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(target)  # Sends nothing; only picks a route.
        return probe.getsockname()[0]


def _is_loopback(address: str) -> bool:
    return address == "::1" or address.startswith("127.")
