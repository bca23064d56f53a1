"""Every recipe and template: prepare, train on two ranks, resume, evaluate, export, infer."""

import pytest

from motet.core.cli import catalog
from tests.harness import Cluster
from tests.recipes.smoke import TABLE, check_run, command_for

# Each shares its Brain and its kind of model with a recipe that `make test` does train.
VARIANTS = {
    "an4/streaming",
    "an4/wav2vec2",
    "enhancement/mask",
    "librispeech/conformer_5h",
    "librispeech/conformer_full",
    "librispeech/transducer_full",
}


def test_the_table_has_every_recipe_and_template():
    assert sorted(TABLE) == sorted(entry.name for entry in catalog.recipes() + catalog.templates())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name in VARIANTS)) for name in TABLE]
)
def test_from_preparation_to_inference(name, inputs, tmp_path, capsys):
    command = command_for(name, inputs)
    with Cluster(tmp_path, [2], mounts=False) as cluster:
        first = cluster.run(*command, "--max_minutes", 0)
        assert first.codes == [75, 75], first.output
        second = cluster.run(*command)
        second.succeeded()
    assert "Resuming from" in second.output
    check_run(name, cluster.disk() / "run", tmp_path, capsys)
