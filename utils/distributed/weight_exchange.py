"""Brings sharded weights to the ranks that need them, and their gradients back to the holders.

A rank asks for what it needs through the guard. All ranks then do that one transfer, whether they
asked for it, asked for another, or wait in some collective. So ranks may run different layers, or
none, without a deadlock. All see the same transfers in the same order, so each knows without
asking which units the others have at hand.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from motet.utils.distributed.job import Job, current_job
from motet.utils.distributed.rendezvous import FOREVER
from motet.utils.distributed.sharded_weight import ShardedWeight, is_held_here, own_values
from motet.utils.errors import InputError, JobError
from motet.utils.internals import change_count

# Weights travel in units of neighbours. A rank keeps the unit in use, the last and the next.
UNIT_BYTES, UNIT_WEIGHTS, UNITS_KEPT = 1 << 25, 24, 3
_LAST_UNIT = (1 << 16) - 1
_KEY_BITS = 19


class Request(NamedTuple):
    """One transfer. The greatest `number` goes first: that of the rank that is furthest behind."""

    is_forward: bool
    unit: int
    is_fetch: bool  # Of weights. Otherwise gradients are sent.
    key: int  # Of a fetch, a checksum of the unit's shapes; of gradients, their update.
    members: int = 0  # A bit for each weight of the unit whose gradient is sent.

    def number(self) -> int:
        order = _LAST_UNIT - self.unit if self.is_forward else self.unit
        head = ((2 + self.is_forward) << 16 | order) << 1 | self.is_fetch
        return (head << _KEY_BITS | self.key) << UNIT_WEIGHTS | self.members

    @classmethod
    def of(cls, number: int) -> "Request":
        rest, members = divmod(number, 1 << UNIT_WEIGHTS)
        rest, key = divmod(rest, 1 << _KEY_BITS)
        rest, is_fetch = divmod(rest, 2)
        kind, order = divmod(rest, 1 << 16)
        unit = _LAST_UNIT - order if kind == 3 else order
        return cls(kind == 3, unit, bool(is_fetch), key, members)


@dataclass
class Fetched:
    """A unit's values, which may still be on their way."""

    values: dict[ShardedWeight, Tensor]
    works: list[Any]
    was_asked_for: bool = False  # If not, it was fetched ahead, and asking fetches the next.
    versions: dict[ShardedWeight, int] = field(default_factory=dict)  # Of those handed out.


class WeightExchange:
    """The job's sharded weights. `groups` lists the ranks that share each copy of the model."""

    def __init__(self, job: Job, groups: list[list[int]]) -> None:
        assert job.guard
        self.job, self.guard, self.groups = job, job.guard, groups
        [self.ranks] = [ranks for ranks in groups if job.rank in ranks]
        self.position = self.ranks.index(job.rank)
        self.twins = [ranks[self.position] for ranks in groups]  # They hold the same weights.
        self._group = self._twin_group = None
        if len(groups) > 1:
            with self.guard.waiting():
                self._group = _own_group(groups)
                self._twin_group = _own_group(map(list, zip(*groups, strict=True)))
        self.units: list[list[ShardedWeight]] = []
        self.step = 0
        self.changed_in: dict[ShardedWeight, int] = {}  # The step of the last change by a hook.
        self._unit_of: dict[ShardedWeight, int] = {}
        self._fetches_ahead_below = 0  # Other ranks may not have built the later units yet.
        self._bytes_held = [0] * len(self.ranks)
        self._fetched: dict[int, Fetched] = {}
        self._unsent: dict[int, dict[ShardedWeight, Tensor]] = defaultdict(dict)  # By update.
        self._on_their_way: list[tuple[int, ShardedWeight, Tensor, Any]] = []
        self._sums: dict[int, dict[ShardedWeight, Tensor]] = defaultdict(dict)
        self.guard.serve = self._serve

    @property
    def weights(self) -> list[ShardedWeight]:
        return list(self._unit_of)

    def add(self, parameter: nn.Parameter) -> None:
        """Leave a parameter to the rank that holds the least. Every rank calls this."""
        holder = self._bytes_held.index(min(self._bytes_held))
        self._bytes_held[holder] += parameter.nbytes
        weight = ShardedWeight.make(parameter, self, holder)
        self._unit_of[weight] = len(self.units)
        self.units.append([weight])

    def remove(self, weight: ShardedWeight) -> None:
        """Make a weight whole again, before it has joined a unit. Every rank calls this."""
        self._bytes_held[weight.holder] -= weight.nbytes
        weight.make_whole()
        self.units[self._unit_of.pop(weight)].clear()
        self.changed_in.pop(weight, None)

    def arrange(self, weights: Iterable[ShardedWeight]) -> None:
        """Form units of these, which are all, in the order of their use. A collective."""
        self.job.agree("sharding the model")
        self.units, self._unit_of, filled = [], {}, 0
        for weight in weights:
            filled += weight.nbytes
            if not self.units or filled > UNIT_BYTES or len(self.units[-1]) == UNIT_WEIGHTS:
                self.units.append([])
                filled = weight.nbytes
            self.units[-1].append(weight)
            self._unit_of[weight] = len(self.units) - 1
        self._fetches_ahead_below = len(self.units)
        self.changed_in.clear()

    def fetch(self, weight: ShardedWeight, backward: bool) -> Tensor:
        unit = self._unit_of[weight]
        while not ((fetched := self._fetched.get(unit)) and fetched.was_asked_for):
            if current_job() is not self.job:
                raise InputError(
                    "A sharded weight can't be used in a loader's worker or inside run_on_main, "
                    "since other ranks hold it. Use a module that is not among the Brain's."
                )
            self.guard.ask(Request(not backward, unit, True, self._checksum(unit)).number())
        self._wait_for(fetched)
        fetched.versions.setdefault(weight, change_count(fetched.values[weight]))
        return fetched.values[weight]

    def note_change(self, weight: ShardedWeight, values: Tensor) -> None:
        self.changed_in[weight] = self.step
        if fetched := self._fetched.get(self._unit_of[weight]):
            self._wait_for(fetched)
            is_held = is_held_here(weight)
            fetched.values[weight] = own_values(weight) if is_held else weight.blank().copy_(values)
            fetched.versions.pop(weight, None)

    @contextmanager
    def sending_gradients(self, update: object, weights: Sequence[Tensor]) -> Iterator[None]:
        """Wraps a backward pass. Gradients leave for their holders as it moves on from a unit."""
        key = _key_of(update)

        def arrived(weight: Any) -> None:
            self._send(key, but=self._unit_of[weight])
            gradient, weight.grad = weight.grad.to_dense().contiguous(), None
            earlier = self._unsent[key].get(weight)
            self._unsent[key][weight] = gradient if earlier is None else earlier + gradient

        hooks = [weight.register_post_accumulate_grad_hook(arrived) for weight in weights]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()
        self._send(key)

    def take_gradients(self, update: object) -> dict[ShardedWeight, Tensor]:
        """The sums over all ranks, for the weights held here. All ranks have met since sending."""
        self._receive()
        sums = self._sums.pop(_key_of(update), {})
        self._among_twins(dist.all_reduce, sums.values())
        for weight, gradient in sums.items():
            if gradient.stride() != weight.strides:  # Fused optimizers pair them by memory order.
                sums[weight] = weight.blank().copy_(gradient)
        return sums

    def equalize_twins(self) -> None:
        """Give every copy of the model the first one's weights. A collective."""
        self.job.agree("sending the model")
        held = (_flat(own_values(weight)) for weight in self.weights if is_held_here(weight))
        self._among_twins(dist.broadcast, held, self.twins[0])

    def _among_twins(self, collective: Any, tensors: Iterable[Tensor], *args: Any) -> None:
        if len(self.twins) > 1:
            with self.guard.waiting():
                options = {"group": self._twin_group, "async_op": True}
                for work in [collective(tensor, *args, **options) for tensor in tensors]:
                    work.wait()

    def _send(self, key: int, but: int | None = None) -> None:
        unsent = self._unsent[key]
        while units := {self._unit_of[weight] for weight in unsent} - {but}:
            unit = max(units)
            members = sum(1 << bit for bit, w in enumerate(self.units[unit]) if w in unsent)
            self.guard.ask(Request(False, unit, False, key, members).number())

    @torch.inference_mode(False)
    @torch.no_grad()
    def _serve(self, number: int) -> None:
        """Do a transfer. Without one the ranks have met, and weights may change from here on."""
        if not number:
            self._keep_only(0)
            return
        request = Request.of(number)
        if not request.is_fetch:
            self._start_sum(request)
            return
        if request.unit >= len(self.units) or request.key != self._checksum(request.unit):
            raise JobError("The ranks built different models. Give them the same recipe and code.")
        self._start_fetch(request.unit).was_asked_for = True
        following = request.unit + (1 if request.is_forward else -1)
        if min(following, request.unit) >= 0 and following < self._fetches_ahead_below:
            self._start_fetch(following)

    def _start_fetch(self, unit: int) -> Fetched:
        if not (fetched := self._fetched.pop(unit, None)):
            self._keep_only(UNITS_KEPT - 1)
            values = {w: own_values(w) if is_held_here(w) else w.blank() for w in self.units[unit]}
            with self.guard.waiting():
                works = [
                    dist.broadcast(_flat(room), self.ranks[w.holder], self._group, async_op=True)
                    for w, room in values.items()
                ]
            fetched = Fetched(values, works)
        self._fetched[unit] = fetched
        return fetched

    def _keep_only(self, count: int) -> None:
        while len(self._fetched) > count:
            self._wait_for(oldest := self._fetched.pop(next(iter(self._fetched))))
            for weight, version in oldest.versions.items():
                if change_count(oldest.values[weight]) != version:
                    self.changed_in[weight] = self.step

    def _wait_for(self, fetched: Fetched) -> None:
        if works := fetched.works:
            fetched.works = []
            with self.guard.waiting():
                for work in works:
                    work.wait()

    def _start_sum(self, request: Request) -> None:
        self._receive()
        for bit, weight in enumerate(self.units[request.unit]):
            if request.members >> bit & 1:
                own = self._unsent[request.key].pop(weight, None)
                own = weight.new_zeros(weight.shape) if own is None else own
                with self.guard.waiting():
                    holder = self.ranks[weight.holder]
                    work = dist.reduce(own, holder, group=self._group, async_op=True)
                self._on_their_way.append((request.key, weight, own, work))

    def _receive(self) -> None:
        arriving, self._on_their_way = self._on_their_way, []
        for key, weight, gradient, work in arriving:
            with self.guard.waiting():
                work.wait()
            if is_held_here(weight):
                earlier = self._sums[key].get(weight)
                self._sums[key][weight] = gradient if earlier is None else earlier.add_(gradient)

    def _checksum(self, unit: int) -> int:
        return _key_of([weight.shape for weight in self.units[unit]])


def _own_group(groups: Iterable[list[int]]) -> Any:
    return dist.new_subgroups_by_enumeration(list(groups), timeout=FOREVER)[0]


def _key_of(value: object) -> int:
    return zlib.crc32(repr(value).encode()) % (1 << _KEY_BITS)


def _flat(values: Tensor) -> Tensor:
    """Its bytes as they lie, since not every backend takes every type and layout."""
    return values.as_strided([values.numel()], [1]).view(torch.uint8)
