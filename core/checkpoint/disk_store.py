"""The checkpoints of one run, on all of the job's disks.

Every method is a collective, and no rank decides anything from its own disk alone.
"""

import logging
import secrets
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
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
# The other ranks wait to hear of a crash.
SECONDS_AFTER_CRASH = 2


@dataclass
class Pending:
    """A save that has begun and is not committed yet."""

    checkpoint: Checkpoint
    temporary: Path
    written: "Future[Checkpoint]"


class DiskStore:
    """Lists, writes, repairs and prunes the checkpoints in one folder."""

    def __init__(self, folder: Path, salvage: bool) -> None:
        self.folder = folder
        self.disks = find_disks(folder, "opening the checkpoints")
        self.job = self.disks.job
        self.checkpoints: list[Checkpoint] = []  # Oldest first.
        self._pending: Pending | None = None
        self._sweeper: Thread | None = None
        self._whole: set[str] = set()
        self._damaged: dict[str, str] = {}
        if salvage:
            self.disks.on_each("finishing the last save", self._salvage)
        self._survey()

    def whole(self, candidates: Iterable[Checkpoint]) -> Iterator[Checkpoint]:
        """Yield the candidates that are undamaged on some disk, after copying them to the rest."""
        for checkpoint in list(candidates):
            if self._make_whole(checkpoint):
                yield checkpoint

    def newest(self, candidates: list[Checkpoint]) -> Checkpoint | None:
        """The newest undamaged checkpoint. It is None only if the run has never saved one."""
        newest = next(self.whole(reversed(candidates)), None)
        if newest is None and self._damaged:
            problems = "".join(f"\n  {name}: {problem}" for name, problem in self._damaged.items())
            message = (
                f"No checkpoint in {self.folder} is whole, and nothing was deleted:{problems}\n"
                "Restore one from a copy, or pass --restart to begin again."
            )
            self.job.raise_together(JobError(message))
        return newest

    def start_save(self, contents: Contents, meta: dict[str, Any], ranking: Ranking) -> None:
        """Copy the state and write it in the background. The caller must `commit` it later."""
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
    def is_writing(self) -> bool:
        """Whether this rank is still writing a checkpoint. Not a collective."""
        return bool(self._pending and self.disks.is_writer and not self._pending.written.done())

    def commit(self) -> None:
        """Wait for the write, give the folder its final name on every disk, and then prune."""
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
            [*self.checkpoints, checkpoint], checkpoint.ranking
        )
        self.disks.on_each("pruning checkpoints", self._prune)

    def clear_leftovers(self) -> None:
        """Free the space of saves that were cut short."""
        newest = max((checkpoint.order for checkpoint in self.checkpoints), default=(0, 0))

        def clear() -> list[str]:
            leftovers = catalog.unfinished_in(self.folder)
            _delete(leftovers)
            return [path.name for path in leftovers if catalog.order_of(path.name) > newest]

        if any(self.disks.on_each("clearing unfinished saves", clear).values()):
            logger.warning("The last save was cut short, and is dropped.", extra=ON_ALL_RANKS)

    def wait_for_threads(self) -> None:
        """Let background writes end, so that the next start can use them. Not a collective."""
        if self._pending and self.is_writing:
            wait([self._pending.written], None if self.job.size == 1 else SECONDS_AFTER_CRASH)
        if self._sweeper:
            self._sweeper.join()

    def _salvage(self) -> None:
        """Commit a save that was written in full, but not renamed before the job died."""
        committed = catalog.committed_in(self.folder)
        newest = catalog.order_of(committed[-1].name) if committed else (0, 0)
        for path in catalog.unfinished_in(self.folder):
            if (order := catalog.order_of(path.name)) > newest:
                with suppress(DamagedError):
                    catalog.read_checkpoint(path).verify()
                    path.rename(self.folder / catalog.name_for(*order))
                    newest = order

    def _survey(self) -> None:
        def look() -> dict[str, Checkpoint | str]:
            return {
                path.name: _manifest_or_problem(path) for path in catalog.committed_in(self.folder)
            }

        listings = self.disks.on_each("listing the checkpoints", look).values()
        entries = [entry for listing in listings for entry in listing.items()]
        readable = [entry for _, entry in entries if isinstance(entry, Checkpoint)]
        # Disks that were in different jobs may have given one name to two saves.
        readable.sort(key=lambda c: (c.order, c.meta.get("optimizer_step", 0), c.token))
        by_name = {checkpoint.path.name: checkpoint for checkpoint in readable}
        self.checkpoints = [checkpoint.on_disk(self.folder) for checkpoint in by_name.values()]
        for name, entry in dict(entries).items():
            if name not in by_name:
                self._note_damage(name, str(entry))

        run_ids = sorted({checkpoint.run_id for checkpoint in readable})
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
            if self._sweeper:
                self._sweeper.join()  # The space that it frees may be needed.
            pending.temporary.mkdir(parents=True)
            checkpoint = replace(pending.checkpoint, files=contents.write(pending.temporary))
            write_file(pending.temporary / catalog.MANIFEST, [checkpoint.manifest_text().encode()])
            sync(pending.temporary)
        except BaseException as error:
            _delete([pending.temporary])  # On a full disk, the run's status needs the space.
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
            if path.name in kept or catalog.has_users_files(path):
                continue
            aside = path.with_name(f"damaged-{path.name}-{secrets.token_hex(2)}")
            path.rename(aside if path.name in self._damaged else temporary_name(path))
        leftovers = catalog.unfinished_in(self.folder)
        self._sweeper = Thread(target=_delete, args=[leftovers], daemon=True)
        self._sweeper.start()


def _delete(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _manifest_or_problem(path: Path) -> Checkpoint | str:
    try:
        return catalog.read_checkpoint(path)
    except DamagedError as error:
        return str(error)


def _problem_with(checkpoint: Checkpoint) -> str:
    if not checkpoint.path.exists():
        return "missing"
    try:
        own = catalog.read_checkpoint(checkpoint.path)
        if own.token != checkpoint.token:
            return "from another attempt"
        own.verify()
    except DamagedError as error:
        return str(error)
    return ""
