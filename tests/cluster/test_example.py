"""A user's own recipe on real speech, from the folder `example` beside the real corpora."""

import json

import pytest

pytestmark = pytest.mark.long


@pytest.fixture
def command(real_data):
    folder = real_data.parent / "example"
    if not (folder / "train.py").exists():
        pytest.skip(f"needs {folder}")
    places = "--data_folder", real_data / "an4", "--output_folder", "run"
    return folder / "train.py", folder / "train.yaml", *places


@pytest.mark.parametrize(
    ("nodes", "disks", "preparations"),
    [([2, 2], "separate", 2), ([1, 1], "shared", 1), ([1, 1, 1], [0, 0, 1], 2)],
)
def test_it_is_prepared_once_for_each_disk(cluster_of, command, nodes, disks, preparations):
    job = cluster_of(nodes, disks).run(*command, "--debug").succeeded()
    assert job.output.count("Running prepare on") == preparations
    assert job.output.count("Running fit_tokenizer on") == preparations
    assert "Test: loss" in job.outputs[0]


def test_its_validation_loss_is_the_same_on_any_number_of_ranks(cluster_of, command):
    losses = []
    for ranks in 1, 2, 3:
        cluster = cluster_of([ranks])
        cluster.run(*command, "--epochs", 1, "--encoder.dropout", 0).succeeded()
        records = map(json.loads, (cluster.disk() / "run/metrics.jsonl").read_text().splitlines())
        losses += [record["loss"] for record in records if record["stage"] == "valid"]
    print("Validation losses on 1, 2 and 3 ranks:", losses)
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-3)
