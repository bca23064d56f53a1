"""One save, from the copy of the state to the renaming of its folder on every disk."""

import shutil
from concurrent.futures import Future
from dataclasses import replace
from threading import Thread
from typing import Any

from motet.core.checkpoint.catalog import MANIFEST, Checkpoint
from motet.core.checkpoint.contents import Contents, write_file
from motet.utils.distributed.disks import Disks
from motet.utils.files import sync

Files = dict[str, dict[str, Any]]  # Each one's size and checksum, by name.


class Save:
    """Each disk's writer stores what all ranks hold, and each rank its part of a sharded model.

    Making it and `commit` are collectives. The writing goes on behind the training in between.
    """

    def __init__(
        self, disks: Disks, checkpoint: Checkpoint, contents: Contents, after: Thread | None
    ) -> None:
        self.disks, self.checkpoint, job = disks, checkpoint, disks.job
        writer, path, part = disks.writer_of[job.rank], checkpoint.path, contents.part
        self.temporary = path.with_name(f".tmp-{checkpoint.token}-{writer}-{path.name}")
        # Nodes that share a disk may each hold a copy of the same part.
        parts = job.gather("saving a checkpoint", (writer, part and part.number))
        self.is_sharded = any(number is not None for _, number in parts)
        own = [contents] * disks.is_writer
        if part and parts.index(parts[job.rank]) == job.rank:
            own.append(part)
        for each in own:
            each.copy_aside()
        self.written: Future[Files] = Future()
        self._by_rank: dict[int, Files] = {}
        if own:
            Thread(target=self._write, args=[own, after], daemon=True).start()
        else:
            self.written.set_result({})

    def commit(self) -> Checkpoint:
        disks, job = self.disks, self.disks.job
        everyone = Disks(job, disks.folder, list(range(job.size)))
        try:
            self._by_rank = everyone.on_each("saving a checkpoint", self.written.result)
            if self.is_sharded:
                disks.on_each("saving a checkpoint", lambda: self._seal(self._files_for(job.rank)))
        except BaseException:
            if disks.is_writer:  # On a full disk, the run's status needs the space.
                shutil.rmtree(self.temporary, ignore_errors=True)
            raise
        disks.on_each("committing a checkpoint", self._name)
        return replace(self.checkpoint, files=self._files_for(0))

    @property
    def is_whole_everywhere(self) -> bool:
        count = len(self._files_for(0))
        return all(len(self._files_on(writer)) == count for writer in self.disks.writers)

    @property
    def files_to_mirror(self) -> list[str]:
        """This rank's share. Together they are the files that rank 0's manifest lists."""
        listed, senders = self._files_for(0), {MANIFEST: 0}
        for rank, own in self._by_rank.items():
            for name in (name for name in own if own[name] == listed[name]):
                senders.setdefault(name, rank)
        return [name for name, sender in senders.items() if sender == self.disks.job.rank]

    def _files_on(self, writer: int) -> Files:
        ranks = (rank for rank, own in enumerate(self.disks.writer_of) if own == writer)
        return {name: stated for rank in ranks for name, stated in self._by_rank[rank].items()}

    def _files_for(self, rank: int) -> Files:
        """All files. Copies may differ in what is a node's own, so a disk lists its own first."""
        files: Files = {}
        for writer in [self.disks.writer_of[rank], *self.disks.writers]:
            files = self._files_on(writer) | files
        return dict(sorted(files.items()))

    def _write(self, own: list[Contents], after: Thread | None) -> None:
        try:
            if after:
                after.join()
            self.temporary.mkdir(parents=True, exist_ok=True)
            files: Files = {}
            for contents in own:
                files |= contents.write(self.temporary)
                contents.tensors.clear()
            if not self.is_sharded:
                self._seal(files)
        except BaseException as error:
            if not self.is_sharded:
                shutil.rmtree(self.temporary, ignore_errors=True)
            self.written.set_exception(error)
        else:
            self.written.set_result(files)

    def _seal(self, files: Files) -> None:
        manifest = replace(self.checkpoint, files=files).manifest_text()
        write_file(self.temporary / MANIFEST, [manifest.encode()])
        sync(self.temporary)

    def _name(self) -> None:
        self.temporary.rename(self.checkpoint.path)
        sync(self.disks.folder)
