"""Files with a line for each of up to millions of updates: `steps.jsonl` and `speed.jsonl`."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from motet.core.runs.records import Record
from motet.utils.distributed.disks import Disks
from motet.utils.files import CHUNK_BYTES, sha256_of, sync

STEPS, SPEED = "steps.jsonl", "speed.jsonl"
BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class StepFile:
    """Records in the order of their `optimizer_step`. A kill may leave the last line torn."""

    path: Path

    def after(self, optimizer_step: int) -> Iterator[Record]:
        if self._size():
            with self.path.open("rb") as file:
                file.seek(self._extent_until(optimizer_step)[1])
                yield from filter(None, map(_parse, file))

    def last(self) -> Record:
        return next((record for record, _ in self._backwards()), {})

    def append(self, records: Iterable[Record]) -> None:
        self._append_bytes("".join(json.dumps(record) + "\n" for record in records).encode())

    def sync(self) -> None:
        if self.path.exists():
            sync(self.path)
            sync(self.path.parent)

    def cut(self, optimizer_step: int) -> tuple[int, int]:
        """Drop what follows that update. Returns the last update that is left, and the size."""
        last, size = self._extent_until(optimizer_step)
        if size < self._size():
            os.truncate(self.path, size)
        return last, size

    def restore(self, disks: Disks, optimizer_step: int) -> None:
        """Cut the file on every disk, and give each the most complete copy. A collective."""
        job, doing = disks.job, f"restoring {self.path.name}"
        extents = disks.on_each(doing, partial(self.cut, optimizer_step))
        source = max(extents, key=extents.__getitem__)
        if len(extents) == 1 or not (size := extents[source][1]):
            return
        digests = disks.on_each(doing, lambda: self._size() and sha256_of(self.path))
        stale = [writer for writer in digests if digests[writer] != digests[source]]
        for offset in range(0, size, CHUNK_BYTES) if stale else ():
            own = self._read(offset, CHUNK_BYTES) if job.rank == source else b""
            chunk = job.broadcast(doing, own, source)
            write = partial(self._append_bytes, chunk, anew=not offset)
            disks.on_each(doing, write if job.rank in stale else lambda: None)

    def _extent_until(self, optimizer_step: int) -> tuple[int, int]:
        for record, end in self._backwards() if optimizer_step else ():
            if record["optimizer_step"] <= optimizer_step:
                return record["optimizer_step"], end
        return 0, 0

    def _backwards(self) -> Iterator[tuple[Record, int]]:
        """The records from last to first, each with the offset at which its line ends."""
        end, pending = self._size(), b""
        for start in reversed(range(0, end, BLOCK_BYTES)):
            lines = (self._read(start, min(BLOCK_BYTES, end - start)) + pending).splitlines(True)
            pending = lines.pop(0) if start and lines else b""  # It may begin in the next block.
            for line in reversed(lines):
                if record := _parse(line):
                    yield record, end
                end -= len(line)

    def _size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def _read(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def _append_bytes(self, content: bytes, anew: bool = False) -> None:
        if content:
            with self.path.open("wb" if anew else "ab") as file:
                file.write(content)


def _parse(line: bytes) -> Record | None:
    """None for a line that is torn or holds no update."""
    try:
        record = json.loads(line)
        is_whole = line.endswith(b"\n") and isinstance(record["optimizer_step"], int)
        return record if is_whole else None
    except (ValueError, KeyError, TypeError):
        return None
