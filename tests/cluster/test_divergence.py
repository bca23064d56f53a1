"""Promises 6 and 7: ranks that hold different things, or make different calls."""

import inspect
import os
import sys

import pytest
from torch import nn

from motet.core import Stage
from motet.core.data import DynamicItemDataset
from motet.core.text import CategoricalEncoder
from motet.utils.distributed import barrier, gather, node, rank, run_on_main
from tests.harness import toy
from tests.harness.inside import NODE

pytestmark = pytest.mark.usefixtures("parallelism")
NO_TIMEOUT = "--peer_timeout", 3600


def other_setting():
    toy.main("--lr", [0.05, 0.5][int(os.environ[NODE])])


def other_option():
    toy.main("--max_grad_norm", [1, 2][int(os.environ[NODE])])


def fewer_utterances():
    toy.fit(toy.start(), toy.dataset("train", 24 - node()))


def other_transcript():
    rows = [{"id": "a", "text": "go"}, {"id": "b", "text": ["stop", "start"][node()]}]
    toy.fit(toy.start(), DynamicItemDataset(rows))


def other_labels():
    brain = toy.start()
    brain.labels = CategoricalEncoder(["yes", ["no", "maybe"][node()]])
    toy.fit(brain)


def other_model():
    brain = toy.start()
    brain.modules["extra"] = nn.Linear(2, 2 + node())
    toy.fit(brain)


def other_order():
    brain = toy.start()
    for name in ["ab", "ba"][node()]:
        brain.modules[name] = nn.Linear(2, 2)
    toy.fit(brain)


@pytest.mark.parametrize(
    ("script", "difference"),
    [
        (other_setting, "lr is 0.05 on rank 0 on node 0"),
        (other_option, "max_grad_norm is 1.0 on rank 0 on node 0"),
        (fewer_utterances, "utterances is 24 on rank 0 on node 0"),
        (other_transcript, "different train data:\n  fingerprint is"),
        (other_labels, "self.labels is"),
        (other_model, "modules.extra.weight is"),
        (other_order, "the order of the tensors is"),
    ],
)
def test_a_difference_stops_the_job_before_the_first_step(cluster_of, script, difference):
    job = cluster_of([1, 1]).run(script)
    cause = job.stopped()
    assert difference in cause and "on rank 1 on node 1" in cause
    assert job.notes("train") == [[], []]


def other_paths():
    here = os.environ[NODE]
    brain = toy.start("--output_folder", f"runs/{here}", "--micro_batch_size", 1 + int(here))
    rows = [
        {"id": f"u{n}", "wav": f"/disk{here}/{n}.wav", "duration": 1.0, "y": 1.0} for n in range(6)
    ]
    data = DynamicItemDataset(rows)
    data.add_dynamic_item(lambda id: toy.features(id)[0], takes="id", provides="x")
    toy.fit(brain, data)
    return brain.optimizer_step


def test_paths_may_differ(cluster_of):
    assert cluster_of([1, 1]).run(other_paths).results == [2, 2]


def save_alone():
    brain = toy.start(*NO_TIMEOUT)
    if rank() == 0:
        brain.checkpointer.save_checkpoint()  # Here.
    toy.fit(brain)


def load_alone():
    brain = toy.start(*NO_TIMEOUT)
    if rank() == 0:
        brain.checkpointer.recover_if_possible()  # Here.
    barrier()


def save_alone_in_a_hook():
    class Saving(toy.Toy):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            if rank() == 0:
                self.checkpointer.save_and_keep_only()  # Here.

    toy.fit(toy.start(*NO_TIMEOUT, brain_class=Saving))


def gather_alone_in_a_step():
    class Gathering(toy.Toy):
        def on_fit_batch_start(self, batch, should_step):
            if rank() == 0 and self.step == 2:
                gather(1)  # Here.

    toy.fit(toy.start(*NO_TIMEOUT, brain_class=Gathering))


def wait_for_ranks_that_exit():
    toy.start(*NO_TIMEOUT)
    if rank() != 0:
        sys.exit()
    barrier()  # Here.


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if line.endswith("# Here.\n"))


@pytest.mark.parametrize(
    ("script", "call", "others"),
    [
        (save_alone, "save_checkpoint", ": fit at toy.py"),
        (load_alone, "recover_if_possible", ": barrier at test_divergence.py"),
        (save_alone_in_a_hook, "save_and_keep_only", "but not by"),
        (gather_alone_in_a_step, "gather", ": a training step at"),
        (wait_for_ranks_that_exit, "barrier", ": exit at"),
    ],
)
def test_a_call_by_some_ranks_is_named_with_its_line(cluster_of, script, call, others):
    cause = cluster_of([1, 2]).run(script).stopped()
    assert f"{call} at test_divergence.py:{marked_line(script)}" in cause and others in cause
    assert "rank 0 on node 0" in cause and "ranks 1, 2 on node 1" in cause


def save_inside_preparation():
    run_on_main(toy.start(*NO_TIMEOUT).checkpointer.save_checkpoint)


def test_a_save_inside_preparation_is_refused(cluster_of):
    cause = cluster_of([2]).run(save_inside_preparation).stopped()
    assert "save_checkpoint can't be called inside run_on_main" in cause


def score_alone():
    class Scoring(toy.Toy):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            return {"error": rank()}

    toy.fit(toy.start(brain_class=Scoring))


def test_ranks_must_agree_on_their_scores(cluster_of):
    cause = cluster_of([1, 1]).run(score_alone).stopped()
    assert "different results of on_stage_end:\n  error is 0 on rank 0" in cause


def stop_from_the_last_rank():
    class Stopping(toy.Toy):
        def compute_forward(self, batch, stage):
            if stage is Stage.TRAIN and rank() == 1 and self.step == 3:
                self.request_stop()
            return super().compute_forward(batch, stage)

    brain = toy.start(brain_class=Stopping)
    toy.fit(brain)
    return brain.optimizer_step


def test_one_ranks_request_stops_all_at_the_same_step(cluster_of):
    assert cluster_of([1, 1]).run(stop_from_the_last_rank).results == [3, 3]
