"""Lhotse Shar: a shard is a file of cuts, a tar of their audio, and a file for each other field."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from motet.core.data.manifests.encoding import read_bytes, to_utf8
from motet.core.data.manifests.records import from_records
from motet.core.data.tables import AUDIO_FILE
from motet.utils.errors import InputError

_FILE = re.compile(r"([^.]+)\.(\d{6,})\.(tar|jsonl(?:\.gz)?)")


class Shard(NamedTuple):
    cuts: Path
    recordings: Path
    fields: list[Path]  # The others that are text.


def shards_among(files: list[Path]) -> dict[Path, Shard]:
    """For each of these files that is a part of a shard, that shard."""
    named = {file: found for file in files if (found := _FILE.fullmatch(file.name))}
    beside: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for folder in {file.parent for file in named}:
        for file in sorted(folder.glob("*.*.*")):
            if (found := _FILE.fullmatch(file.name)) and (found[1] == "recording") == (
                found[3] == "tar"
            ):
                beside[folder, found[2]][found[1]] = file
    shards = {
        key: Shard(own.pop("cuts"), own.pop("recording"), list(own.values()))
        for key, own in beside.items()
        if {"cuts", "recording"} <= own.keys()
    }
    keys = {file: (file.parent, found[2]) for file, found in named.items()}
    return {file: shards[key] for file, key in keys.items() if key in shards}


def read_shar(shard: Shard, listing: pa.Table) -> pa.Table:
    """`listing` has the tar's members."""
    names, values = listing["name"].to_pylist(), listing["wav"].to_pylist()
    audio = {
        name.rpartition(".")[0]: value
        for name, value in zip(names, values, strict=True)
        if AUDIO_FILE.search(name)
    }
    path, tar, fields = shard
    custom: dict[str, dict[str, Any]] = {}
    for entry in (entry for file in fields for entry in _lines_of(file)):
        custom.setdefault(entry.pop("cut_id", ""), {}).update(entry)
    try:
        cuts = _lines_of(path)
        for cut in cuts:
            if cut["id"] not in audio:
                raise InputError(f"{tar.name} has no audio for the cut '{cut['id']}'.")
            cut["recording"]["sources"][0] |= {"type": "file", "source": audio[cut["id"]]}
            own = (cut.get("custom") or {}) | custom.get(cut["id"], {})
            for supervision in cut["supervisions"]:
                supervision["custom"] = own | (supervision.get("custom") or {})
        return from_records(cuts).table
    except (KeyError, IndexError, TypeError) as error:
        raise InputError(f"{path} is not as Lhotse writes it ({error!r}).") from None
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix('The data, ')}") from None


def _lines_of(path: Path) -> list[Any]:
    lines = to_utf8(read_bytes(path), path).splitlines()
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON Lines ({error}).") from None
