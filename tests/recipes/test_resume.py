"""Every recipe and template, shrunk: it resumes to the bit on two ranks, and it can be sharded."""

import runpy
import sys

import pytest
import torch
from safetensors.torch import load_file

from motet.utils.distributed import sharding, weight_exchange
from tests.harness import Cluster
from tests.recipes.smoke import TABLE, command_for

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", TABLE)
def test_a_run_that_was_stopped_ends_with_the_same_weights(name, inputs, tmp_path):
    command, weights = command_for(name, inputs, epochs=2), []
    for folder, stops in ("unbroken", 0), ("stopped", 2):
        with Cluster(tmp_path / folder, [2], mounts=False) as cluster:
            for _ in range(stops):
                stopped = cluster.run(*command, "--max_minutes", 0)
                assert stopped.codes == [75, 75], stopped.output
            cluster.run(*command).succeeded()
        weights.append((cluster.disk() / "run/model/model.safetensors").read_bytes())
    assert weights[0] == weights[1]


def as_a_large_model(*command):
    sharding.BUILT_WHOLE_BYTES, weight_exchange.UNIT_BYTES = 0, 1 << 16
    sys.argv = [*map(str, command), "--parallelism", "sharded"]
    runpy.run_path(sys.argv[0], run_name="__main__")


@pytest.mark.parametrize("name", TABLE)
def test_sharded_and_stopped_it_exports_the_replicated_model(name, inputs, tmp_path):
    command = command_for(name, inputs)
    with Cluster(tmp_path / "one", [2], mounts=False) as one:
        one.run(*command).succeeded()
    with Cluster(tmp_path / "other", [1, 1], mounts=False) as other:
        stopped = other.run(as_a_large_model, *command, "--max_minutes", 0)
        assert stopped.codes == [75, 75], stopped.output
        assert "sharded so that" in other.run(as_a_large_model, *command).succeeded().output
    expected, *found = (
        load_file(disk / "run/model/model.safetensors")
        for disk in (one.disk(), other.disk(0), other.disk(1))
    )
    torch.testing.assert_close(found[0], found[1], rtol=0, atol=0)
    # Adam turns the rounding of a gradient that should be zero into a whole step.
    ours, theirs = (torch.cat([w[key].flatten() for key in expected]) for w in (found[0], expected))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()
