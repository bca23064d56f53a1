"""Loads this rank's share of each planned batch.

A worker is told the epoch and the rows of each share, so it holds no state: there is none to save,
and none to bring up to date when an epoch begins.
"""

import logging
import math
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from multiprocessing import resource_tracker
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from motet.core.agreement import require_same
from motet.core.data.audio import AudioError
from motet.core.data.batch import PaddedBatch
from motet.core.data.plan import Plan, cut, share_of
from motet.core.data.planner import PURITY, Planner, PlanSettings
from motet.core.data.read_ahead import ReadAhead
from motet.core.data.windows import USUAL_HOURS, cached_columns, warn_of_small_cache
from motet.core.runtime import Runtime
from motet.utils.ending import ending
from motet.utils.errors import InputError, JobError, MotetError, did_you_mean, is_out_of_memory
from motet.utils.internals import stop_workers
from motet.utils.seeds import seed_host, use_deterministic_kernels
from motet.utils.signals import blocked_for_children, obey_only
from motet.utils.stores.objects import pin_objects
from motet.utils.tuning import usable_cores

logger = logging.getLogger(__name__)
GPU_WORKERS = 4


@dataclass(frozen=True)
class LoaderSettings(PlanSettings):
    """What `train_loader_kwargs` and the like may hold."""

    num_workers: int | None = None
    prefetch_factor: int | None = None
    persistent_workers: bool = True
    multiprocessing_context: str | None = None
    pin_memory: bool | None = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    worker_init_fn: Callable[[int], None] | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> "LoaderSettings":
        known = [setting.name for setting in fields(cls)]
        for key in given or ():
            if key in ("sampler", "batch_sampler"):
                raise InputError(
                    f"The loader takes no {key}: Brain plans the batches, so that they can be "
                    "shared out and resumed. Use batch_size or batch_seconds, with `weights` or "
                    "`max_seconds`, or give a `plan`: a function from seed and epoch to batches."
                )
            if key not in known:
                raise InputError(f"The loader has no setting '{key}'.{did_you_mean(key, known)}")
        return cls(**given or {})


@dataclass
class Share:
    """This rank's rows of one step, and once loaded, its micro-batches. There may be none."""

    index: int  # In the plan.
    epoch: int | None  # None in evaluation, which draws the same numbers every time.
    rows: list[list[tuple[int, int]]]  # Of each micro-batch, with how often each came before.
    utterances: int  # Of the whole step, on all ranks.
    seconds: float
    batches: list[Any] = field(default_factory=list)
    ids: list[list[str]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    error: MotetError | None = None

    def pin_memory(self) -> "Share":
        self.batches = [_each_tensor(batch, "pin_memory") for batch in self.batches]
        return self


class Loader:
    """Loads this rank's shares of the batches that its planner decides on."""

    def __init__(
        self, dataset: Any, settings: Mapping[str, Any] | None, training: bool, runtime: Runtime
    ) -> None:
        _check_dataset(dataset)
        self.dataset, self.settings, self.training = dataset, LoaderSettings.of(settings), training
        self.job, self.options, self.device, self.seed = runtime
        accumulation = self.options.grad_accumulation_factor
        self.planner = Planner(dataset, self.settings, training, self.seed, accumulation)
        self.has_durations, self.durations = self.planner.has_durations, self.planner.durations
        # Workers keep a GPU fed. On a CPU they would only take cores from the model.
        usual_workers = 0 if self.device.type != "cuda" else min(GPU_WORKERS, usable_cores() - 1)
        asked = self.settings.num_workers
        self.num_workers = usual_workers if asked is None else asked
        self._cached, self._read_ahead = cached_columns(dataset), ReadAhead()
        if self._cached:
            pin_objects()
        if self._cached and training:
            warn_of_small_cache(self._cached, self.planner.windows)
        self._sampler = _Sampler()
        self._loader: DataLoader[Share] | None = None
        self._begun: int | None = None

    @property
    def batching(self) -> dict[str, Any]:
        return self.planner.batching

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "utterances": len(self.dataset),
            "seconds": round(float(self.durations.sum()), 1) if self.has_durations else None,
            "fingerprint": getattr(self.dataset, "fingerprint", "")[:16],
        }

    def batch_text(self, ranks: int) -> str:
        if self.planner.settings.plan is not None:
            return "what the plan says" if ranks == 1 else f"1/{ranks} of it"
        limits = {"utterances": self.batching["batch_size"], "s": self.batching["batch_seconds"]}
        return " or ".join(f"{limit / ranks:.4g} {unit}" for unit, limit in limits.items() if limit)

    def count(self, epoch: int) -> int:
        """The epoch's batches."""
        return self._taken(len(self._plan(epoch)))

    def full_count(self, epoch: int) -> int:
        """The epoch's batches without a curriculum."""
        return self._taken(self.planner.full_length(epoch))

    def total_steps(self, epochs: Sequence[int]) -> int:
        """The batches of all epochs, up to `optimizer_step_limit`. Every rank calls this.

        Custom plans are all made here, so that a bad one stops the run before its first step.
        """
        total, limit = 0, self.options.optimizer_step_limit or math.inf
        if not (self.planner.is_custom or (self.planner.windows and self.planner.repeats_rows)):
            return int(min(self.count(epochs[0]) * len(epochs), limit)) if epochs else 0
        for length in self.planner.lengths(epochs):
            if (total := total + self._taken(length)) >= limit:
                break
        self._require_same_plans(list(self.planner.fingerprints))
        return int(min(total, limit))

    def begin(self, epoch: int) -> str:
        """The fingerprint of the epoch's plan, or "" if it isn't custom. Every rank calls this."""
        if self.planner.is_custom and self._begun != epoch:
            self._begun, plan = epoch, self._plan(epoch)
            self._require_same_plans([epoch])
            sizes = len(plan), np.count_nonzero(np.bincount(plan.rows)), len(self.dataset)
            text = f"Epoch %d has %d batch{'es' * (len(plan) != 1)}, from %d of the %d utterances."
            logger.info(text, epoch, *sizes)
        return self.planner.fingerprints.get(epoch, "")

    def shares(self, epoch: int, start: int, found_fit: float | None = None) -> Iterator[Share]:
        """A share for each step from batch `start` on. An evaluation step takes a batch a rank.

        `found_fit` is what `--micro_batch_seconds auto` stands for.
        """
        most = self.options.micro_batch_seconds
        seconds = found_fit or None if most == "auto" else most
        self._sampler.source = lambda: self._announced(self._planned_shares(epoch, start, seconds))
        loader = self._data_loader()
        with blocked_for_children():
            shares = iter(loader)
        return map(self._checked, shares)

    def read(self, passes: Sequence[np.ndarray]) -> Share:
        """These rows as one share's micro-batches, outside any plan."""
        rows = [list(_with_repeats(each)) for each in passes]
        return self._checked(_Reader(self)[Share(0, 0, rows, sum(map(len, rows)), 0.0)])

    def to_device(self, batch: Any) -> Any:
        where = {"device": self.device, "non_blocking": self.device.type == "cuda"}
        return batch if self.device.type == "cpu" else _each_tensor(batch, "to", **where)

    def close(self) -> None:
        stop_workers(self._loader)
        self._read_ahead.close()
        self._loader = None

    def _plan(self, epoch: int) -> Plan:
        return self.planner.plan(epoch if self.training else 0)

    def _taken(self, batches: int) -> int:
        return min(batches, self.options.debug_batches) if self.options.debug else batches

    def _require_same_plans(self, epochs: list[int]) -> None:
        plans = {f"the plan of epoch {epoch}": self.planner.fingerprints[epoch] for epoch in epochs}
        require_same(self.job, "batches", plans, PURITY)

    def _planned_shares(self, epoch: int, start: int, most: float | None) -> Iterator[Share]:
        plan, count, job = self._plan(epoch), self.count(epoch), self.job
        for first in range(start, count, 1 if self.training else job.size):
            if self.training:
                index, everyones = first, plan[first]
                batch, lengths = everyones, self.durations[everyones]
                places = share_of(np.arange(len(batch)), lengths, job.rank, job.size)
                if self.planner.windows:  # Each node then needs only some of a window's shards.
                    places = np.array_split(np.argsort(batch, kind="stable"), job.size)[job.rank]
            else:
                dealt = [plan[index] for index in range(first, min(first + job.size, count))]
                index, everyones = first + job.rank, np.concatenate(dealt)
                batch = dealt[job.rank] if job.rank < len(dealt) else everyones[:0]
                places, lengths = np.arange(len(batch)), self.durations[batch]
            size = self.options.micro_batch_size
            pieces = cut(places, lengths, size=size, seconds=most, pieces=self.planner.accumulation)
            # Repeats are counted in the whole batch, so that how it is shared out changes nothing.
            draws = list(_with_repeats(batch))
            rows = [[draws[place] for place in piece] for piece in pieces]
            seconds = float(self.durations[everyones].sum()) if self.has_durations else 0.0
            yield Share(index, epoch if self.training else None, rows, len(everyones), seconds)

    def _announced(self, shares: Iterator[Share]) -> Iterator[Share]:
        """The same shares, whose audio is asked for half a window before they are loaded."""
        ahead = 1800 * (self.planner.window_hours or USUAL_HOURS) if self._cached else 0
        waiting: deque[Share] = deque()
        for share in shares:
            waiting.append(share)
            if self._cached:
                rows = [row for piece in share.rows for row, _ in piece]
                names = (files[row].as_py() or "" for files in self._cached for row in rows)
                self._read_ahead.want(names)
            ahead -= share.seconds
            while waiting and (ahead <= 0 or not self._cached):
                ahead += waiting[0].seconds
                yield waiting.popleft()
        yield from waiting

    def _data_loader(self) -> "DataLoader[Share]":
        if self._loader is None:
            settings, reader = self.settings, _Reader(self)
            names = "prefetch_factor", "persistent_workers", "multiprocessing_context"
            in_workers = {name: getattr(settings, name) for name in names if self.num_workers}
            chosen, usual = settings.multiprocessing_context, multiprocessing.get_start_method
            if self.num_workers and os.name == "posix" and (chosen or usual()) != "fork":
                # Its start unblocks the stop signals, so it must come before they are blocked.
                resource_tracker.ensure_running()
            self._loader = DataLoader(
                reader,  # type: ignore[arg-type]
                batch_size=None,
                sampler=self._sampler,
                collate_fn=_unchanged,
                num_workers=self.num_workers,
                worker_init_fn=_start_worker,
                pin_memory=self.device.type == "cuda" and settings.pin_memory is not False,
                generator=torch.Generator(),  # Or it would draw from the global one.
                **in_workers,
            )
        return self._loader

    def _checked(self, share: Share) -> Share:
        if share.error:
            raise share.error
        for complaint in share.skipped:
            logger.warning("Skipping %s", complaint)
        return share


class _Sampler:
    """Yields shares to load. Its source can be swapped under workers that persist."""

    source: Callable[[], Iterator[Share]]

    def __iter__(self) -> Iterator[Share]:
        return self.source()


class _Reader:
    """Loads a share, in a worker or in the rank itself."""

    def __init__(self, loader: Loader) -> None:
        self.dataset, self.seed = loader.dataset, loader.seed
        self.settings = replace(loader.settings, **vars(PlanSettings()))  # Workers don't plan.
        self.repeats_rows = loader.planner.repeats_rows
        self.skips_bad_audio = loader.options.on_bad_audio == "skip"
        self.deterministic = loader.options.deterministic
        self.rank, self.rank_pid = loader.job.rank, os.getpid()

    def __getstate__(self) -> bytes:
        """Pipelines are mostly local functions, which pickle can't send to a spawned worker."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __getitem__(self, share: Share) -> Share:
        try:
            for rows in share.rows:
                items = {row: self._read(share, *row) for row in rows}
                if kept := {row: item for row, item in items.items() if item is not None}:
                    share.batches.append(self._collate(kept))
                    share.ids.append([self._id_of(row) for row, _ in kept])
        except MotetError as error:
            # torch would wrap it in the worker's traceback.
            return replace(share, batches=[], error=error)
        return share

    def _read(self, share: Share, row: int, repeat: int) -> Any:
        id = self._id_of(row)
        # A row that is drawn many times in an epoch should be augmented anew each time.
        again = (share.index, repeat) if self.repeats_rows else ()
        seed_host(self.seed, "data", share.epoch, id, *again)
        try:
            return self.dataset[row]
        except AudioError as error:
            if not self.skips_bad_audio:
                advice = "`motet check` finds all such files; --on_bad_audio skip leaves them out."
                raise AudioError(f"Utterance '{id}': {error}\n{advice}") from None
            share.skipped.append(f"utterance '{id}': {error}")
            return None
        except MotetError as error:
            raise InputError(f"Utterance '{id}': {error}") from None
        except Exception as error:
            raise JobError(f"Loading utterance '{id}' failed. {ending.describe(error)}") from error

    def _id_of(self, row: int) -> str:
        return self.dataset.id_of(row) if hasattr(self.dataset, "id_of") else str(row)

    def _collate(self, by_row: dict[tuple[int, int], Any]) -> Any:
        items = list(by_row.values())
        default = PaddedBatch if isinstance(items[0], Mapping) else default_collate
        try:
            return (self.settings.collate_fn or default)(items)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            rows, durations = [row for row, _ in by_row], getattr(self.dataset, "durations", None)
            longest = self._id_of(rows[0] if durations is None else max(rows, key=durations.item))
            raise JobError(
                f"Out of memory while padding {len(rows)} utterances to the length of '{longest}'. "
                "Cut it into segments, or give the loader batch_seconds or max_seconds."
            ) from None


def _with_repeats(rows: np.ndarray) -> Iterator[tuple[int, int]]:
    seen: dict[int, int] = {}
    for row in rows.tolist():
        seen[row] = seen.get(row, -1) + 1
        yield row, seen[row]


def _start_worker(worker: int) -> None:
    reader: _Reader = torch.utils.data.get_worker_info().dataset  # type: ignore[union-attr,assignment]
    obey_only(reader.rank_pid)
    if reader.deterministic:
        use_deterministic_kernels()
    seed_host(reader.seed, "worker", reader.rank, worker)
    if reader.settings.worker_init_fn:
        reader.settings.worker_init_fn(worker)


def _unchanged(share: Any) -> Any:
    return share


def _each_tensor(batch: Any, method: str, **options: Any) -> Any:
    if hasattr(batch, method):
        return getattr(batch, method)(**options)

    def visit(value: Any) -> Any:
        return _each_tensor(value, method, **options)

    if isinstance(batch, Mapping):
        return {key: visit(value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return getattr(batch, "_make", type(batch))(map(visit, batch))
    if is_dataclass(batch) and not isinstance(batch, type):
        return replace(batch, **{f.name: visit(getattr(batch, f.name)) for f in fields(batch)})
    return batch


def _check_dataset(dataset: Any) -> None:
    if isinstance(dataset, DataLoader):
        raise InputError(
            "Pass the dataset, not a DataLoader: a loader's order can't be shared between ranks "
            "or resumed. Its settings go in train_loader_kwargs and the like."
        )
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        raise InputError(
            f"{type(dataset).__name__} is an IterableDataset or a stream, whose order can't be "
            "shared between ranks or resumed. Use a DynamicItemDataset, or any that has an index."
        )
    if len(dataset) == 0:
        raise InputError("The dataset is empty. Check its manifest and its filters.")
