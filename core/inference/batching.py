"""Run a model over many chunks of audio: batched by length, and read while the model computes."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from motet.core.inference.recording import Recording
from motet.utils.errors import InputError
from motet.utils.tuning import usable_cores

T = TypeVar("T")
Work = Callable[[list[Tensor]], Sequence[Any]]
# A CPU pays for padding in full, and one more pass costs it no more than this much audio.
CPU_PADDING_SECONDS = 2.0
MOST_READERS = 8


@dataclass
class Chunk(Generic[T]):
    """What the model made of a recording from `start` to `end`, in seconds."""

    start: float
    end: float
    result: T


class Job(NamedTuple):
    recording: Recording
    chunk: Chunk[Any]

    @property
    def seconds(self) -> float:
        return self.chunk.end - self.chunk.start

    def read(self) -> Tensor:
        return self.recording.read(self.chunk.start, self.chunk.end)


Reading = tuple[Job, Future[Tensor]]


def run_jobs(
    jobs: Sequence[Job],
    work: Work,
    batch_seconds: float,
    device: torch.device,
    is_padding_free: bool,
) -> dict[Recording, InputError]:
    """Give each chunk its result, and return the recordings that fail.

    Threads read the next batch while `work` runs on this one, and no further ahead.
    """
    on_cpu = device.type == "cpu"
    batches = _by_length(
        jobs, batch_seconds, CPU_PADDING_SECONDS if on_cpu and not is_padding_free else math.inf
    )
    readers = ThreadPoolExecutor(1 if on_cpu else min(MOST_READERS, usable_cores()), "reader")
    failures: dict[Recording, InputError] = {}
    try:
        begun = ([(job, readers.submit(job.read)) for job in batch] for batch in batches)
        for batch, _ in pairwise(chain(begun, [[]])):
            failures.update(_fill(batch, work))
    finally:
        readers.shutdown(cancel_futures=True)
    return failures


def _by_length(jobs: Sequence[Job], seconds: float, most_padding: float) -> list[list[Job]]:
    """Batches of one job, or of at most `seconds` of padded audio."""
    batches: list[list[Job]] = []
    longest = padding = 0.0
    # The longest first, so that later batches fit into memory that is already there.
    for job in sorted(jobs, key=lambda job: -round(job.seconds, 3)):
        padding += longest - job.seconds
        if not batches or (len(batches[-1]) + 1) * longest > seconds or padding > most_padding:
            batches.append([])
            longest, padding = job.seconds, 0.0
        batches[-1].append(job)
    return batches


def _fill(batch: list[Reading], work: Work) -> Iterator[tuple[Recording, InputError]]:
    """A batch that fails is halved, until it fits into memory or the bad recording is alone."""
    try:
        results = work([signal.result() for _, signal in batch])
    except (InputError, RuntimeError) as error:
        message, is_input = str(error), isinstance(error, InputError)
    else:
        for (job, _), result in zip(batch, results, strict=True):
            job.chunk.result = result
        return
    # Outside the handler, whose traceback would keep the failed batch in memory.
    if len(batch) > 1:
        yield from _fill(batch[: len(batch) // 2], work)
        yield from _fill(batch[len(batch) // 2 :], work)
        return
    recording = batch[0][0].recording
    if not is_input:
        message = f"{recording.name} ({recording.duration:g} s) made the model fail: {message}"
    yield recording, InputError(message)
