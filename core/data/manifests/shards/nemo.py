"""NeMo's tarred sets: a manifest names each row's member and the number of its tar."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.manifests.raw import Raw
from motet.core.data.manifests.shards.index import indexes_of
from motet.core.data.manifests.shards.tars import list_tar

MANIFEST = "tarred_audio_manifest.json"
_TAR = re.compile(r"audio_(\d+)\.tar")


def number_of(tar: Path) -> int | None:
    return int(found[1]) if (found := _TAR.fullmatch(tar.name)) else None


def tars_beside(manifest: Path) -> list[Path]:
    """In the manifest's folder, or above that of the manifests for each shard."""
    folder = manifest.parent
    folder = folder.parent if folder.name == "sharded_manifests" else folder
    if ".json" not in manifest.name or not (folder / "audio_0.tar").is_file():
        return []
    return sorted(tar for tar in folder.glob("audio_*.tar") if number_of(tar) is not None)


def with_members(raw: Raw, only: list[Path] | None = None) -> Raw:
    """A tarred set's rows with their audio as byte ranges, or any other manifest as it is."""
    if not ({"shard_id", "audio_filepath"} <= set(raw.table.column_names) and raw.path):
        return raw
    if not (tars := only or tars_beside(raw.path)):
        return raw
    numbers = raw.table["shard_id"].cast(pa.string())
    used = set(pc.unique(numbers).to_pylist())
    by_number = {key: tar for tar in tars if (key := str(number_of(tar))) in used}
    if only:
        kept = pc.is_in(numbers, pa.array(by_number, pa.string()))
        places = [raw.number(row) for row in pc.indices_nonzero(kept).to_pylist()]
        raw, numbers = Raw(raw.table.filter(kept), raw.path, places, raw.unit), numbers.filter(kept)
    listings = zip(by_number, indexes_of(list(by_number.values()), list_tar), strict=True)
    parts = [tables.with_column(each, "shard", pa.repeat(n, len(each))) for n, each in listings]
    members = (
        tables.concatenate(parts)
        if parts
        else pa.table(dict.fromkeys(["shard", "name", "wav"], pa.array([], pa.string())))
    )
    known = pc.binary_join_element_wise(members["shard"], members["name"], "/")
    names = raw.table["audio_filepath"].cast(pa.string())
    keys = pc.binary_join_element_wise(numbers, names, "/")
    # A recording's further segments are listed under names that no member has.
    whole = pc.replace_substring_regex(keys, r"-sub\d+(\.[^.]*)?$", r"\1")
    found = pc.coalesce(pc.index_in(keys, known), pc.index_in(whole, known))
    if (row := tables.first_true(found.is_null())) is not None:
        tar = f"audio_{numbers[row].as_py()}.tar"
        problem = "has no member" if numbers[row].as_py() in by_number else "is missing, with"
        raise raw.error(row, f"{tar} {problem} {names[row].as_py()}.")
    table = tables.with_column(raw.table, "audio_filepath", members["wav"].take(found))
    if "id" not in table.column_names:
        table = table.append_column("id", pc.replace_substring_regex(names, r"\.[^.]*$", ""))
    return replace(raw, table=table)
