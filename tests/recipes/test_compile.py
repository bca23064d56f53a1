"""`--compile` with Motet's own models, which takes minutes for each."""

import copy

import pytest
import torch

from tests.core.nn.samples import MODULES
from tests.harness import Cluster
from tests.recipes.smoke import TABLE, check_run, command_for

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", ["conformer", "convolutions by 4"])
def test_an_encoder_is_compiled_once_for_all_shapes(name):
    make, shape = MODULES[name]
    plain = make()
    compiled = copy.deepcopy(plain)
    compiled.compile(dynamic=True)
    for size, frames, stance in (3, 120, "default"), (5, 97, "fail_on_recompile"):
        x, lengths = torch.randn(size, frames, *shape), frames - torch.arange(size)
        with torch.compiler.set_stance(stance):
            y, _ = compiled(x, lengths)
        y.sum().backward()
        torch.testing.assert_close(y, plain(x, lengths)[0])


@pytest.mark.parametrize("name", TABLE)
def test_a_compiled_run_resumes_to_the_bit(name, inputs, tmp_path, capsys):
    command = *command_for(name, inputs), "--compile"
    with Cluster(tmp_path, [1], mounts=False) as cluster:
        cluster.run(*command).succeeded()
        unbroken = (cluster.disk() / "run").rename(tmp_path / "unbroken")
        assert cluster.run(*command, "--max_minutes", 0).codes == [75]
        assert "Resuming from" in cluster.run(*command).succeeded().output
    resumed = cluster.disk() / "run"
    for file in "metrics.jsonl", "model/model.safetensors":
        assert (resumed / file).read_bytes() == (unbroken / file).read_bytes(), file
    check_run(name, resumed, tmp_path, capsys)
