"""Brings into the cache what later batches need from a store or from compressed shards.

The work is done in a process of its own, so that it never holds the training's GIL. It only saves
time: a loader fetches whatever is missing itself, and reports the errors.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from motet.core.data.members import Member
from motet.utils.signals import blocked_for_children
from motet.utils.stores.objects import RemoteFile, blocks_of
from motet.utils.stores.requests import url_of

THREADS = 16


def is_cached(name: str) -> bool:
    """Whether reading this `wav` value goes through the cache."""
    return bool(url_of(name) or ((member := Member.parse(name)) and member.piece))


class ReadAhead:
    """Starts the process at its first use. That ends when its input is closed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def want(self, names: Iterable[str]) -> None:
        lines = list(filter(is_cached, names))
        if self._process is None:
            with blocked_for_children():
                self._process = subprocess.Popen(
                    [sys.executable, "-m", __name__],
                    stdin=subprocess.PIPE,
                    bufsize=0,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                )
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.write(json.dumps(lines).encode() + b"\n")

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


def _tasks(name: str) -> dict[Hashable, Callable[[], object]]:
    """By a key that is the same for all names that need the same piece."""
    if not (member := Member.parse(name)):
        return {name: partial(_fetch_all, name)}
    if member.piece:
        return {(member.shard, member.piece): lambda: member.open_piece().close()}
    blocks = blocks_of(member.offset, member.offset + member.size)
    return {(member.shard, block): partial(_fetch_block, member, block) for block in blocks}


def _fetch_all(url: str) -> None:
    (file := RemoteFile(url)).fetch(0, file.stamp.size)


def _fetch_block(member: Member, number: int) -> None:
    with member.open_piece() as file:
        assert isinstance(file, RemoteFile)
        file.block(number).close()


def main() -> None:
    logging.disable()
    pool, pending = ThreadPoolExecutor(THREADS), set[Hashable]()

    def run(key: Hashable, task: Callable[[], object]) -> None:
        try:
            task()
        finally:
            pending.remove(key)

    with suppress(ValueError):  # A rank that is killed may leave half a line.
        for line in sys.stdin:
            for key, task in (each for name in json.loads(line) for each in _tasks(name).items()):
                if key not in pending:
                    pending.add(key)
                    pool.submit(run, key, task)
    os._exit(0)


if __name__ == "__main__":
    main()
