"""Files with a line for each of up to millions of updates: `steps.jsonl` and `speed.jsonl`."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from motet.core.runs.records import Record
from motet.utils.files import sync

STEPS, SPEED = "steps.jsonl", "speed.jsonl"
BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class StepFile:
    """Records in the order of their `optimizer_step`. A kill may leave the last line torn."""

    path: Path

    def after(self, optimizer_step: int) -> Iterator[Record]:
        if self.size():
            with self.path.open("rb") as file:
                file.seek(self._extent_until(optimizer_step)[1])
                yield from filter(None, map(_parse, file))

    def last(self) -> Record:
        return next((record for record, _ in self._backwards()), {})

    def append(self, records: Iterable[Record]) -> None:
        self.append_bytes("".join(json.dumps(record) + "\n" for record in records).encode())

    def sync(self) -> None:
        if self.path.exists():
            sync(self.path)
            sync(self.path.parent)

    def cut(self, optimizer_step: int) -> tuple[int, int]:
        """Drop what follows that update. Returns the last update that is left, and the size."""
        last, size = self._extent_until(optimizer_step)
        if size < self.size():
            os.truncate(self.path, size)
        return last, size

    def _extent_until(self, optimizer_step: int) -> tuple[int, int]:
        for record, end in self._backwards() if optimizer_step else ():
            if record["optimizer_step"] <= optimizer_step:
                return record["optimizer_step"], end
        return 0, 0

    def _backwards(self) -> Iterator[tuple[Record, int]]:
        """The records from last to first, each with the offset at which its line ends."""
        end, pending = self.size(), b""
        for start in reversed(range(0, end, BLOCK_BYTES)):
            lines = (self.read_bytes(start, min(BLOCK_BYTES, end - start)) + pending).splitlines(
                True
            )
            pending = lines.pop(0) if start and lines else b""  # It may begin in the next block.
            for line in reversed(lines):
                if record := _parse(line):
                    yield record, end
                end -= len(line)

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def read_bytes(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def append_bytes(self, content: bytes, anew: bool = False) -> None:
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
