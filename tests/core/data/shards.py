"""One small corpus, as files and as the shards that other libraries write."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import soundfile

from motet.core.data import read_audio, read_manifest, write_manifest

WORDS = ["go", "stop", "left", "right", "ɛkɔm", "naïve"]


def make_corpus(folder, count=12, seconds=0.3):
    """Noise, so that no two recordings are alike and none can be compressed."""
    random, rows = np.random.default_rng(0), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        samples = random.integers(
            -9000, 9000, int(16000 * seconds * (1 + number % 5 / 4)), np.int16
        )
        soundfile.write(path := folder / f"u{number:03d}.flac", samples, 16000)
        text = " ".join(random.choice(WORDS, 2))
        rows.append({"id": path.stem, "wav": path.name, "text": text, "speaker": f"s{number % 3}"})
    write_manifest(folder / "metadata.csv", rows)
    return folder


def heard(source, keys=("id", "duration", "text", "speaker"), **options):
    """Each row's fields and samples."""
    rows = read_manifest(source, **options).to_pylist()
    return [(*map(row.get, keys), read_audio(row["wav"]).numpy().tobytes()) for row in rows]


def write_tar(path, members, mode="w", **options):
    """`members` has each one's bytes or text by name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as tar:
        for name, data in members.items():
            data = data.encode() if isinstance(data, str) else data
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def with_webdataset(corpus, folder, ending="tar"):
    import webdataset

    folder.mkdir(exist_ok=True)
    with webdataset.ShardWriter(str(folder / f"part-%03d.{ending}"), 5, verbose=0) as writer:
        for row in read_manifest(corpus).to_pylist():
            stated = {"speaker": row["speaker"], "wav": "somewhere/else.mp3"}
            fields = {"flac": Path(row["wav"]).read_bytes(), "txt": row["text"], "json": stated}
            writer.write({"__key__": row["id"], **fields})
    return folder


def with_lhotse(corpus, folder):
    from lhotse import CutSet, Recording, SupervisionSegment

    cuts = []
    for row in read_manifest(corpus).to_pylist():
        cut = Recording.from_file(row["wav"], f"{row['id']}.with.dots").to_cut()
        fields = {"text": row["text"], "speaker": row["speaker"]}
        cut.supervisions = [
            SupervisionSegment(row["id"], cut.recording_id, 0, cut.duration, **fields)
        ]
        cut.custom = {"origin": "here"}
        cuts.append(cut)
    folder.mkdir()
    fields = {"recording": "flac", "origin": "jsonl"}
    CutSet.from_cuts(cuts).to_shar(folder, fields, shard_size=5)
    return folder


def with_datasets(corpus, folder, **options):
    """With `options`, the files are compressed as older releases of the library did."""
    import datasets
    import pyarrow as pa
    from pyarrow import parquet

    table = read_manifest(corpus)
    files = map(Path, table["wav"].to_pylist())
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    columns = {
        "audio": cells,
        "file": table["wav"],
        "text": table["text"],
        "speaker": table["speaker"],
    }
    dataset = datasets.Dataset(pa.table(columns)).cast_column("audio", datasets.Audio(decode=False))
    dataset = dataset.cast_column("speaker", datasets.ClassLabel(names=["s2", "s1", "s0"]))
    for number in range(2):
        path = folder / f"data/train-{number:05d}-of-00002.parquet"
        dataset.shard(2, number, contiguous=True).to_parquet(path, batch_size=4)
        if options:
            parquet.write_table(parquet.read_table(path), path, 4, **options)
    return folder


def as_nemo_does(corpus, folder):
    """NeMo is too large to install for a test, so this follows its converter's layout."""
    rows = read_manifest(corpus).to_pylist()
    (folder / "sharded_manifests").mkdir(parents=True)
    for shard in range(3):
        members, lines = {}, []
        for row in rows[4 * shard : 4 * shard + 4]:
            members[name := f"{row['id']}.flac"] = Path(row["wav"]).read_bytes()
            fields = {key: row[key] for key in ("duration", "text", "speaker")}
            lines.append(json.dumps({"audio_filepath": name, **fields, "shard_id": shard}) + "\n")
        write_tar(folder / f"audio_{shard}.tar", members)
        (folder / f"sharded_manifests/manifest_{shard}.json").write_text("".join(lines))
        with (folder / "tarred_audio_manifest.json").open("a") as manifest:
            manifest.writelines(lines)
    return folder
