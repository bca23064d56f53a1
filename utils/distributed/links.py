"""The exchange of a few integers with which every collective opens.

It happens twice in each training step, so it has sockets of its own. gloo passes every message
through a second thread, which takes milliseconds when the ranks keep all cores busy, and its
all-reduce takes two hops for each rank where this takes log2(ranks) in all.
"""

import json
import secrets
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

import torch.distributed as dist

WIDTH = 16
_MESSAGE = struct.Struct(f"<{WIDTH}q")


class Links:
    """Sockets over which the ranks find the greatest of each of a few integers.

    In hop k, each rank sends the greatest that it knows so far to the rank 2**k above it.
    """

    def __init__(self, store: dist.Store, host: str, rank: int, size: int) -> None:
        distances = [2**hop for hop in range((size - 1).bit_length())]
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        password = secrets.token_hex(8)
        with socket.create_server((host, 0), family=family) as server:
            server.settimeout(None)  # The script may have set a default for its downloads.
            store.set(f"link/{rank}", json.dumps([host, server.getsockname()[1], password]))
            self._outgoing = [
                _call(store, (rank + distance) % size, hop)
                for hop, distance in enumerate(distances)
            ]
            incoming: dict[int, socket.socket] = {}
            while len(incoming) < len(distances):
                link, _ = server.accept()
                link.settimeout(30)
                with suppress(OSError):  # A port scanner must not end the job.
                    greeting = _read(link, len(password) + 1)
                    if greeting[:-1] == password.encode():
                        link.settimeout(None)
                        incoming[greeting[-1]] = link
        self._incoming = [incoming[hop] for hop in range(len(distances))]

    def greatest(self, values: Sequence[int]) -> list[int]:
        known = [*values, *[0] * (WIDTH - len(values))]
        for outgoing, incoming in zip(self._outgoing, self._incoming, strict=True):
            outgoing.sendall(_MESSAGE.pack(*known))
            known = list(map(max, known, _MESSAGE.unpack(_read(incoming, _MESSAGE.size))))
        return known[: len(values)]

    def give_up_after(self, seconds: float) -> None:
        for link in self._incoming:
            link.settimeout(seconds)


def _call(store: dist.Store, rank: int, hop: int) -> socket.socket:
    host, port, password = json.loads(store.get(f"link/{rank}"))
    link = socket.create_connection((host, port), timeout=None)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(password.encode() + bytes([hop]))
    return link


def _read(link: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (piece := link.recv(count - len(data))):
            raise ConnectionResetError("a peer closed its connection")
        data += piece
    return data
