"""Promises 9 and 10, and unreadable audio: what happens in loader workers."""

import os
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from motet.core import Stage
from motet.core.data import read_audio
from motet.utils.distributed import rank
from tests.harness import note, toy

pytestmark = pytest.mark.usefixtures("parallelism")
IDS = [f"train-{n}" for n in range(24)]


def look_around():
    draws = torch.rand(()).item(), np.random.rand(), random.random()
    return os.getpid(), torch.are_deterministic_algorithms_enabled(), draws


def observe(workers, context=None):
    class Observer(toy.Toy):
        def compute_forward(self, batch, stage):
            if stage is Stage.TRAIN:
                note("model", look_around())
                for id, seen in zip(batch.id, batch.seen, strict=True):
                    note("data", (self.epoch, id, *seen))
            return super().compute_forward(batch, stage)

    brain = toy.start("--deterministic", "--epochs", 3, "--workers", workers, brain_class=Observer)
    brain.hparams.loader["multiprocessing_context"] = context
    data = toy.dataset("train", len(IDS))
    data.add_dynamic_item(lambda id: look_around(), takes="id", provides="seen")
    data.set_output_keys(["id", "x", "y", "seen"])
    toy.fit(brain, data)


def flat(by_rank):
    return [entry for entries in by_rank for entry in entries]


def check_determinism(job):
    model, data = flat(job.notes("model")), flat(job.notes("data"))
    assert len(data) == 3 * len(IDS)
    assert not {pid for pid, *_ in model} & {pid for _, _, pid, *_ in data}
    assert all(is_on for *_, is_on, _ in model + data)
    draws = [draw for *_, draws in model + data for draw in draws]
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize(
    "context", ["fork", "spawn", pytest.param("forkserver", marks=pytest.mark.long)]
)
def test_determinism_holds_everywhere_and_all_draw_their_own_numbers(cluster_of, context):
    check_determinism(cluster_of([1, 1]).run(observe, 1, context).succeeded())


def test_persistent_workers_take_up_each_epoch_once(cluster_of):
    cluster = cluster_of([1, 1])
    seen = flat(cluster.run(observe, 2).succeeded().notes("data"))
    assert Counter((epoch, id) for epoch, id, *_ in seen) == {
        (epoch, id): 1 for epoch in (1, 2, 3) for id in IDS
    }
    workers = [{pid for epoch, _, pid, *_ in seen if epoch == e} for e in (1, 2, 3)]
    assert workers == [workers[0]] * 3 and len(workers[0]) == 4

    without = flat(cluster_of([1]).run(observe, 0).succeeded().notes("data"))
    draws = {(epoch, id): draws for epoch, id, *_, draws in seen}
    assert draws == {(epoch, id): draws for epoch, id, *_, draws in without}
    assert len(set(draws.values())) == len(draws)


def train_on_some_bad_audio(policy):
    """Batches of two hold no bad file, one on either rank, or two."""
    soundfile.write(f"good-{os.getpid()}.wav", np.zeros(160), 16000)
    Path("bad.wav").write_text("not audio")
    good, bad = f"good-{os.getpid()}.wav", {"train-2", "train-5", "train-6", "train-7"}
    data = toy.dataset("train", 10)
    data.add_dynamic_item(
        lambda id: read_audio("bad.wav" if id in bad else good), takes="id", provides="sig"
    )
    data.set_output_keys(["id", "x", "y", "sig"])
    brain = toy.start("--on_bad_audio", policy, "--batch_size", 2, "--workers", 1)
    brain.hparams.loader["shuffle"] = False
    brain.opt_class = lambda parameters: torch.optim.SGD(parameters, lr=0.05)
    return toy.fit(brain, data), brain.optimizer_step


def test_ranks_stay_in_step_when_bad_audio_is_skipped(cluster_of):
    [(alone, steps)] = cluster_of([1]).run(train_on_some_bad_audio, "skip").results
    cluster = cluster_of([1, 1])
    job = cluster.run(train_on_some_bad_audio, "skip")
    for weights, their_steps in job.results:
        torch.testing.assert_close(weights, alone)
        assert their_steps == steps == 2 * 4
    assert '"skipped_audio": 4' in (cluster.disk(1) / "run/metrics.jsonl").read_text()


def test_bad_audio_stops_all_ranks_by_default(cluster_of):
    cause = cluster_of([1, 1]).run(train_on_some_bad_audio, "stop").stopped()
    assert "Utterance 'train-2'" in cause and "Traceback" not in cause


def train_with_auto_on_rank_0():
    brain = toy.start("--micro_batch_seconds", 10 if rank() else "auto")
    toy.fit(brain)
    return brain.optimizer_step


def test_only_some_nodes_may_look_for_what_fits(cluster_of, parallelism):
    if parallelism == "sharded":
        pytest.skip("a sharded model needs a number")
    job = cluster_of([1, 1]).run(train_with_auto_on_rank_0)
    assert job.results == [8, 8] and "fits into memory in one pass" in job.output
