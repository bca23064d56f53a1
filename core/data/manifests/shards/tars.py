"""Lists a tar's members as byte ranges, and reads it as WebDataset's samples."""

import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from motet.core.data import limits
from motet.core.data.manifests.durations import seconds_of
from motet.core.data.manifests.names import role_of
from motet.core.data.manifests.records import from_records
from motet.core.data.members import GZIP, Member, open_shard, tag_of
from motet.core.data.tables import AUDIO_FILE
from motet.utils.encoding import decode_text
from motet.utils.errors import InputError

TAR = re.compile(r"(?i)\.(tar(\.gz)?|tgz)$")
MOST_AUDIO_FIELDS = 4
# Fields that WebDataset's users name by a suffix. Others are kept if they are short text.
COLUMNS = {"txt": "text", "lab": "text", "cls": "label"}
SHORT_BYTES = 1 << 10
Sample = dict[str, Member]  # By field: what follows the key in a member's name.


@contextmanager
def members_of(path: Path) -> Iterator[tuple[dict[str, Member], BinaryIO]]:
    """The files in a tar by name, and the stream in which their offsets count."""
    with open_shard(str(path)) as stream:
        piece = GZIP if stream.read(2) == b"\x1f\x8b" else None
    whole = Member(str(path), tag_of(str(path)), piece, 0, 0, "")
    members: dict[str, Member] = {}
    with whole.open_piece() as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                for info in tar:
                    name = info.name.removeprefix("./").encode(errors="replace").decode()
                    if name in members:
                        raise InputError(f"{path} holds {name} twice. Pack it again.")
                    if info.islnk() and (target := members.get(info.linkname.removeprefix("./"))):
                        members[name] = target._replace(name=name)
                    elif info.isreg():
                        members[name] = whole._replace(
                            offset=info.offset_data, size=info.size, name=name
                        )
                stream.seek(tar.offset)
                _check_end(path, stream)
        except tarfile.TarError as error:
            raise InputError(f"{path} is a damaged tar, or is cut short ({error}).") from None
        yield members, stream


def list_tar(path: Path) -> pa.Table:
    """The `name` and the `wav` value of each member."""
    with members_of(path) as (members, _):
        columns = {"name": list(members), "wav": [str(member) for member in members.values()]}
    return pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})


def read_webdataset(path: Path) -> pa.Table:
    with members_of(path) as (members, stream):
        rows = [_row(key, sample, stream) for key, sample in _samples(members, path).items()]
    if members and not rows:
        raise InputError(
            f"{path} holds no audio, but files such as {next(iter(members))}. "
            "Put each recording and its text into the same tar."
        )
    return from_records(rows).table


def _check_end(path: Path, stream: BinaryIO) -> None:
    """`tarfile` takes a cut or a damaged header for the end."""
    rest = stream.read(1 << 16)
    if len(rest) < tarfile.BLOCKSIZE or any(rest[: tarfile.BLOCKSIZE]):
        raise InputError(f"{path} is a damaged tar, or is cut short: it has no proper end.")
    if any(rest):
        raise InputError(f"{path} is several tars joined end to end. Give them apart.")


def _samples(members: dict[str, Member], path: Path) -> dict[str, Sample]:
    """Those that have audio. A key ends at a name's first dot, unless the keys have dots too."""
    shown = {
        name: member
        for name, member in members.items()
        if not any(part.startswith((".", "__")) for part in name.split("/"))
    }

    def grouped(pattern: str) -> dict[str, Sample]:
        samples: dict[str, Sample] = defaultdict(dict)
        for name, member in shown.items():
            if found := re.fullmatch(pattern, name):
                samples[found[1]][found[2]] = member
        return {key: sample for key, sample in samples.items() if _audio_in(sample)}

    samples, dotted = grouped(r"((?:.*/)?[^./]+)\.([^/]+)"), grouped(r"(.*)\.([^./]+)")
    kinds = {key: {_stem(field) for field in _audio_in(each)} for key, each in samples.items()}
    stems = set[str]().union(*kinds.values())
    if stems <= {""}:
        return samples
    each_has_own_text = all(len(each) > len(_audio_in(each)) for each in dotted.values())
    if each_has_own_text or len(stems) > MOST_AUDIO_FIELDS or any(s[:1].isdigit() for s in stems):
        return dotted
    for key in (key for key, own in kinds.items() if own != stems):
        if not any("." not in field for field in samples[key].keys() - _audio_in(samples[key])):
            return dotted
        lacking = min(stems - kinds[key]) or "plain"
        raise InputError(f"{path}: {key} lacks the '{lacking}' audio that other samples have.")
    return samples


def _audio_in(sample: Sample) -> Sample:
    return {field: each for field, each in sample.items() if AUDIO_FILE.search(f".{field}")}


def _stem(field: str) -> str:
    return field.rpartition(".")[0]


def _row(key: str, sample: Sample, stream: BinaryIO) -> dict[str, Any]:
    audio = _audio_in(sample)
    row: dict[str, Any] = {"id": key}
    stated: dict[str, Any] = {}
    for field, member in sample.items():
        suffix = field.rpartition(".")[2].lower()
        most = limits.FIELD_BYTES if suffix in ("json", *COLUMNS) else SHORT_BYTES
        if field in audio or member.size > most:
            continue
        stream.seek(member.offset)
        data, where = stream.read(member.size), f"{member.name} in {member.shard}"
        if suffix == "json":
            stated |= _fields_in(decode_text(data, where), where)
        elif suffix in COLUMNS or b"\0" not in data:
            name = _stem(field) or COLUMNS.get(suffix, field)
            row[name] = " ".join(decode_text(data, where).rstrip("\0\x1a").split())
    # The files that the audio once came from are not where the tar is.
    row |= {name: value for name, value in stated.items() if role_of(name) != "wav"}
    for field, member in audio.items():
        row[(len(audio) > 1 and _stem(field)) or "wav"] = str(member)
    if "duration" not in map(role_of, row):
        row["duration"] = seconds_of(row.get("wav") or str(next(iter(audio.values()))))
    return row


def _fields_in(text: str, where: str) -> dict[str, Any]:
    try:
        fields = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON ({error}).") from None
    return fields if isinstance(fields, dict) else {"json": fields}
