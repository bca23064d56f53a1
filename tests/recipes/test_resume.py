"""Every recipe and template, shrunk, resumes to the bit on two ranks."""

import pytest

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
