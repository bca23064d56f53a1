"""This process's job, and its collectives. In a job of one they cost nothing."""

import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist

from motet.utils.distributed.devices import choose_device
from motet.utils.distributed.elastic import admit_new_nodes
from motet.utils.distributed.guard import Guard
from motet.utils.distributed.links import Links
from motet.utils.distributed.open_files import allow_sockets
from motet.utils.distributed.packing import pack
from motet.utils.distributed.place import Place, name_ranks, read_place, read_store_address
from motet.utils.distributed.rendezvous import (
    FOREVER,
    choose_interface,
    connect,
    meet,
    own_address,
    serve,
)
from motet.utils.ending import ending
from motet.utils.errors import InputError, MotetError
from motet.utils.readback import mark_queued_work, start_copy
from motet.utils.watchdog.job_monitor import MonitorProcess
from motet.utils.watchdog.stall import stall_watch

T = TypeVar("T")
# Ranks start minutes apart when they import from a busy network disk.
JOIN_TIMEOUTS = 5
# Set once a rank has joined, so that its workers and subprocesses don't try to.
JOINED = "MOTET_JOINED"


@dataclass
class Job:
    """The ranks that run this script together. Every rank must make the same calls in order."""

    place: Place = field(default_factory=Place)
    guard: Guard | None = None
    store: dist.Store | None = None
    inside: str | None = None  # The call that made this a job of one, for now.
    pid: int = field(default_factory=os.getpid)
    _finish_own_work: Callable[[], None] | None = None

    @property
    def places(self) -> list[Place]:
        return self.guard.places if self.guard else [self.place]

    @property
    def rank(self) -> int:
        return self.guard.rank if self.guard else 0

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def seconds_waited(self) -> float:
        return self.guard.seconds_waited if self.guard else 0.0

    def agree(self, name: str, *values: int) -> list[int]:
        """A barrier that returns the greatest of each value over the ranks."""
        return self.guard.agree(name, values) if self.guard else list(values)

    def gather(self, name: str, value: T) -> list[T]:
        if not self.guard:
            return [value]
        own = pack(value)
        self.agree(name)
        return [pickle.loads(entry) for entry in self.guard.gather_unchecked(own)]

    def broadcast(self, name: str, value: T, source: int = 0) -> T:
        if not self.guard:
            return value
        box = [pack(value) if self.rank == source else b""]
        self.agree(f"{name} from rank {source}")
        with self.guard.waiting():
            dist.broadcast_object_list(box, source, group=self.guard.group)
        return value if self.rank == source else pickle.loads(box[0])

    def broadcast_tensors(self, name: str, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite every rank's tensors with rank 0's."""
        if not self.guard:
            return
        self.agree(name)
        with self.guard.waiting(), torch.no_grad():
            for group in group_tensors(tensors, most_bytes=1 << 25):
                flat = torch.cat([tensor.reshape(-1) for tensor in group])
                dist.broadcast(flat.view(torch.uint8), 0)
                if self.rank != 0:
                    pieces = flat.split([tensor.numel() for tensor in group])
                    for tensor, piece in zip(group, pieces, strict=True):
                        tensor.copy_(piece.view_as(tensor))

    def start_sum(self, tensor: torch.Tensor) -> Any:
        """Begin to sum in place over the ranks, which have agreed to. Pass the result to `wait`."""
        assert self.guard
        self._finish_own_work = mark_queued_work(tensor.device)
        with self.guard.waiting():
            return dist.all_reduce(tensor, async_op=True)

    def wait(self, works: Iterable[Any]) -> None:
        assert self.guard
        with self.guard.waiting():
            for work in works:
                work.wait()

    def fetch(self, tensor: torch.Tensor) -> list[Any]:
        """Bring numbers that depend on a sum to the host. With NCCL, the waiting happens here."""
        assert self.guard
        if self._finish_own_work:
            self._finish_own_work()  # What came before the last sum is not communication.
        with self.guard.waiting():
            return tensor.tolist()

    def fetch_later(self, tensor: torch.Tensor) -> Callable[[], list[Any]]:
        """Returns a function that fetches rank 0's numbers. The ranks have agreed to this call."""
        guard, finish_own_work = self.guard, self._finish_own_work
        assert guard and finish_own_work

        def fetch() -> list[Any]:
            finish_own_work()
            with guard.waiting():
                return copied().tolist()

        with guard.waiting():
            dist.broadcast(tensor, 0)
        copied = start_copy(tensor)
        return fetch

    def hand_over(self, piece: torch.Tensor, source: int, targets: Iterable[int]) -> None:
        """Copy a CPU tensor from one rank to some others, which have agreed to.

        Each passes it on to the next, so that many pieces reach many ranks as fast as one.
        """
        assert self.guard
        with self.guard.waiting():
            for sender, receiver in pairwise([source, *targets]):
                if self.rank == sender:
                    self.guard.group.send([piece], receiver, 0).wait()
                elif self.rank == receiver:
                    self.guard.group.recv([piece], sender, 0).wait()

    def raise_together(self, error: MotetError) -> NoReturn:
        """Raise an error that every rank has found alike, so that it blames none of them."""
        error.on_all_ranks = True
        raise error from None


def group_tensors(tensors: Iterable[torch.Tensor], most_bytes: int) -> list[list[torch.Tensor]]:
    """Groups of one type and device, in an order that is the same on every rank."""
    groups: list[list[torch.Tensor]] = []
    latest: dict[tuple[torch.dtype, str], tuple[list[torch.Tensor], int]] = {}
    for tensor in tensors:
        kind, size = (tensor.dtype, tensor.device.type), tensor.numel() * tensor.element_size()
        group, filled = latest.get(kind, ([], most_bytes))
        if not group or filled + size > most_bytes:
            group, filled = [], 0
            groups.append(group)
        group.append(tensor)
        latest[kind] = group, filled + size
    return groups


_job: Job | None = None


def current_job() -> Job:
    """This process's job. If `start_experiment` hasn't joined it, this does, with defaults."""
    global _job
    if _job is not None and _job.pid != os.getpid():
        _job = Job(_job.place)
    return _job or join()


def join(device: str | None = None, peer_timeout: float = 60) -> Job:
    """Connect to the other ranks, if a launcher has started any. Later calls change nothing."""
    global _job
    if _job is not None:
        return current_job()
    place = read_place() or Place()
    join_timeout = JOIN_TIMEOUTS * max(peer_timeout, 20)
    if place.world_size == 1 or JOINED in os.environ:
        if JOINED not in os.environ:
            admit_new_nodes(place, join_timeout)
        _job = Job(place)
        return _job
    if not hasattr(os, "fork"):
        raise InputError("Windows runs one process only. Start it without a launcher, or use WSL.")

    os.environ[JOINED] = "1"
    address = read_store_address()
    ending.install()
    ending.rank_name = str(place)
    allow_sockets(place, address)
    address = admit_new_nodes(place, join_timeout) or address
    # The monitor serves the store if the launcher doesn't, so that it outlives a crash of rank 0.
    serves_store = place.rank == 0 and not address.served_by_launcher

    def open_store() -> list[dist.Store]:
        server = [serve(address)] if serves_store else []
        return [connect(address, join_timeout), connect(address, join_timeout), *server]

    monitor = MonitorProcess(place.rank, str(place), peer_timeout, open_store)
    client = connect(address, join_timeout)
    attempt = meet(client, place, address, join_timeout)
    monitor.send(attempt)
    ending.propose = monitor.send
    stall_watch.attach(monitor.status, monitor.pipe)

    guard = Guard(place.rank, attempt.places, monitor.status)
    own_device = choose_device(device, place)
    on_cuda = own_device.type == "cuda"
    with guard.waiting():
        store = attempt.own_keys(client)
        host = own_address(store, address, attempt.places, place.rank)
        choose_interface(host)
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if on_cuda else "gloo",
            store=dist.PrefixStore("torch", store),
            rank=place.rank,
            world_size=place.world_size,
            timeout=FOREVER,
        )
        group: Any = dist.new_group(backend="gloo", timeout=FOREVER)
        guard.connect(Links(store, host, place.rank, place.world_size), group)
    job = _job = Job(place, guard, store)
    ending.install()  # torch has put in an exception hook of its own.

    refuse_shared_gpus(job, _as_nccl_sees(own_device) if on_cuda else None)

    def leave() -> None:
        job.agree("exit")
        dist.destroy_process_group()
        # The store must go last, since a monitor takes its loss for a dead node.
        if not serves_store:
            monitor.stop()
        guard.links.give_up_after(peer_timeout)
        job.agree("exit")
        if serves_store:
            monitor.stop()

    ending.leave_job = leave
    return job


def _as_nccl_sees(gpu: torch.device) -> str:
    """Ranks that give it different host ids may share a GPU, and talk through sockets."""
    return f"{torch.cuda.get_device_properties(gpu).uuid} {os.environ.get('NCCL_HOSTID')}"


def refuse_shared_gpus(job: Job, gpu: str | None) -> None:
    """NCCL would fail later, with an error that reads like a broken network."""
    gpus = job.gather("choosing devices", gpu)
    for shared in (gpu for gpu, count in Counter(gpus).items() if gpu and count > 1):
        users = (place for place, own in zip(job.places, gpus, strict=True) if own == shared)
        message = (
            f"One GPU was chosen by {name_ranks(users)}. Start one rank for each GPU, and pass "
            "--device cuda without a number, or --device cpu."
        )
        job.raise_together(InputError(message))


@contextmanager
def alone(call: str) -> Iterator[None]:
    """Act as a job of one."""
    global _job
    outer = current_job()
    _job = Job(inside=call)
    try:
        yield
    finally:
        _job = outer
