"""Every recipe and template: prepare, train on two ranks, resume, evaluate, export, infer."""

import pytest

from motet.core.cli import catalog
from tests.harness import Cluster
from tests.recipes.smoke import TABLE, check_run, command_for


def test_the_table_has_every_recipe_and_template():
    assert sorted(TABLE) == sorted(entry.name for entry in catalog.recipes() + catalog.templates())


@pytest.mark.parametrize("name", TABLE)
def test_from_preparation_to_inference(name, inputs, tmp_path, capsys):
    command = command_for(name, inputs)
    with Cluster(tmp_path, [2], mounts=False) as cluster:
        first = cluster.run(*command, "--max_minutes", 0)
        assert first.codes == [75, 75], first.output
        second = cluster.run(*command)
        second.succeeded()
    assert "Resuming from" in second.output
    check_run(name, cluster.disk() / "run", tmp_path, capsys)
