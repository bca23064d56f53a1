"""The settings that the LibriSpeech README offers, all at once."""

import pytest

from tests.harness import Cluster
from tests.recipes.smoke import command_for

FLAGS = (
    *("--num_layers", 2, "--consistency_ctc", 0.2, "--intermediate_ctc", "{1: 0.3}"),
    *("--encoder.subsampling", 8, "--ema_decay", 0.9),
    *("--opt_class", "!name:motet.core.Muon {lr: !ref <lr>}"),
)


@pytest.mark.long
def test_they_resume_to_the_bit_on_two_ranks(inputs, tmp_path):
    *command, _ = command_for("librispeech/conformer_small", inputs)
    with Cluster(tmp_path, [2], mounts=False) as cluster:
        cluster.run(*command, "whole", *FLAGS).succeeded()
        assert cluster.run(*command, "cut", *FLAGS, "--max_minutes", 0).codes == [75, 75]
        cluster.run(*command, "cut", *FLAGS).succeeded()
    whole, cut = (cluster.disk() / run / "model" for run in ("whole", "cut"))
    assert "subsampling: 8" in (whole / "model.yaml").read_text()
    assert (whole / "model.safetensors").read_bytes() == (cut / "model.safetensors").read_bytes()
