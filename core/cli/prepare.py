"""`motet prepare`."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.cli.terminal import table, warn
from motet.core.data import read_manifest, split_by_speaker, tables, write_manifest
from motet.core.data.inspection import Inspection
from motet.core.data.manifests.forms import files_behind, locate
from motet.core.data.manifests.names import role_of
from motet.core.data.manifests.raw import Raw
from motet.core.data.manifests.write import FORMATS, format_of
from motet.core.data.split import stated_splits
from motet.utils.errors import InputError
from motet.utils.outputs import WrittenFiles, refuse_inputs, same_content

HELD_OUT = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a manifest in any form, a folder of audio, or shards")
    add("out", metavar="OUT", type=Path, help="a folder for the splits, or one file for all rows")
    add("--data_root", metavar="FOLDER", help="where the source's relative paths start")
    add("--valid", metavar="FRACTION", type=float, help=f"share for validation ({HELD_OUT})")
    add("--test", metavar="FRACTION", type=float, help=f"share for testing ({HELD_OUT})")
    add("--seed", type=int, default=0, help="chooses the speakers of each split (0)")
    add("--format", choices=FORMATS, help="of the splits (csv, or jsonl for nested data)")
    add("--min_seconds", metavar="S", type=float, default=0, help="leave out shorter utterances")
    add("--max_seconds", metavar="S", type=float, default=np.inf, help="and longer ones")
    add("--skip_bad_audio", action="store_true", help="decode all audio, and leave out the bad")
    add("--force", action="store_true", help="replace manifests that are already there")


def run(args: argparse.Namespace) -> int:
    is_file = format_of(args.out) is not None and not args.out.is_dir()
    if is_file and (args.valid or args.test or args.format):
        raise InputError("--valid, --test and --format are for splits: give a folder as OUT.")
    rows = _without_aliases(_selected(read_manifest(args.source, args.data_root), args))
    outputs = {args.out: rows} if is_file else _splits(rows, args)
    _write(outputs, locate(args.source), args.force)
    print(table([("", "utterances", "hours", "speakers"), *map(_figures, outputs.items())]))
    return 0


def _selected(rows: pa.Table, args: argparse.Namespace) -> pa.Table:
    keep = np.ones(len(rows), bool)
    if args.skip_bad_audio:
        for problem in Inspection(Raw(rows, Path(args.source))).problems:
            if problem.severity == "error" and problem.row:
                warn(f"left out {problem.id}: {problem.message}")
                keep[problem.row - 1] = False
    if args.min_seconds or args.max_seconds < np.inf:
        seconds = tables.column_of(rows, "duration").to_numpy()
        fitting = (seconds >= args.min_seconds) & (seconds <= args.max_seconds)
        warn(f"left out {np.count_nonzero(keep & ~fitting):,} utterances for their duration.")
        keep &= fitting
    return rows if keep.all() else tables.take_rows(rows, np.flatnonzero(keep))


def _without_aliases(rows: pa.Table) -> pa.Table:
    """Drop such columns as `wrd`, which `text` now repeats."""

    def is_alias(name: str) -> bool:
        role = role_of(name)
        if role is None or role == name or role not in rows.column_names:
            return False
        return role == "duration" or rows[name].equals(tables.files_of(rows[role]))

    return rows.drop_columns(list(filter(is_alias, rows.column_names)))


def _splits(rows: pa.Table, args: argparse.Namespace) -> dict[Path, pa.Table]:
    valid, test = (HELD_OUT if share is None else share for share in (args.valid, args.test))
    if not (valid >= 0 and test >= 0 and valid + test < 1):
        raise InputError("--valid and --test are fractions, such as 0.1, that add up to under 1.")
    shares = {"train": 1 - valid - test, "valid": valid, "test": test}
    parts = _divided(rows, shares, args.seed)
    nested = any(pa.types.is_nested(field.type) for field in rows.schema if field.name != "wav")
    form = args.format or ("jsonl" if nested else "csv")
    stale = [args.out / f"{name}.{form}" for name in shares.keys() - parts.keys()]
    for path in filter(Path.exists, stale):
        raise InputError(f"{path} is from another split, and would overlap this one. Remove it.")
    return {args.out / f"{name}.{form}": part for name, part in parts.items()}


def _divided(rows: pa.Table, shares: dict[str, float], seed: int) -> dict[str, pa.Table]:
    """Splits that the source states are kept. Those that it lacks come from its training rows."""
    stated = stated_splits(rows)
    if stated:
        warn(f"kept the splits that the source states: {', '.join(stated)}.")
        if "train" not in stated:
            return stated
    wanted = {name: s for name, s in shares.items() if s and name not in stated and name != "train"}
    if stated and not wanted:
        return stated
    fractions = {"train": 1 - wanted.get("valid", 0) - wanted.get("test", 0), **wanted}
    training = stated.get("train", rows)
    if stated and len(training) < len(fractions):
        return stated
    parts = stated | split_by_speaker(training, fractions, seed)
    return {name: parts[name] for name in shares if name in parts}


def _write(outputs: dict[Path, pa.Table], source: Path, force: bool) -> None:
    """All or none, since one split from each of two runs would share speakers."""
    inputs = files_behind(source)
    refuse_inputs(outputs, [path for path in inputs if not path.is_dir()], "OUT")
    with ExitStack() as pending:
        for path, rows in outputs.items():
            temporary = pending.enter_context(WrittenFiles(path.parent).writing(path, force=True))
            write_manifest(temporary, rows)
            if path.is_file() and not same_content(path, temporary):
                refuse_inputs([path], inputs, "OUT")
                if not force:
                    raise InputError(f"{path} is already there, and differs. --force replaces it.")


def _figures(output: tuple[Path, pa.Table]) -> tuple[object, ...]:
    path, rows = output
    columns = tables.columns_of(rows)
    seconds = pc.sum(columns["duration"]).as_py() if "duration" in columns else 0
    speakers = len(pc.unique(columns["speaker"])) if "speaker" in columns else "-"
    return path, f"{len(rows):,}", f"{(seconds or 0) / 3600:.2f}", speakers
