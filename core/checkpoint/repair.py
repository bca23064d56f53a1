"""Brings a checkpoint to every disk in full, from whichever disks or mirror have its files."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from motet.core.checkpoint import catalog
from motet.core.checkpoint.catalog import MANIFEST, Checkpoint, DamagedError
from motet.core.checkpoint.contents import write_file
from motet.core.checkpoint.mirror import Mirror
from motet.utils.distributed.disks import Disks
from motet.utils.distributed.job import Job
from motet.utils.errors import MotetError
from motet.utils.files import CHUNK_BYTES, sync, temporary_name
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
OTHER_ATTEMPT = "from another attempt"
MIRROR = -1  # Among the writers' ranks.


class Copy(NamedTuple):
    """What one disk has of a checkpoint. Each disk's manifest lists the checksums of its files."""

    manifest: Checkpoint | None
    files: dict[str, dict[str, Any]]  # As they are, in the manifest's terms.
    problem: str

    @property
    def is_only_incomplete(self) -> bool:
        """Whether all that it lacks is other ranks' parts, as it does after every sharded save."""
        listed = self.manifest.files.items() if self.manifest else ()
        wrong = [name for name, stated in listed if self.files.get(name) != stated]
        return bool(wrong) and all(catalog.is_part(n) and n not in self.files for n in wrong)


def make_whole(
    disks: Disks, checkpoint: Checkpoint, mirror: Mirror | None, mirrored: Checkpoint | None
) -> str:
    """A collective. Returns "", or else why no disk can get all of it."""
    job, path = disks.job, checkpoint.path
    copies = disks.on_each("checking a checkpoint", lambda: _inspect(checkpoint))
    if not (targets := [writer for writer, copy in copies.items() if copy.problem]):
        return ""
    if mirrored:
        copies[MIRROR] = Copy(mirrored, mirrored.files, "")
    for wanted in filter(None, (copy.manifest for copy in copies.values())):
        holders = {
            name: [writer for writer, copy in copies.items() if copy.files.get(name) == stated]
            for name, stated in wanted.files.items()
        }
        if all(holders.values()):
            break
    else:
        return _why_not(list(copies.values()))

    def name_of(writer: int) -> str:
        return mirror.url if mirror and writer == MIRROR else f"node {job.places[writer].node}"

    for target in (target for target in targets if not copies[target].is_only_incomplete):
        sources = {name_of(own[0]) for own in holders.values() if target not in own}
        logger.warning(
            "Node %d gets %s from %s (its own copy: %s).",
            *(job.places[target].node, path.name, " and ".join(sorted(sources)) or "the others"),
            copies[target].problem,
            extra=ON_ALL_RANKS,
        )
    temporary, failure = temporary_name(path), None
    for name, own in holders.items():
        takers = [target for target in targets if target not in own]
        is_taker = job.rank in takers and not failure
        job.agree("sending a checkpoint")
        size = wanted.files[name]["bytes"]
        stream = _hand_over(job, path / name, size, own[0], takers)
        try:
            if is_taker:
                temporary.mkdir(exist_ok=True)
                if mirror and own[0] == MIRROR:
                    mirror.download(checkpoint, name, temporary / name)
                else:
                    write_file(temporary / name, stream)
        except (OSError, MotetError) as error:
            failure = error
        # The source sends all the same, so a target whose disk is full must go on listening.
        for _ in stream:
            pass

    def put_in_place() -> str:
        try:
            if failure:
                raise failure
            if job.rank in targets:
                _put_in_place(temporary, wanted.on_disk(path.parent, path.name), copies[job.rank])
        except DamagedError as error:
            return f"{error} after it was fetched"
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
        return ""

    return max(disks.on_each("receiving a checkpoint", put_in_place).values())


def _inspect(checkpoint: Checkpoint) -> Copy:
    path, own, problem = checkpoint.path, None, ""
    if not path.exists():
        return Copy(None, {}, "missing")
    try:
        own = catalog.read_checkpoint(path)
    except DamagedError as error:
        problem = str(error)
    if own and own.token != checkpoint.token:
        return Copy(None, {}, OTHER_ATTEMPT)
    files = {name: found for name in checkpoint.files if (found := catalog.entry_for(path / name))}
    for name, stated in own.files.items() if own else ():
        problem = problem or catalog.difference(name, stated, files.get(name))
    return Copy(own, files, problem)


def _why_not(copies: list[Copy]) -> str:
    listed = {name for copy in copies if copy.manifest for name in copy.manifest.files}
    lost = sorted(name for name in listed if not any(name in copy.files for copy in copies))
    if parts := [name for name in lost if catalog.is_part(name) and name.endswith("tensors")]:
        return (
            f"no disk of this job has {', '.join(parts[:4])}{', ...' * (len(parts) > 4)}, since a "
            "lost or absent node held the only copy"
        )
    problems = [copy.problem for copy in copies if not copy.is_only_incomplete]
    return "; ".join(dict.fromkeys(problems or [copies[0].problem]))


def _hand_over(job: Job, path: Path, size: int, source: int, takers: list[int]) -> Iterator[Any]:
    """A file's bytes on the takers, in pieces, so that memory stays bounded."""
    is_involved = source != MIRROR and takers and job.rank in (source, *takers)
    for start in range(0, size if is_involved else 0, CHUNK_BYTES):
        piece = torch.empty(min(CHUNK_BYTES, size - start), dtype=torch.uint8)
        if job.rank == source:
            with path.open("rb") as file:
                file.seek(start)
                file.readinto(piece.numpy().data)
        job.hand_over(piece, source, takers)
        yield piece.numpy().data


def _put_in_place(temporary: Path, wanted: Checkpoint, own: Copy) -> None:
    """File by file where there is a folder, since it may hold the only copy of a part."""
    path = wanted.path
    temporary.mkdir(exist_ok=True)
    received = [file.name for file in temporary.iterdir()]
    wanted.on_disk(temporary.parent, temporary.name).verify(received)
    write_file(temporary / MANIFEST, [wanted.manifest_text().encode()])
    sync(temporary)
    if own.files:
        for name in [*received, MANIFEST]:
            (temporary / name).replace(path / name)
        sync(path)
        return
    outdated = temporary_name(path)
    with suppress(FileNotFoundError):
        path.rename(outdated)
    temporary.rename(path)
    sync(path.parent)
    shutil.rmtree(outdated, ignore_errors=True)
