"""Keeps what was found in each shard, so that a disk's shards are gone through only once."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from tqdm import tqdm

from motet.utils.encoding import default_encoding
from motet.utils.files import atomic_path
from motet.utils.outputs import cache_folder
from motet.utils.stores.urls import version_of

# Raise it whenever a reader would find something else in the same shard.
FORMAT = 1
THREADS = 8
Reader = Callable[[Path], pa.Table]


def indexes_of(shards: Sequence[Path], read: Reader) -> Iterator[pa.Table]:
    """What `read` gives for each shard, in turn."""
    with default_encoding(None) as encoding:
        folder, keys = cache_folder() / "indexes", [FORMAT, read.__name__, encoding]
    names = (repr([*keys, str(shard), version_of(shard)]).encode() for shard in shards)
    files = [folder / f"{hashlib.sha256(name).hexdigest()[:32]}.arrow" for name in names]
    unsaved: dict[Path, pa.Table] = {}

    def make(shard: Path, file: Path) -> None:
        if file.exists():
            return
        table = unsaved[file] = read(shard)
        with suppress(OSError):
            with atomic_path(file) as temporary, pa.ipc.new_file(temporary, table.schema) as writer:
                writer.write_table(table)
            del unsaved[file]

    missing = [pair for pair in zip(shards, files, strict=True) if not pair[1].exists()]
    # Nodes that share the folder begin at different shards, and so share the work.
    first = secrets.randbelow(len(missing) or 1)
    pool = ThreadPoolExecutor(THREADS)
    try:
        done = pool.map(lambda pair: make(*pair), missing[first:] + missing[:first])
        options = {"unit": " shards", "delay": 0.5, "disable": None, "leave": False}
        for _ in tqdm(done, "Indexing", len(missing), **options):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
    for shard, file in zip(shards, files, strict=True):
        try:
            yield unsaved[file] if file in unsaved else _load(file)
        except (OSError, pa.ArrowException):
            with suppress(OSError):
                file.unlink()
            yield read(shard)


def _load(file: Path) -> pa.Table:
    with pa.OSFile(str(file)) as stream:
        return pa.ipc.open_file(stream).read_all()
