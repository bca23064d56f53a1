"""`make demo-cluster`: the demo on two simulated nodes, each with a disk of its own.

Flags go to the training script.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

from motet.utils.files import sha256_of
from tests.harness import Cluster

SPLITS = "train", "valid", "test"
SHOWN = "prepared/*.csv", "run/**/tokenizer.model", "run/model/*.safetensors"


def write_manifests(corpus, folder):
    from motet.core.data import read_manifest, write_manifest

    for split in SPLITS:
        write_manifest(folder / f"{split}.csv", read_manifest(corpus / f"{split}.csv"))


def train(*flags):
    from motet.templates import demo
    from motet.templates.asr import train as template
    from motet.utils.distributed import run_on_main
    from motet.utils.logs import log_to_console

    log_to_console()
    folder = Path("prepared")
    run_on_main(write_manifests, [demo.FOLDER, folder], output=folder)
    data = [f"--{split}_data={folder / split}.csv" for split in SPLITS]
    epochs = [] if "--epochs" in flags else [f"--epochs={template.DEMO_EPOCHS}"]
    sys.argv[1:] = ["--output_folder=run", *data, *epochs, *flags]
    template.main()


def follow(job):
    """Show what each rank prints, as it comes."""
    shown = [0] * len(job.processes)
    while True:
        is_over = None not in job.codes
        for rank, process in enumerate(job.processes):
            lines = process.output.split("\n")[:-1]
            for line in lines[shown[rank] :]:
                print(f"node {process.node} | {line}", flush=True)
            shown[rank] = len(lines)
        if is_over:
            return
        time.sleep(0.2)


def report(cluster, job):
    print("\nWho prepared what:")
    for work, who, folder in re.findall(r"Running (\w+) on (rank .*?) \(.* for (.*)\.", job.output):
        print(f"  {who}: {work} into {folder}")
    for node in range(len(cluster.nodes)):
        print(f"\nOn node {node}'s disk, with checksums:")
        disk = cluster.disk(node)
        for path in (path for pattern in SHOWN for path in sorted(disk.glob(pattern))):
            print(f"  {sha256_of(path)[:8]}  {path.relative_to(disk)}")


def main():
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, [1, 1], "separate") as cluster:
        where = "at the same path" if cluster.mounts else "as its working folder"
        print(f"Two nodes of one rank. Each has a disk of its own {where}.", flush=True)
        job = cluster.start(train, *sys.argv[1:])
        follow(job)
        if any(job.wait().codes):
            sys.exit(1)
        report(cluster, job)


if __name__ == "__main__":
    main()
