"""Load a million-row manifest with Motet and with SpeechBrain, or ten million with Motet.

python -m tests.benchmarks.data [speechbrain | scale | shards]

Each run is a new process, whose clock starts after its imports. Motet starts with an empty cache.
The figures are the median and range of alternating runs. `shards` compares ten million rows in a
CSV with the same in ten thousand Parquet shards that were indexed before, planned by windows.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import soundfile

from motet.utils.files import sync

MILLION = 1_000_000
BATCH_SECONDS = 200
WORKERS = 2
BATCHES_READ = 1000
# As in SpeechBrain's LibriSpeech recipes.
BUCKETS = 200
FILES = 100
ROWS_A_SHARD = 1000
REPEATS = 3


def write_corpus(folder, rows):
    """Durations and text like a read-speech corpus's. The rows share a few short files."""
    random = np.random.default_rng(0)
    for number in range(FILES):
        soundfile.write(folder / f"{number:04d}.wav", random.normal(0, 0.1, 1600), 16000)
    words = ["".join(random.choice(list("ETAOINSHRDLU"), size)) for size in [2, 3, 5, 7] * 500]
    texts = [" ".join(random.choice(words, size)) for size in random.integers(5, 35, 10_000)]
    path = folder / f"{rows}.csv"
    with path.open("w") as file:
        file.write("ID,duration,wav,spk_id,wrd\n")
        file.writelines(
            f"{row * 7919 % 5000}-{row:09d},{seconds:.3f},$data_root/{row % FILES:04d}.wav,"
            f"{row * 7919 % 5000},{texts[row % len(texts)]}\n"
            for row, seconds in enumerate(random.lognormal(2, 0.6, rows).clip(1, 30).tolist())
        )
    sync(path)
    return path


def write_shards(manifest, folder):
    """Each row gets a recording of its own, of 16 samples."""
    from pyarrow import csv, parquet

    soundfile.write(recording := io.BytesIO(), np.zeros(16), 16000, format="WAV")
    rows = csv.read_csv(manifest).drop_columns("wav")
    rows = rows.set_column(2, "spk_id", rows["spk_id"].cast("string"))
    cells = [{"bytes": recording.getvalue(), "path": f"{n:04d}.wav"} for n in range(ROWS_A_SHARD)]
    folder.mkdir()
    for number, start in enumerate(range(0, len(rows), ROWS_A_SHARD)):
        shard = rows.slice(start, ROWS_A_SHARD).append_column("audio", [cells])
        options = {"use_dictionary": False, "compression": {"wrd": "snappy"}}
        parquet.write_table(shard, folder / f"{number:05d}.parquet", **options)
    return folder


def index(shards, cache):
    code = f"from motet.core.data import read_manifest; read_manifest({str(shards)!r})"
    command, environment = [sys.executable, "-c", code], {**os.environ, "MOTET_CACHE": str(cache)}
    _, seconds, _ = timed(lambda: subprocess.run(command, env=environment, check=True))
    shutil.rmtree(cache / "tables")
    print(f"Indexing took {seconds:.0f} s.", flush=True)


def with_motet():
    import torch

    from motet.core.data import DynamicItemDataset, read_audio
    from motet.core.data.loader import Loader
    from motet.core.options import RunOptions
    from motet.core.runtime import Runtime
    from motet.utils.distributed.job import current_job

    def start(path):
        dataset = DynamicItemDataset.from_manifest(path, output_keys=["id", "sig", "wrd"])
        dataset.add_dynamic_item(read_audio, takes="wav", provides="sig")
        runtime = Runtime(current_job(), RunOptions(), torch.device("cpu"), seed=0)
        settings = {"batch_seconds": BATCH_SECONDS, "num_workers": WORKERS}
        settings |= {"window_hours": 100} if path.is_dir() else {}
        loader = Loader(dataset, settings, True, runtime)
        assert loader.identity  # A run fingerprints its data before the first step.
        return loader.shares(1, 0), loader.planner.plan, lambda: dataset.durations

    return start


def with_speechbrain():
    from speechbrain.dataio.dataio import read_audio
    from speechbrain.dataio.dataloader import make_dataloader
    from speechbrain.dataio.dataset import DynamicItemDataset
    from speechbrain.dataio.sampler import DynamicBatchSampler

    def start(path):
        dataset = DynamicItemDataset.from_csv(path, {"data_root": path.parent})
        dataset.add_dynamic_item(read_audio, takes="wav", provides="sig")
        dataset.set_output_keys(["id", "sig", "wrd"])
        sampler = DynamicBatchSampler(dataset, BATCH_SECONDS, BUCKETS, shuffle=True)

        def plan(epoch):
            sampler.set_epoch(epoch)
            return list(sampler)

        batches = iter(make_dataloader(dataset, batch_sampler=sampler, num_workers=WORKERS))
        return batches, plan, lambda: np.array([row["duration"] for row in dataset.data.values()])

    return start


def timed(work):
    """The result, the wall-clock seconds, and this process's CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def peak_megabytes():
    """`getrusage` would give the parent's peak, if that is higher."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, path):
    start = {"motet": with_motet, "speechbrain": with_speechbrain}[name]()
    imported = peak_megabytes()

    def first_batch():
        batches, *rest = start(path)
        next(batches)
        return batches, *rest

    (batches, plan, durations), first_wall, first_cpu = timed(first_batch)
    for _ in islice(batches, BATCHES_READ):
        pass
    own = max(worker.memory_full_info().uss for worker in psutil.Process().children())
    epochs = [timed(lambda epoch=epoch: plan(epoch)) for epoch in (2, 3)]
    peak = peak_megabytes() - imported

    seconds, (one, other) = durations(), (result for result, *_ in epochs)
    padded = sum(len(rows) * seconds[rows].max() for rows in one)
    seen = {hash(frozenset(map(int, rows))) for rows in one}
    repeated = sum(hash(frozenset(map(int, rows))) in seen for rows in other)
    return {
        "first batch, s": first_wall,
        "first batch, CPU s": first_cpu,
        "new epoch, s": min(wall for _, wall, _ in epochs),
        "new epoch, CPU s": min(cpu for *_, cpu in epochs),
        "peak memory, MB": peak,
        "a worker's own memory, MB": own / 2**20,
        "padding, %": 100 * (1 - seconds.sum() / padded),
        "batches": len(one),
        "batches repeated in the next epoch": repeated,
    }


def in_new_process(name, path, cache):
    command = [sys.executable, "-m", "tests.benchmarks.data", "measure", name, str(path)]
    environment = {**os.environ, "MOTET_CACHE": str(cache)}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def spread(values):
    return f"{np.median(values):,.2f} ({min(values):,.2f}-{max(values):,.2f})"


def report(rounds):
    """The ratio is the last column over the first, within each round."""
    titles = list(rounds[0])
    print(f"{'':36}" + "".join(f"{title:>36}" for title in [*titles, "ratio"]))
    for key in rounds[0][titles[0]]:
        columns = [np.array([each[title][key] for each in rounds]) for title in titles]
        ratio = [columns[-1] / columns[0]] if columns[0].all() else []
        print(f"{key:36}" + "".join(f"{spread(values):>36}" for values in columns + ratio))


def main(mode="speechbrain", *arguments):
    if mode == "measure":
        print(json.dumps(measure(arguments[0], Path(arguments[1]))))
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest = write_corpus(folder, MILLION * (10 if mode == "shards" else 1))
        turns = {"Motet": ("motet", manifest)}
        if mode == "shards":
            turns["shards"] = "motet", write_shards(manifest, folder / "shards")
            index(folder / "shards", folder)
        elif mode == "scale":
            turns["ten million"] = "motet", write_corpus(folder, 10 * MILLION)
        else:
            turns |= {"another rank": ("motet", manifest), "SpeechBrain": ("speechbrain", manifest)}
        rounds = []
        for _ in range(REPEATS):
            with tempfile.TemporaryDirectory() as cache:
                Path(cache, "indexes").symlink_to(folder / "indexes")
                rounds.append({key: in_new_process(*turn, cache) for key, turn in turns.items()})
        report(rounds)


if __name__ == "__main__":
    main(*sys.argv[1:])
