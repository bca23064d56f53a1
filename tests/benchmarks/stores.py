"""An epoch from an S3 server beside one from local files, and how much the ranks fetch.

MOTET_TEST_DATA=... python -m tests.benchmarks.stores [time | traffic]

The corpus is the five hours of LibriSpeech as FLAC. The server is on loopback, and answers each
request 50 ms late. Every run starts with an empty cache.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import soundfile
import torch

from motet.core import cli, start_experiment
from motet.core.data import DynamicItemDataset, read_audio, read_manifest, write_manifest
from motet.core.data.loader import Loader
from motet.core.options import RunOptions
from motet.core.runtime import Runtime
from motet.core.tasks import CTCBrain
from motet.recipes import librispeech
from motet.utils.distributed import barrier
from motet.utils.distributed.job import current_job
from tests.harness import Cluster, job
from tests.harness.store import Store

RECIPE = Path(librispeech.__file__).parent / "hparams/conformer_5h.yaml"
# Windows of an hour, and a cache of half the corpus: as a large corpus stands to the defaults.
SMALL = {"window_hours": 1}, {"MOTET_CACHE_GB": "0.17"}


def write_corpus(folder):
    rows = read_manifest(Path(os.environ["MOTET_TEST_DATA"], "librispeech_5h/train")).to_pylist()
    (folder / "files").mkdir()
    for row in rows:
        samples, row["wav"] = read_audio(row["wav"], 16000), folder / f"files/{row['id']}.flac"
        soundfile.write(row["wav"], samples, 16000)
    write_manifest(folder / "files/metadata.csv", rows)
    write_manifest(folder / "valid.csv", rows[:2])
    cli.main(["pack", str(folder / "files"), str(folder / "tars"), "--shard_mb", "8"])


def train(source, valid):
    flags = [RECIPE, "--data_folder", ".", "--output_folder", "run", "--epochs", 1]
    hparams, options = start_experiment(list(map(str, flags)))
    CTCBrain.run(hparams | {"train_data": source, "valid_data": valid}, options)


def load(source, settings):
    dataset = DynamicItemDataset.from_manifest(source, output_keys=["sig"])
    dataset.add_dynamic_item(read_audio, takes="wav", provides="sig")
    runtime = Runtime(current_job(), RunOptions(), torch.device("cpu"), seed=0)
    loader = Loader(dataset, {"batch_seconds": 400, **settings}, True, runtime)
    for _ in loader.shares(1, 0):
        barrier()
    loader.close()


def run(folder, nodes, target, *arguments, env=None):
    with Cluster(folder / "cluster", nodes) as cluster:
        done = cluster.run(target, *arguments, env={"MOTET_CACHE": "cache", **(env or {})})
        output = done.succeeded().output
    shutil.rmtree(folder / "cluster")
    return output


def compare_times(folder, url):
    """One rank on one thread, which leaves the other core to the server."""
    seconds = {}
    for name in "files", "store":
        source = url if name == "store" else folder / "files"
        output = run(folder, [1], train, source, folder / "valid.csv")
        line = re.search(r"Epoch 1 train: .*\| ([\d.]+) s.*", output)
        seconds[name] = float(line[1])
        print(f"From the {name}: {line[0]}", flush=True)
    print(f"The store's epoch over the files': {seconds['store'] / seconds['files']:.3f}")


def compare_traffic(folder, url, store):
    size = sum(path.stat().st_size for path in (folder / "tars").iterdir())
    for title, nodes, source, (settings, env) in [
        ("4 ranks on one node", [4], url, ({}, {})),
        ("the same, with tars that have no index", [4], f"{url}/*.tar", ({}, {})),
        ("4 ranks on one node, by windows", [4], url, SMALL),
        ("the same, with tars that have no index", [4], f"{url}/*.tar", SMALL),
        ("2 nodes, by windows", [1] * 2, url, SMALL),
        ("4 nodes, by windows", [1] * 4, url, SMALL),
    ]:
        before = store.bytes_sent
        run(folder, nodes, load, source, settings, env=env)
        print(f"{title}: {(store.bytes_sent - before) / size:.2f} times the corpus", flush=True)


def main(*parts):
    job.PATIENCE_SECONDS = 3600
    with tempfile.TemporaryDirectory() as name, Store() as store:
        os.environ.update(store.env)
        write_corpus(folder := Path(name))
        url, store.delay = store.bucket(folder / "tars"), 0.05
        if "traffic" in parts or not parts:
            compare_traffic(folder, url, store)
        if "time" in parts or not parts:
            compare_times(folder, url)


if __name__ == "__main__":
    main(*sys.argv[1:])
