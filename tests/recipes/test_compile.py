"""`--compile` with Motet's own models, which takes minutes for each."""

import pytest

from tests.harness import Cluster
from tests.recipes.smoke import OWN_MODELS, TABLE, check_run, command_for

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", TABLE)
def test_a_compiled_run_resumes_to_the_bit(name, inputs, tmp_path, capsys):
    command = *command_for(name, inputs), "--compile", "--run_ahead"
    with Cluster(tmp_path, [1], mounts=False) as cluster:
        cluster.run(*command).succeeded()
        unbroken = (cluster.disk() / "run").rename(tmp_path / "unbroken")
        assert cluster.run(*command, "--max_minutes", 0).codes == [75]
        # As on another node, which has only what the run's folder holds.
        elsewhere = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        output = cluster.run(*command, env=elsewhere).succeeded().output
    assert "Resuming from" in output
    if name == "separation/mask":
        assert "_BothWays can't be compiled, and runs eagerly: Attempted to wrap RNN" in output
    elif name in OWN_MODELS:
        assert "can't be compiled" not in output
    resumed = cluster.disk() / "run"
    for file in "metrics.jsonl", "model/model.safetensors":
        assert (resumed / file).read_bytes() == (unbroken / file).read_bytes(), file
    check_run(name, resumed, tmp_path, capsys)
