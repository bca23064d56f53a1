"""Kills a training at random instants, and checks that it ends as if nothing had happened.

    python -m tests.soak [--kills N] [--seed S] [--sharded]

Each round draws a cluster, and starts one run again and again until it finishes. Every other run
validates by steps, averages its weights and follows a curriculum. The seed decides
the clusters, victims, wipes and delays; the instant that a delay leads to also depends on the load.

With --sharded the model is sharded, and the data comes by windows from tars in an S3 server.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path

import psutil

from motet.core import cli
from motet.core.checkpoint.disk_store import DiskStore
from motet.core.checkpoint.manager import CheckpointManager
from motet.core.checkpoint.save import Save
from motet.core.training.loop.fitting import FitLoop
from motet.core.training.loop.steps import Steps
from motet.core.training.loop.trainer import Trainer
from motet.core.training.state.saver import CheckpointSaver
from tests.core.checkpoint import laden
from tests.core.data.shards import make_corpus
from tests.harness import Cluster, note
from tests.harness.inside import own_rank
from tests.harness.store import Store

FLAGS = ("--epochs", 12, "--ckpt_interval_steps", 2)
CLUSTERS = (
    ([2, 1], "separate"),
    ([1, 2], "shared"),
    ([1, 1, 1], [0, 0, 1]),
    ([2, 2], "separate"),
    ([1, 1], "separate"),
)
PHASES = {
    "a save": [
        (CheckpointSaver, "save"),
        (Save, "_write"),
        (Save, "_seal"),
        (Save, "_name"),
        (DiskStore, "_prune"),
    ],
    "a training step": [(Steps, "_train_on")],
    "a validation": [(FitLoop, "_validate")],
    "a resume": [
        (CheckpointManager, "open"),
        (CheckpointManager, "find_resume_point"),
        (Trainer, "_resume"),
    ],
}


@dataclass
class Fuse:
    """Freezes a rank some time after it has entered a phase so many times. The soak then kills."""

    rank: int
    phase: str
    entries: int
    seconds: float

    @classmethod
    def draw(cls, chance, ranks):
        most_entries = {"a save": 12, "a training step": 6, "a validation": 2, "a resume": 3}
        [phase] = chance.choices([*PHASES, "the start-up"], weights=[9, 6, 2, 2, 1])
        entries = chance.randint(1, most_entries.get(phase, 1))
        # From a tenth of a millisecond, within one file operation, to a few steps.
        seconds = 10 ** (chance.uniform(-4, -1.3) if phase in PHASES else chance.uniform(-2, 0))
        rank = 0 if phase == "a save" and chance.random() < 0.5 else chance.randrange(ranks)
        return cls(rank, phase, entries, seconds)

    def enter(self, phase):
        if (own_rank(), phase) == (self.rank, self.phase):
            self.entries -= 1
            if self.entries == 0:
                sys.setswitchinterval(1e-4)
                threading.Timer(self.seconds, os.kill, [os.getpid(), signal.SIGSTOP]).start()


def train(fuse, *flags):
    """Runs in each rank. It notes what it is in, so that its last notes say where it died."""
    if fuse:
        for phase, methods in PHASES.items():
            for owner, name in methods:
                setattr(owner, name, noting(fuse, phase, getattr(owner, name)))
        fuse.enter("the start-up")
    return laden.main(*FLAGS, *flags)


def noting(fuse, phase, method):
    @wraps(method)
    def noted(*args, **kwargs):
        note("phase", (phase, 1))
        fuse.enter(phase)
        result = method(*args, **kwargs)
        note("phase", (phase, -1))
        return result

    return noted


def phases_at_death(job, rank):
    depth = Counter()
    for phase, change in job.notes("phase")[rank]:
        depth[phase] += change
    return list(+depth) or ["something else" if depth else "the start-up"]


class Soak:
    def __init__(self, folder, kills, seed, shards=None):
        self.shards = shards
        self.folder, self.kills_left, self.random = folder, kills, random.Random(seed)
        self.victims, self.landings, self.wipes, self.rounds = Counter(), Counter(), 0, 0
        self.unbroken = cache(self._run_unbroken)

    def run_round(self):
        nodes, disks = CLUSTERS[self.rounds % len(CLUSTERS)]
        self.rounds += 1
        by_steps = laden.BY_STEPS if self.rounds % 2 else ()
        by_steps += self._sharding(nodes)
        # Workers don't change the result, but they are more processes to leave behind.
        flags = ("--workers", self.random.choice([0, 0, 1]), *by_steps)
        with Cluster(self.folder / f"round-{self.rounds}", nodes, disks) as cluster:
            while True:
                committed = max(laden.newest_step(cluster, n) for n in range(len(nodes)))
                fuse = Fuse.draw(self.random, sum(nodes)) if self.kills_left else None
                job = cluster.start(train, fuse, *flags)
                was_killed = fuse and self._kill(job, job.processes[fuse.rank])
                if any(job.wait().notes("started at")):
                    assert laden.resumed_step(job) >= committed, f"A save was lost.\n{job.output}"
                if not was_killed:
                    break
                if not self.shards or "node" in flags:  # Else each part has only one copy.
                    self._perhaps_wipe(cluster, job)
            is_same = laden.outcome(cluster, job) == self.unbroken(tuple(nodes), *by_steps)
            assert is_same, f"The run in {cluster.folder} differs from an unbroken one."
        print(f"Round {self.rounds}, nodes {nodes}, disks {disks}: identical.", end=" ")
        print(f"{self.kills_left} kills to go.", flush=True)

    def _sharding(self, nodes):
        if not self.shards:
            return ()
        over = "node" if nodes == [2, 2] else "job"
        data = "--recordings", self.shards, "--window_hours", 12 / 3600
        # Short runs, so that a few kills reach every kind of cluster.
        return "--parallelism", "sharded", "--shard_over", over, *data, "--epochs", 2

    def _kill(self, job, target):
        """Returns False if the job finished first."""

        def is_frozen_or_over():
            is_over = target.poll() is not None
            return is_over or psutil.Process(target.pid).status() == psutil.STATUS_STOPPED

        job.wait_until(is_frozen_or_over, "the fuse")
        if target.code is not None:
            return False
        scopes = {"a rank": {"rank": target.rank}, "a node": {"node": target.node}, "the job": {}}
        # Ranks wait for minutes for one that hasn't joined, which is right, but slow.
        has_joined = bool(job.notes("phase")[target.rank])
        victim = self.random.choice(list(scopes)) if has_joined else "the job"
        job.kill(**scopes[victim])
        job.wait()
        self.kills_left -= 1
        self.victims[victim] += 1
        self.landings.update(phases_at_death(job, target.rank))
        return True

    def _perhaps_wipe(self, cluster, job):
        # Until a start has repaired the last wipe, another would take the only copy.
        is_repaired = all(job.notes("started at"))
        if is_repaired and len(set(cluster.disks)) > 1 and self.random.random() < 0.25:
            cluster.wipe(self.random.randrange(len(cluster.nodes)))
            self.wipes += 1

    def _run_unbroken(self, nodes, *flags):
        nodes = nodes if "node" in flags else [sum(nodes)]
        with Cluster(tempfile.mkdtemp(dir=self.folder), nodes) as cluster:
            return laden.outcome(cluster, cluster.run(laden.main, *FLAGS[:2], *flags))


def serve_shards(folder, stack):
    store = stack.enter_context(Store())
    os.environ.update(store.env, MOTET_CACHE=str(folder / "cache"))
    corpus = make_corpus(folder / "files", count=24, seconds=1)
    cli.main(["pack", str(corpus), str(folder / "tars"), "--shard_mb", "0.15"])
    return f"{store.bucket(folder / 'tars')}/*.tar"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sharded", action="store_true")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="motet-soak-"))
    print(f"Working in {folder}, which stays if a check fails.", flush=True)
    with ExitStack() as stack:
        shards = serve_shards(folder, stack) if arguments.sharded else None
        soak = Soak(folder, arguments.kills, arguments.seed, shards)
        while soak.kills_left:
            soak.run_round()
    shutil.rmtree(folder)

    def listed(counts):
        return ", ".join(f"{name} {count}" for name, count in counts.most_common())

    print(f"Survived {arguments.kills} kills and {soak.wipes} wiped disks in {soak.rounds} runs.")
    print(f"Killed: {listed(soak.victims)}.")
    print(f"The victim was in: {listed(soak.landings)}. Writes overlap with the rest.")


if __name__ == "__main__":
    main()
