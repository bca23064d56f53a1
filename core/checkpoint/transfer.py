"""Sends a checkpoint from one disk to others, in pieces, so that memory stays bounded."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from motet.core.checkpoint import catalog
from motet.core.checkpoint.contents import write_file
from motet.utils.distributed.disks import Disks
from motet.utils.files import CHUNK_BYTES, sync, temporary_name


def copy_between_disks(disks: Disks, path: Path, source: int, targets: list[int]) -> None:
    job, temporary = disks.job, temporary_name(path)
    sizes: dict[str, int] = {}
    if job.rank == source:
        names = [*catalog.read_checkpoint(path).files, catalog.MANIFEST]
        sizes = {name: (path / name).stat().st_size for name in names}
    sizes = job.broadcast("sending a checkpoint", sizes, source)

    def pieces(name: str) -> Iterator[memoryview]:
        for start in range(0, sizes[name], CHUNK_BYTES):
            piece = torch.empty(min(CHUNK_BYTES, sizes[name] - start), dtype=torch.uint8)
            if job.rank == source:
                with (path / name).open("rb") as file:
                    file.seek(start)
                    file.readinto(piece.numpy().data)
            job.hand_over(piece, source, targets)
            yield piece.numpy().data

    failure: OSError | None = None
    for name in sizes if job.rank in (source, *targets) else ():
        stream = pieces(name)
        if job.rank in targets and not failure:
            try:
                temporary.mkdir(exist_ok=True)
                write_file(temporary / name, stream)
            except OSError as error:
                failure = error
        # The source sends all the same, so a target whose disk is full must go on listening.
        for _ in stream:
            pass

    def put_in_place() -> None:
        if job.rank not in targets:
            return
        outdated = temporary_name(path)
        try:
            if failure:
                raise failure
            catalog.read_checkpoint(temporary).verify()
            sync(temporary)
            with suppress(FileNotFoundError):
                path.rename(outdated)
            temporary.rename(path)
            sync(path.parent)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
            shutil.rmtree(outdated, ignore_errors=True)

    disks.on_each("receiving a checkpoint", put_in_place)
