"""With `--run_ahead`, a step reads no value that a GPU would have yet to compute."""

from importlib.util import find_spec

import pytest

from tests.harness import Cluster, pretend_gpu
from tests.recipes.smoke import command_for

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
ADAM = ("--opt_class", "!name:torch.optim.AdamW")
OTHERS = ("an4/attention", "an4/speaker", "an4/transducer", "classification", "enhancement/mask")
OTHERS += ("librispeech/streaming", "librispeech/transducer_full")


def waits_in(folder, name, inputs, ranks, *flags):
    """For each step after the second, which still asks whether the first made an update."""
    command = *command_for(name, inputs), *ADAM, "--loader.batch_seconds", 4, *flags
    with Cluster(folder, [ranks], mounts=False) as cluster:
        job = cluster.run(pretend_gpu.note_waits, *command, env={"TRITON_INTERPRET": "1"})
        waits = job.succeeded().notes("waits")[0]
    assert len(waits) > 3
    return waits[2:]


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("librispeech/conformer_small", 1),
        pytest.param("librispeech/conformer_full", 2, marks=pytest.mark.long),
        *(pytest.param(name, 1, marks=pytest.mark.long) for name in OTHERS),
    ],
)
def test_a_step_never_waits(name, ranks, inputs, tmp_path):
    waits = waits_in(tmp_path, name, inputs, ranks, "--run_ahead")
    assert not any(waits), "\n".join(max(waits, key=len))


@pytest.mark.long
def test_without_the_flag_every_step_waits(inputs, tmp_path):
    assert all(waits_in(tmp_path, "librispeech/conformer_small", inputs, 1))
