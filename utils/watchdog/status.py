"""What a rank is doing, in memory that its monitor can read without the rank's GIL."""

import itertools
import mmap
import struct
import tempfile
import threading
from typing import IO, NamedTuple

_WORK = struct.Struct("qQd100p")
_PROGRESS = struct.Struct("q??256p")
_SIZE = _WORK.size + _PROGRESS.size


class Work(NamedTuple):
    """A piece of work with a time limit, such as a step. A timeout of 0 means no limit."""

    number: int
    thread: int
    timeout: float
    name: str


class Heartbeat(NamedTuple):
    """A rank's sign of life, and how far it has come among the job's collectives."""

    beats: int = 0  # Stands still while the rank is frozen.
    number: int = 0  # Of the last collective that the rank entered.
    waiting: bool = False
    link_broke: bool = False
    where: str = "starting"


class SharedStatus:
    """A mapped file that the rank writes and its monitor reads. The rank's stack may follow."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self.file = file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        if not file:
            self.file.write(bytes(_SIZE))
        self._memory, self._numbers = mmap.mmap(self.file.fileno(), _SIZE), itertools.count(1)

    def post_work(self, name: str, timeout: float) -> None:
        fields = next(self._numbers), threading.get_ident(), timeout, name.encode(errors="replace")
        _WORK.pack_into(self._memory, 0, *fields)

    def work(self) -> Work:
        number, thread, timeout, name = _WORK.unpack_from(self._memory)
        return Work(number, thread, timeout, name.decode(errors="ignore"))

    def post_progress(
        self, number: int, where: str, waiting: bool = False, broke: bool = False
    ) -> None:
        """It goes out with the next heartbeat."""
        fields = number, waiting, broke, where.encode(errors="replace")
        _PROGRESS.pack_into(self._memory, _WORK.size, *fields)

    def heartbeat(self, beats: int = 0) -> Heartbeat:
        number, waiting, broke, where = _PROGRESS.unpack_from(self._memory, _WORK.size)
        return Heartbeat(beats, number, waiting, broke, where.decode(errors="ignore") or "starting")

    def take_stack(self) -> str:
        """Read and remove what the rank has appended to the file."""
        self.file.seek(_SIZE)
        stack = self.file.read()
        self.file.truncate(self.file.seek(_SIZE))
        return stack.decode(errors="replace").rstrip()
