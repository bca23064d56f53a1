"""`motet pack`."""

import argparse
import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import read_manifest, tables, write_manifest
from motet.core.data.manifests.durations import audio_columns
from motet.core.data.manifests.forms import files_behind, locate
from motet.core.data.manifests.shards.parquet import read_parquet_shard
from motet.core.data.manifests.shards.tars import read_webdataset
from motet.core.data.packing import fields_to_pack, shards_of, write_parquet, write_tar
from motet.utils.errors import InputError
from motet.utils.outputs import WrittenFiles, refuse_inputs, same_content
from motet.utils.stores.requests import url_of

INDEX = "metadata.jsonl.gz"
FORMATS = {"tar": (write_tar, read_webdataset), "parquet": (write_parquet, read_parquet_shard)}
_SHARD = re.compile(r"shard-\d+\.(tar|parquet)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a manifest in any form, a folder of audio, or shards")
    add("out", metavar="OUT", type=Path, help="a folder for the shards and their index")
    add("--format", choices=FORMATS, default="tar", help="WebDataset's, or Hugging Face's (tar)")
    add("--shard_mb", metavar="MB", type=float, default=500, help="audio in one shard (500)")
    add("--shuffle", action="store_true", help="mix the rows, so that a shard has many speakers")
    add("--seed", type=int, default=0, help="of the shuffle (0)")
    add("--data_root", metavar="FOLDER", help="where the source's relative paths start")
    add("--force", action="store_true", help="replace shards that are already there")


def run(args: argparse.Namespace) -> int:
    if url_of(args.out) or (args.out.exists() and not args.out.is_dir()):
        raise InputError("OUT must be a folder on a disk. Copy it to a store afterwards.")
    if not 0 < args.shard_mb <= 2000:
        raise InputError("--shard_mb must be over 0, and at most 2000.")
    out, rows = args.out.absolute(), read_manifest(args.source, args.data_root)
    earlier = [p for p in sorted(out.glob("*")) if _SHARD.fullmatch(p.name) or p.name == INDEX]
    refuse_inputs(earlier, files_behind(locate(args.source)), "OUT")
    if out == locate(args.source) or _lies_in(rows, out / "shard-"):
        raise InputError(f"The source's audio is in {args.out}. Choose another OUT.")
    if args.shuffle:
        rows = tables.take_rows(rows, np.random.default_rng(args.seed).permutation(len(rows)))
    written, parts, new = WrittenFiles(out), [], {}
    (write, read), schema = FORMATS[args.format], fields_to_pack(rows).schema
    # All or none, since shards of two runs would hold some utterances twice.
    with ExitStack() as pending:
        new[out / INDEX] = index = pending.enter_context(written.writing(out / INDEX, force=True))
        for number, samples in enumerate(shards_of(rows, args.shard_mb * 1e6)):
            path = out / f"shard-{number:06d}.{args.format}"
            new[path] = temporary = pending.enter_context(written.writing(path, force=True))
            write(temporary, samples, schema)
            parts.append(_relative(read(temporary), temporary, path.name))
        write_manifest(index, tables.concatenate(parts))
        for path in earlier:
            if not (path in new and same_content(path, new[path])):
                if not args.force:
                    raise InputError(f"{path} is already there, and differs. --force replaces it.")
                if path not in new and path not in written:
                    raise InputError(f"{path} would be left among the new shards. Move it away.")
    for path in (path for path in earlier if path not in new):
        path.unlink()
    hours, count = pc.sum(rows["duration"]).as_py() / 3600, len(parts)
    shards = f"{count:,} shard{'s' * (count > 1)}"
    print(f"Packed {len(rows):,} utterances ({hours:.2f} hours) into {shards} in {args.out}.")
    return 0


def _lies_in(rows: pa.Table, start: Path) -> bool:
    columns = (tables.files_of(rows[name]) for name in audio_columns(rows))
    return any(tables.anywhere(pc.starts_with(files, str(start))) for files in columns)


def _relative(rows: pa.Table, temporary: Path, name: str) -> pa.Table:
    """So that the index holds wherever the folder is copied."""
    for column in audio_columns(rows):
        values = pc.replace_substring(rows[column], str(temporary), name, max_replacements=1)
        rows = tables.with_column(rows, column, values)
    return rows
