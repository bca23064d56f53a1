"""Work that some ranks do on behalf of all."""

import logging
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from motet.utils.distributed.disks import describe_disk_error, find_disks, node_leaders
from motet.utils.distributed.job import Job, alone, current_job
from motet.utils.distributed.markers import Marker, name_of
from motet.utils.distributed.packing import pack
from motet.utils.ending import ending
from motet.utils.errors import InputError, JobError
from motet.utils.files import PathLike
from motet.utils.locks import FolderLock
from motet.utils.watchdog.stall import stall_watch

logger = logging.getLogger(__name__)
T = TypeVar("T")
_locked_folders: set[Path] = set()


def run_on_main(
    func: Callable[..., T],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    output: PathLike | None = None,
    inputs: Iterable[PathLike] = (),
) -> T:
    """Run `func` so that every node gets its files. Every rank calls this and waits.

    Without `output`, each node's local rank 0 runs it, one node at a time. With it, one rank for
    each disk behind that folder does, and a later start skips the work unless the arguments, the
    file that defines `func` or a file among the arguments or `inputs` has changed, or an output is
    missing. An output that was edited stays as it is.

    Each rank gets its own writer's result. If any writer raises, every rank does.
    """
    job, call = current_job(), f"run_on_main({name_of(func)})"
    arguments = args or (), kwargs or {}
    work = partial(func, *arguments[0], **arguments[1])
    if output is None:
        writer_of = node_leaders(job)
        return _delegate(job, call, work, writer_of, [[rank] for rank in sorted(set(writer_of))])
    disks = find_disks(output, call)
    inputs = [inputs] if isinstance(inputs, str | OsPathLike) else list(inputs)

    def work_unless_done() -> T:
        marker = partial(Marker, disks.folder, func, arguments, inputs)
        who = f" on {job.place}" if job.size > 1 else ""
        try:
            return _under_lock(disks.folder, lambda: _unless_done(work, marker(), who))
        except OSError as error:
            if os.access(disks.folder, os.W_OK):
                raise
            # Data that someone else has prepared serves as it is.
            if (done := marker()).reason_to_run() is None:
                return _unless_done(work, done, who)
            raise JobError(describe_disk_error("preparing", error, disks.folder, job)) from None

    return _delegate(job, call, work_unless_done, disks.writer_of, [disks.writers])


def run_once_per_job(
    func: Callable[..., T],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> T:
    """Run `func` on global rank 0, for effects outside the job. Every rank calls this and waits."""
    job, work = current_job(), partial(func, *args or (), **kwargs or {})
    return _delegate(job, f"run_once_per_job({name_of(func)})", work, [0] * job.size, [[0]])


def _under_lock(folder: Path, work: Callable[[], T]) -> T:
    """Do the work under the folder's lock, since other jobs may be preparing it too."""
    key = folder.resolve()
    if key in _locked_folders:
        return work()
    lock, announced = FolderLock(folder, "work"), None
    while holder := lock.try_acquire():
        if holder != announced:
            logger.info("Waiting for %s, which is writing to %s.", holder, folder)
        announced = holder
        time.sleep(0.2)
    _locked_folders.add(key)
    try:
        return work()
    finally:
        _locked_folders.remove(key)
        lock.release()


def _unless_done(work: Callable[[], T], marker: Marker, who: str) -> T:
    name, reason = name_of(work), marker.reason_to_run()
    if reason is None:
        logger.info("Skipping %s%s: %s is up to date.", name, who, marker.folder)
        for path in marker.edited_outputs():
            logger.info("%s was edited, and is used as it is. Delete it for a new one.", path)
        return marker.stored_result()
    again = f" again, since {reason}" if reason else ""
    logger.info("Running %s%s for %s%s.", name, who, marker.folder, again)
    with marker.working():
        result = work()
    try:
        marker.finish(result)
    except InputError as error:
        logger.warning("%s will run at every start. %s", name, error)
    return result


def _delegate(
    job: Job, call: str, work: Callable[[], T], writer_of: list[int], rounds: list[list[int]]
) -> T:
    with stall_watch.limit(call, timeout=0):
        if job.size == 1:
            with alone(call):
                return work()
        result, packed = None, None
        for writers in rounds:
            job.agree(call)
            assert job.guard and job.store
            # The outcome goes through the store, so that a failure is heard while others work.
            key = f"outcome/{job.guard.number}"
            if job.rank in writers:
                job.guard.working()
                try:
                    with alone(call), _exit_as_error():
                        result = work()
                    packed = _pack_result(result, call)
                except Exception as error:
                    job.store.compare_set(key, b"", _pack_error(error, call))  # type: ignore[arg-type]
                    raise
            with job.guard.waiting():
                if job.rank in writers and job.store.add(f"{key}/done", 1) == len(writers):
                    job.store.set(key, "done")
                outcome = job.store.get(key)
            if outcome != b"done":
                _raise_remote(outcome)
        results = job.gather(call, packed)
    if writer_of[job.rank] == job.rank:
        return result  # type: ignore[return-value]
    return pickle.loads(results[writer_of[job.rank]] or b"")


@contextmanager
def _exit_as_error() -> Iterator[None]:
    """Turn `sys.exit` into an error. Otherwise the other ranks would wait for ever."""
    try:
        yield
    except SystemExit as exit:
        raise JobError(f"sys.exit({exit.code!r}) was called.") from None


def _pack_result(result: Any, call: str) -> bytes:
    try:
        return pack(result)
    except Exception as error:
        raise InputError(
            f"The result of {call} can't be sent to the other ranks ({error}). Return plain values."
        ) from None


def _pack_error(error: Exception, call: str) -> bytes:
    origin = f"{call} failed. {ending.describe(error)}"
    error.motet_origin = origin  # type: ignore[attr-defined]
    try:
        packed = pickle.dumps((error, origin))
        pickle.loads(packed)
    except Exception:
        packed = pickle.dumps((JobError(origin), origin))
    return packed


def _raise_remote(packed: bytes) -> NoReturn:
    error, origin = pickle.loads(packed)
    error.motet_origin = origin
    raise error from JobError(origin)
