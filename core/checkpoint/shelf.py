"""The checkpoints of one run, on all of the job's disks.

Every method is a collective, and no rank decides anything from its own disk alone.
"""

import logging
import secrets
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Thread
from typing import Any

from motet.core.checkpoint import catalog
from motet.core.checkpoint.catalog import Checkpoint, DamagedError, Ranking
from motet.core.checkpoint.contents import Contents, write_file
from motet.core.checkpoint.transfer import copy_between_disks
from motet.utils.distributed.disks import find_disks
from motet.utils.errors import JobError
from motet.utils.files import sync, temporary_name
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)


@dataclass
class Pending:
    checkpoint: Checkpoint
    temporary: Path
    written: "Future[Checkpoint]"


class Shelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.disks = find_disks(folder, "opening the checkpoints")
        self.job = self.disks.job
        self._pending: Pending | None = None
        self._sweeper: Thread | None = None
        self._whole: set[str] = set()
        self._survey()

    def whole(self, candidates: Iterable[Checkpoint]) -> Iterator[Checkpoint]:
        """Those that are whole on some disk. Each is first sent to the disks that lack it."""
        for checkpoint in list(candidates):
            if self._make_whole(checkpoint):
                yield checkpoint

    def newest(self) -> Checkpoint | None:
        """None only if the run has never committed one."""
        newest = next(self.whole(reversed(self.checkpoints)), None)
        if newest is None and self._damaged:
            problems = "".join(f"\n  {name}: {problem}" for name, problem in self._damaged.items())
            message = (
                f"No checkpoint in {self.folder} is whole, and nothing was deleted:{problems}\n"
                "Restore one from a copy, or pass --restart to begin again."
            )
            self.job.raise_together(JobError(message))
        return newest

    def start_save(self, contents: Contents, meta: dict[str, Any], ranking: Ranking) -> None:
        """Copy the state aside and write it behind the caller, who must `commit` it later."""
        assert self._pending is None
        self._number += 1
        token = self.job.broadcast("saving a checkpoint", secrets.token_hex(8))
        path = self.folder / catalog.name_for(self._restart, self._number)
        checkpoint = Checkpoint(
            path, self.run_id, self._restart, self._number, token, meta, ranking
        )
        self._pending = Pending(checkpoint, temporary_name(path), Future())
        if self.disks.is_writer:
            contents.copy_aside()
            Thread(target=self._write, args=[self._pending, contents], daemon=True).start()

    @property
    def has_pending(self) -> bool:
        return self._pending is not None

    @property
    def is_writing(self) -> bool:
        """On this rank. Not a collective."""
        return bool(self._pending and self.disks.is_writer and not self._pending.written.done())

    def commit(self, keep_every: int | None) -> None:
        """Wait for the write, name it on every disk, and only then prune."""
        if (pending := self._pending) is None:
            return
        self._pending = None
        try:
            written = self.disks.on_each("saving a checkpoint", pending.written.result)
            self.disks.on_each("committing a checkpoint", lambda: self._name(pending))
        finally:
            if self.disks.is_writer:
                shutil.rmtree(pending.temporary, ignore_errors=True)
        checkpoint = written[self.disks.writers[0]].on_disk(self.folder)
        self._whole.add(checkpoint.token)
        self.checkpoints = catalog.worth_keeping(
            [*self.checkpoints, checkpoint], checkpoint.ranking, keep_every
        )
        self.disks.on_each("pruning checkpoints", self._prune)

    def wait_for_sweep(self) -> None:
        if self._sweeper:
            self._sweeper.join()

    def _survey(self) -> None:
        def look() -> dict[str, Checkpoint | str]:
            return {
                path.name: _manifest_or_problem(path) for path in catalog.committed_in(self.folder)
            }

        self._damaged: dict[str, str] = {}
        found: dict[str, Checkpoint] = {}
        listings = self.disks.on_each("listing the checkpoints", look).values()
        entries = [entry for listing in listings for entry in listing.items()]
        for _, entry in entries:
            if isinstance(entry, Checkpoint):
                found.setdefault(entry.token, entry.on_disk(self.folder))
        self.checkpoints = sorted(found.values(), key=lambda c: (c.order, c.token))
        readable = {checkpoint.path.name for checkpoint in self.checkpoints}
        for name, entry in dict(entries).items():
            if name not in readable:
                self._note_damage(name, str(entry))

        run_ids = sorted({checkpoint.run_id for checkpoint in self.checkpoints})
        if len(run_ids) > 1:
            message = (
                f"The disks behind {self.folder} hold checkpoints of different runs "
                f"({', '.join(run_ids)}; see run_id in each {catalog.MANIFEST}). "
                "Move away those of the run that you don't want, or pass --restart."
            )
            self.job.raise_together(JobError(message))
        self.run_id = self.job.broadcast("naming the run", (*run_ids, secrets.token_hex(6))[0])
        restart, self._number = max((catalog.order_of(name) for name, _ in entries), default=(0, 0))
        self._restart = restart + 1

    def _make_whole(self, checkpoint: Checkpoint) -> bool:
        if checkpoint.token in self._whole:
            return True
        problems = self.disks.on_each("checking a checkpoint", lambda: _problem_with(checkpoint))
        sources = [writer for writer, problem in problems.items() if not problem]
        targets = [writer for writer, problem in problems.items() if problem]
        if not sources:
            self.checkpoints.remove(checkpoint)
            self._note_damage(checkpoint.path.name, "; ".join(dict.fromkeys(problems.values())))
            return False
        for target in targets:
            logger.warning(
                "Node %d gets %s from node %d (its own copy: %s).",
                self.job.places[target].node,
                checkpoint.path.name,
                self.job.places[sources[0]].node,
                problems[target],
                extra=ON_ALL_RANKS,
            )
        if targets:
            copy_between_disks(self.disks, checkpoint.path, sources[0], targets)
        self._whole.add(checkpoint.token)
        return True

    def _note_damage(self, name: str, problem: str) -> None:
        self._damaged[name] = problem
        logger.warning("%s is damaged: %s.", self.folder / name, problem, extra=ON_ALL_RANKS)

    def _write(self, pending: Pending, contents: Contents) -> None:
        try:
            self.wait_for_sweep()  # The space that it frees may be needed.
            pending.temporary.mkdir(parents=True)
            checkpoint = replace(pending.checkpoint, files=contents.write(pending.temporary))
            write_file(pending.temporary / catalog.MANIFEST, [checkpoint.manifest_text().encode()])
            sync(pending.temporary)
        except BaseException as error:
            pending.written.set_exception(error)
        else:
            contents.tensors.clear()
            pending.written.set_result(checkpoint)

    def _name(self, pending: Pending) -> None:
        pending.temporary.rename(pending.checkpoint.path)
        sync(self.folder)

    def _prune(self) -> None:
        """A folder loses its name first, so that a half-deleted one never looks committed."""
        kept = {checkpoint.path.name for checkpoint in self.checkpoints}
        for path in catalog.committed_in(self.folder):
            if path.name in kept:
                continue
            aside = path.with_name(f"damaged-{path.name}-{secrets.token_hex(2)}")
            path.rename(aside if path.name in self._damaged else temporary_name(path))
        self._sweeper = Thread(
            target=_delete, args=[list(self.folder.glob(".tmp-*ckpt-*"))], daemon=True
        )
        self._sweeper.start()

    def clear_leftovers(self) -> None:
        """Free the space of saves that were cut short."""

        def clear() -> None:
            leftovers = list(self.folder.glob(".tmp-*ckpt-*"))
            if leftovers:
                logger.warning("Dropping a save that was cut short: %s.", leftovers[0])
            _delete(leftovers)

        self.wait_for_sweep()
        self.disks.on_each("clearing unfinished saves", clear)


def _delete(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _manifest_or_problem(path: Path) -> Checkpoint | str:
    try:
        return catalog.read_manifest(path)
    except DamagedError as error:
        return str(error)


def _problem_with(checkpoint: Checkpoint) -> str:
    if not checkpoint.path.exists():
        return "missing"
    try:
        own = catalog.read_manifest(checkpoint.path)
        if own.token != checkpoint.token:
            return "from another attempt"
        own.verify()
    except DamagedError as error:
        return str(error)
    return ""
