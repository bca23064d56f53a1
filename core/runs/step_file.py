"""Files with a line for each of up to millions of updates: `steps.jsonl` and `speed.jsonl`."""

import json
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from motet.core.runs.records import Record
from motet.utils.distributed.disks import Disks
from motet.utils.files import CHUNK_BYTES, sha256_of, sync

STEPS, SPEED = "steps.jsonl", "speed.jsonl"


@dataclass(frozen=True)
class StepFile:
    """Records in the order of their `optimizer_step`. A kill may leave the last line torn."""

    path: Path

    def __iter__(self) -> Iterator[Record]:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            yield from filter(None, map(parse_line, file))

    def append(self, records: Iterable[Record]) -> None:
        self._append_bytes("".join(json.dumps(record) + "\n" for record in records).encode())

    def sync(self) -> None:
        if self.path.exists():
            sync(self.path)
            sync(self.path.parent)

    def backwards(self) -> Iterator[tuple[Record, int]]:
        """The records from last to first, each with the offset at which its line ends."""
        if not self._size():
            return
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            end = content.rfind(b"\n") + 1
            while end:
                start = content.rfind(b"\n", 0, end - 1) + 1
                if record := parse_line(content[start:end]):
                    yield record, end
                end = start

    def cut(self, optimizer_step: int) -> tuple[int, int]:
        """Drop what follows that update. Returns the last update that is left, and the size."""
        ends = ((record["optimizer_step"], end) for record, end in self.backwards())
        last, size = next((each for each in ends if each[0] <= optimizer_step), (0, 0))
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
            chunk = job.broadcast(doing, self._read(offset) if job.rank == source else b"", source)
            write = partial(self._append_bytes, chunk, anew=not offset)
            disks.on_each(doing, write if job.rank in stale else lambda: None)

    def _size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def _read(self, offset: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def _append_bytes(self, content: bytes, anew: bool = False) -> None:
        if content:
            with self.path.open("wb" if anew else "ab") as file:
                file.write(content)


def parse_line(line: bytes) -> Record | None:
    """None for a line that is torn or holds no update."""
    try:
        record = json.loads(line)
        return record if isinstance(record["optimizer_step"], int) else None
    except (ValueError, KeyError, TypeError):
        return None
