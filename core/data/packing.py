"""Writes a corpus as shards: WebDataset's tars, or Parquet as Hugging Face has it."""

import io
import json
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import soundfile

from motet.core.data import tables
from motet.core.data.audio import AudioError, audio_info, read_samples
from motet.core.data.manifests.durations import audio_columns, map_audio
from motet.core.data.manifests.names import SEGMENT_ROLES, role_of
from motet.core.data.manifests.segments import holds_times
from motet.core.data.segment import Segment
from motet.core.data.sources import source_of
from motet.utils.errors import InputError

ROWS_AT_ONCE = 256
ROWS_A_GROUP = 100


class Encoded(NamedTuple):
    suffix: str
    data: bytes


class Sample(NamedTuple):
    fields: dict[str, Any]
    audio: dict[str, Encoded]  # By column.

    @property
    def key(self) -> str:
        """The id without the dots and slashes at which WebDataset would split it."""
        key = "".join(quote(c, safe="") if c in "/\\%\0" else c for c in self.fields["id"])
        key = key.replace(".", "%2E")
        return f"%5F{key[1:]}" if key.startswith("__") else key


def fields_to_pack(table: pa.Table) -> pa.Table:
    """Without the audio, and without the times of segments, which become files of their own."""
    audio = audio_columns(table)
    if not audio or not len(table):
        raise InputError("The source lists no audio. A manifest names it in the column 'wav'.")
    return table.drop_columns(
        [
            name
            for name, column in tables.columns_of(table).items()
            if name in audio
            or role_of(name) in ("wav", *SEGMENT_ROLES)
            or holds_times(name, column)
        ]
    )


def shards_of(table: pa.Table, shard_bytes: float) -> Iterator[list[Sample]]:
    """The rows in order, with their audio."""
    fields, names = fields_to_pack(table), audio_columns(table)
    shard, size = list[Sample](), 0
    for start in range(0, len(table), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        columns = [list(map_audio(_encode, table[name][rows], "Packing")) for name in names]
        for row, *audio in zip(fields[rows].to_pylist(), *columns, strict=True):
            for error in (each for each in audio if isinstance(each, AudioError)):
                raise AudioError(
                    f"Utterance '{row['id']}': {error} `motet prepare --skip_bad_audio` makes a "
                    "manifest without such files."
                )
            own = sum(len(each.data) for each in audio)
            if shard and size + own > shard_bytes:
                yield shard
                shard, size = [], 0
            shard.append(Sample(row, dict(zip(names, audio, strict=True))))
            size += own
    yield shard


def write_tar(path: Path, samples: Sequence[Sample], schema: pa.Schema) -> None:
    with tarfile.open(path, "w") as tar:
        for sample in samples:
            stated = {name: value for name, value in sample.fields.items() if value is not None}
            members = {
                each.suffix if name == "wav" else f".{name}{each.suffix}": each.data
                for name, each in sample.audio.items()
            }
            members[".json"] = json.dumps(stated, ensure_ascii=False, default=str).encode()
            if isinstance(text := stated.get("text"), str):
                members[".txt"] = text.encode()
            for ending, data in members.items():
                info = tarfile.TarInfo(sample.key + ending)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))


def write_parquet(path: Path, samples: Sequence[Sample], schema: pa.Schema) -> None:
    """The audio is stored as it is, so that a row is a byte range of the file."""
    # Imported here because it is slow to load, and few commands need it.
    from pyarrow import parquet

    table, features = pa.Table.from_pylist([sample.fields for sample in samples], schema), {}
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    for name in samples[0].audio:
        cells = ((each.audio[name].data, each.key + each.audio[name].suffix) for each in samples)
        column = "audio" if name == "wav" else name
        table = table.append_column(column, pa.array(list(cells), kind))
        features[column] = {"_type": "Audio"}
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    parquet.write_table(table, path, ROWS_A_GROUP, use_dictionary=False, compression="none")


def _encode(value: Any) -> Encoded | AudioError:
    """A whole file is copied. A part of one is stored so that it decodes to the same samples."""
    try:
        segment = Segment.of(value)
        suffix = PurePosixPath(segment.file).suffix.lower()
        if segment == Segment(segment.file) and tables.AUDIO_FILE.search(suffix):
            audio_info(value)
            with source_of(segment).open() as stream:
                return Encoded(suffix, stream.read())
        samples, rate = read_samples(value)
    except AudioError as error:
        return AudioError(str(error), error.kind)
    whole, file = np.rint(samples * 2**15).clip(-(2**15), 2**15 - 1), io.BytesIO()
    if np.array_equal(whole, samples * 2**15) and samples.shape[1] <= 8:
        soundfile.write(file, whole.astype(np.int16), rate, "PCM_16", format="FLAC")
        return Encoded(".flac", file.getvalue())
    # libsndfile would put the time into the header of a float WAV.
    soundfile.write(file, samples, rate, "FLOAT", format="AU")
    return Encoded(".au", file.getvalue())
