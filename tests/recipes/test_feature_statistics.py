"""KaldiFbank's normalization, in the `streaming` template."""

import pytest
import torch
from safetensors.torch import load_file

from motet.core.data import read_audio, read_manifest
from motet.core.nn import KaldiFbank, run_on_utterance
from tests.harness import Cluster
from tests.recipes.smoke import command_for


@pytest.mark.long
def test_the_statistics_are_the_training_sets_on_any_number_of_ranks(inputs, tmp_path):
    command, means = (*command_for("streaming", inputs), "--valid_data", inputs["sheet"]), []
    for ranks in 1, 3:
        with Cluster(tmp_path / str(ranks), [ranks], mounts=False) as cluster:
            cluster.run(*command).succeeded()
        means.append(
            load_file(cluster.disk() / "run/model/model.safetensors")["features.norm.mean"]
        )
    assert torch.equal(*means)
    fbank, paths = KaldiFbank(n_mels=40, normalize=False), read_manifest(inputs["sheet"])["wav"]
    frames = [run_on_utterance(fbank, read_audio(path, 16000)) for path in paths.to_pylist()]
    torch.testing.assert_close(means[0], torch.cat(frames).mean(0), atol=1e-4, rtol=0)
