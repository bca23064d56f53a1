"""The checkpoints of one run, on all of the job's disks.

Every method is a collective, and no rank decides anything from its own disk alone.
"""

import logging
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from motet.core.checkpoint import catalog
from motet.core.checkpoint.catalog import Checkpoint, DamagedError, Ranking
from motet.core.checkpoint.contents import Contents
from motet.core.checkpoint.mirror import Mirror
from motet.core.checkpoint.repair import make_whole
from motet.core.checkpoint.save import Save
from motet.utils.distributed.disks import Disks, find_disks
from motet.utils.errors import JobError
from motet.utils.files import temporary_name
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
T = TypeVar("T")
# The other ranks wait to hear of a crash.
SECONDS_AFTER_CRASH = 2


class DiskStore:
    """Lists, writes, repairs and prunes the checkpoints in one folder, and in its mirror."""

    def __init__(
        self, folder: Path, to_train: bool, mirror: Mirror | None = None, is_new_run: bool = False
    ) -> None:
        self.folder, self.mirror = folder, mirror
        self.disks = find_disks(folder, "opening the checkpoints")
        self.job = self.disks.job
        self.checkpoints: list[Checkpoint] = []  # Oldest first.
        self._pending: Save | None = None
        self._sweeper: Thread | None = None
        self._whole: set[str] = set()
        self._damaged: dict[str, str] = {}
        self._mirrored: dict[str, Checkpoint] = {}  # By token.
        self._to_train, self._sent, self._has_warned = to_train, set[str](), False
        if to_train:
            self._finish_last_save()
        self._survey(is_new_run)
        if mirror and (to_train or is_new_run):
            self._on_first_rank(lambda: mirror.set_current_run(self.run_id))
            logger.info("Checkpoints are mirrored to %s.", mirror.url)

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
        # The space that the sweeper frees may be needed.
        self._pending = Save(self.disks, checkpoint, contents, after=self._sweeper)

    @property
    def is_writing(self) -> bool:
        """Whether this rank is still writing a checkpoint. Not a collective."""
        return bool(self._pending and not self._pending.written.done())

    def commit(self) -> None:
        """Wait for the write, give the folder its final name on every disk, and then prune."""
        if (save := self._pending) is None:
            return
        self._pending = None
        checkpoint = save.commit()
        if save.is_whole_everywhere:
            self._whole.add(checkpoint.token)
        elif not self.mirror and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Each disk has only its own ranks' parts of a checkpoint, so losing a node loses "
                "it. To prevent that, pass --checkpoint_mirror or --shard_over node.",
                extra=ON_ALL_RANKS,
            )
        self._upload(checkpoint, save.files_to_mirror)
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

    def wait_for_mirror(self) -> None:
        """Not a collective."""
        if self.mirror:
            self.mirror.wait()

    def _finish_last_save(self) -> None:
        """Commit a save that was written in full, but not renamed before the job died."""

        def salvage(named_elsewhere: set[str]) -> set[str]:
            committed = catalog.committed_in(self.folder)
            newest = catalog.order_of(committed[-1].name) if committed else (0, 0)
            for path in catalog.unfinished_in(self.folder):
                if (order := catalog.order_of(path.name)) > newest:
                    with suppress(DamagedError):
                        checkpoint = catalog.read_checkpoint(path)
                        # One disk's parts count only if another disk shows that all were written.
                        checkpoint.verify([] if checkpoint.token in named_elsewhere else None)
                        path.rename(self.folder / catalog.name_for(*order))
                        newest = order
            return {checkpoint.token for checkpoint in catalog.readable_in(self.folder)}

        tokens = self.disks.on_each("finishing the last save", lambda: salvage(set())).values()
        if len(tokens) > 1:
            self.disks.on_each("finishing the last save", lambda: salvage(set().union(*tokens)))

    def _survey(self, is_new_run: bool) -> None:
        def look() -> dict[str, Checkpoint | str]:
            return {
                path.name: _manifest_or_problem(path) for path in catalog.committed_in(self.folder)
            }

        listings = list(self.disks.on_each("listing the checkpoints", look).values())
        mirrored_run = None
        if (mirror := self.mirror) and not is_new_run:
            mirrored_run = self._on_first_rank(mirror.current_run)
            found = self._on_first_rank(lambda: mirror.checkpoints(mirrored_run or "none"))
            self._mirrored = {checkpoint.token: checkpoint for checkpoint in found}
            names = (catalog.name_for(*checkpoint.order) for checkpoint in found)
            listings += [{n: c.on_disk(self.folder, n)} for n, c in zip(names, found, strict=True)]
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
            and_mirror = f" and {self.mirror.url}" if self.mirror else ""
            message = (
                f"The disks behind {self.folder}{and_mirror} hold checkpoints of different runs "
                f"({', '.join(run_ids)}; see run_id in each {catalog.MANIFEST}). "
                "Move away those of the run that you don't want, or pass --restart."
            )
            self.job.raise_together(JobError(message))
        run_id = (*run_ids, mirrored_run or secrets.token_hex(6))[0]
        self.run_id: str = self.job.broadcast("naming the run", run_id)
        restart, self._number = max((catalog.order_of(name) for name, _ in entries), default=(0, 0))
        self._restart = restart + 1

    def _on_first_rank(self, work: Callable[[], T]) -> T:
        first = Disks(self.job, self.folder, [0] * self.job.size)
        return first.on_each("asking the checkpoints' mirror", work)[0]

    def _make_whole(self, checkpoint: Checkpoint) -> bool:
        if checkpoint.token in self._whole:
            return True
        mirrored = self._mirrored.get(checkpoint.token)
        if problem := make_whole(self.disks, checkpoint, self.mirror, mirrored):
            self.checkpoints.remove(checkpoint)
            self._note_damage(checkpoint.path.name, problem)
            return False
        self._whole.add(checkpoint.token)
        if self._to_train and not mirrored and self.job.rank == 0:
            # The mirror is new, or the last job died before its upload was done.
            self._upload(checkpoint, [catalog.MANIFEST, *checkpoint.files])
        return True

    def _upload(self, checkpoint: Checkpoint, names: list[str]) -> None:
        if self.mirror and names and checkpoint.token not in self._sent:
            self._sent.add(checkpoint.token)
            self.mirror.start_upload(checkpoint, names)

    def _note_damage(self, name: str, problem: str) -> None:
        self._damaged[name] = problem
        logger.warning("%s is damaged: %s.", self.folder / name, problem, extra=ON_ALL_RANKS)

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
