"""Curricula and users' plans on several ranks."""

import pytest

from motet.core.data import SpeakerBatches
from tests.core.training.toys import weights
from tests.core.training.watched import fit
from tests.harness import Cluster
from tests.harness.inside import own_rank

LOADERS = [
    {"max_seconds": {1: 4, 2: 9}, "weights": lambda dataset, epoch: dataset.durations**epoch},
    {"plan": SpeakerBatches(2, 2)},
]


def trainings():
    runs = [fit(loader, epochs=2) for loader in LOADERS]
    return [(weights(brain.modules).tolist(), brain.optimizer_step) for brain, _ in runs]


def test_three_ranks_train_as_one_does(tmp_path):
    with Cluster(tmp_path, [3], mounts=False) as cluster:
        together = cluster.run(trainings).results[0]
    for (theirs, their_steps), (own, steps) in zip(together, trainings(), strict=True):
        assert their_steps == steps and theirs == pytest.approx(own, abs=1e-5)


def train_on_a_plan_that_follows_the_rank():
    fit({"plan": lambda epoch: [[own_rank() * (epoch == 3), 5]]}, killed_at=0)


def test_plans_that_differ_between_ranks_stop_the_job_before_its_first_step(tmp_path):
    with Cluster(tmp_path, [2], mounts=False) as cluster:
        job = cluster.run(train_on_a_plan_that_follows_the_rank)
        assert "The ranks hold different batches" in job.stopped()
        assert "the plan of epoch 3 is" in job.output
