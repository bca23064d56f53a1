"""Memory in which a rank tells its sentinel where it is, at no cost and without a thread."""

import mmap
import struct

from motet.utils.distributed.pulse import Beat

_PLACE = struct.Struct("q??400s")
_WORK = struct.Struct("qd100s")


class Board:
    """Make it before the fork."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _PLACE.size + _WORK.size)
        self._works = 0
        self.post(0, "starting")

    def post(self, number: int, where: str, waiting: bool = False, broke: bool = False) -> None:
        """It goes out with the next heartbeat."""
        _PLACE.pack_into(self._memory, 0, number, waiting, broke, where.encode(errors="replace"))

    def read(self, count: int = 0) -> Beat:
        number, waiting, broke, where = _PLACE.unpack_from(self._memory)
        return Beat(count, number, waiting, broke, _text(where))

    def post_work(self, name: str, timeout: float) -> None:
        self._works += 1
        _WORK.pack_into(self._memory, _PLACE.size, self._works, timeout, name.encode())

    def read_work(self) -> tuple[int, float, str]:
        """A number that is new for each piece of work, its timeout or 0, and its name."""
        number, timeout, name = _WORK.unpack_from(self._memory, _PLACE.size)
        return number, timeout, _text(name)


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="ignore")
