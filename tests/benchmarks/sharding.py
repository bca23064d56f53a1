"""Each rank's peak memory with a Conformer of 300 million weights and AdamW, sharded and not.

python -m tests.benchmarks.sharding [--replicas 2]

A run is stopped after one update and started again, so the peak covers building, loading, training
with a save behind it, validation, the test and the export. A replica's memory doesn't depend on how
many there are, and four of them would need 26 GB. The peak needs Linux.
"""

import argparse
import re
import tempfile
from pathlib import Path

from motet.core import start_experiment
from motet.core.data import read_manifest, write_manifest
from motet.core.tasks import CTCBrain
from motet.templates import asr
from motet.templates.demo import FOLDER
from tests.harness import Cluster, job, note

ENCODER = "{input_size: !ref <n_mels>, d_model: !ref <d_model>, num_layers: 13, num_heads: 16}"
FLAGS = (
    *(Path(asr.__file__).with_name("train.yaml"), "--output_folder", "run", "--epochs", 1),
    *("--d_model", 1008, "--encoder", f"!new:motet.core.nn.Conformer {ENCODER}"),
    *("--opt_class", "!name:torch.optim.AdamW {lr: 0.0001}", "--ckpt_interval_steps", 2),
    *("--loader", "{batch_size: 4}", "--stall_timeout", 0, "--peer_timeout", 600),
)


def train(*flags):
    try:
        CTCBrain.run(*start_experiment(list(map(str, flags))))
    finally:
        note("peak", int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]))


def peaks(folder, ranks, *flags):
    """Each rank's, in gigabytes."""
    with Cluster(folder, [ranks]) as cluster:
        stopped = cluster.run(train, *FLAGS, *flags, "--max_minutes", 0)
        assert set(stopped.codes) == {75}, stopped.output
        resumed = cluster.run(train, *FLAGS, *flags).succeeded()
        print(*re.findall(r"CTCBrain: .*|Epoch 1 .*", resumed.output), sep="\n", flush=True)
        both = zip(stopped.notes("peak"), resumed.notes("peak"), strict=True)
        found = [max(first + second) * 1024 / 1e9 for first, second in both]
        cluster.wipe(0)
        return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--replicas", type=int, default=2)
    replicas, job.PATIENCE_SECONDS = parser.parse_args().replicas, 3600
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), read_manifest(FOLDER / "train.csv").sort_by("duration")
        write_manifest(folder / "train.csv", rows[:12])
        write_manifest(folder / "valid.csv", rows[12:15])
        data = "--train_data", folder / "train.csv", "--valid_data", folder / "valid.csv"
        data += "--test_data", "null"
        sharded = peaks(folder / "sharded", 4, *data, "--parallelism", "sharded")
        print("Sharded, GB:", *(f"{peak:.2f}" for peak in sharded), flush=True)
        replicated = peaks(folder / "replicated", replicas, *data)
    print("Replicated, GB:", *(f"{peak:.2f}" for peak in replicated))
    print(f"The largest peaks' ratio: {max(sharded) / max(replicated):.2f}")
    print(f"To a replica that doesn't write: {max(sharded) / min(replicated):.2f}")


if __name__ == "__main__":
    main()
