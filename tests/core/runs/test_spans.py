"""A run begun before annotations were read goes on with its folder's whole recordings."""

import json

import pytest

from tests.core.data.corpus import record
from tests.core.data.manifests.annotated import AUDACITY
from tests.harness import Cluster

SCRIPT = """
from motet.core import start_experiment
from motet.core.data import read_manifest
from tests.core.checkpoint.small import Small, fit, layers

hparams, options = start_experiment()
print("durations", read_manifest(hparams["talks"])["duration"].to_pylist())
brain = Small(layers(3), hparams["opt_class"], hparams, options, hparams["checkpointer"])
fit(brain, hparams["epochs"])
"""
RECIPE = """
output_folder: run
talks: {talks}
epochs: 1
opt_class: !name:torch.optim.SGD {{lr: 0.1}}
checkpointer: !new:motet.core.Checkpointer [!ref <output_folder>/checkpoints]
"""


@pytest.mark.long
def test_an_older_run_keeps_whole_recordings_until_it_restarts(tmp_path):
    record(tmp_path / "talks/talk.wav", 4)
    (tmp_path / "talks/talk.labels.txt").write_text(AUDACITY, encoding="utf-8")
    (script := tmp_path / "train.py").write_text(SCRIPT)
    (recipe := tmp_path / "train.yaml").write_text(RECIPE.format(talks=tmp_path / "talks"))
    with Cluster(tmp_path / "job", (1,), mounts=False) as cluster:

        def start(*flags):
            (job := cluster.run(script, recipe, *flags)).succeeded()
            return job.output

        assert "durations [1.25, 1.5]" in start()
        assert "durations [1.25, 1.5]" in start("--epochs", 2)
        environment = json.loads((file := cluster.disk() / "run/env.json").read_text())
        del environment["reads_spans"]
        file.write_text(json.dumps(environment))
        for epochs in 3, 4:
            assert "durations [4.0]" in start("--epochs", epochs)
        assert "durations [3.0]" in start("--restart", "--join_seconds", 5)
