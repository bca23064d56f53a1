"""What ranks see apart is put together alike: logged values, and utterances without a loss."""

import json
from pathlib import Path

import pytest
import torch

from tests.core.training.speller import GOOD, spell
from tests.harness import toy

pytestmark = pytest.mark.usefixtures("parallelism")


class Logging(toy.Toy):
    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.log(target=batch.y.mean())


def train():
    # The last batch holds one utterance, so that some ranks have no share.
    toy.main("--train_size", 13, "--micro_batch_size", 1, brain_class=Logging)
    steps = list(map(json.loads, Path("run/steps.jsonl").read_text().splitlines()))
    return steps, spell([*GOOD, "aaaa"], batch_size=3)


@pytest.mark.long
def test_three_ranks_log_and_leave_out_as_one_does(cluster_of):
    [(expected_steps, expected)] = cluster_of([1]).run(train).results
    assert len(expected_steps) == 6 and "target" in expected_steps[0]
    for steps, spelt in cluster_of([3]).run(train).results:
        assert steps == [pytest.approx(step, rel=1e-4) for step in expected_steps]
        torch.testing.assert_close(spelt, expected)
