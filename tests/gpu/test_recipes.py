"""Every recipe and template on a GPU."""

import runpy
import sys
import traceback
import warnings

import pytest
import torch

from motet.core import Brain, nn
from motet.core.training.loop.steps import Steps
from tests.harness import note
from tests.recipes.smoke import OWN_MODELS, TABLE, check_run, command_for


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *((name, ()) for name in TABLE),
        ("librispeech/conformer_small", ("--compile", "--run_ahead")),
    ],
    ids=str,
)
def test_it_resumes_to_the_bit_in_bf16(name, flags, gpus_of, inputs, tmp_path, capsys):
    command = *command_for(name, inputs), "--deterministic", "--precision", "bf16", *flags
    unbroken, broken = gpus_of([1]), gpus_of([1])
    expected = unbroken.start(*command)
    first = broken.run(*command, "--max_minutes", 0)
    assert first.codes == [75], first.output
    assert "Resuming from" in broken.run(*command).succeeded().output
    assert "cuda:0" in expected.succeeded().output
    for file in "metrics.jsonl", "model/model.safetensors":
        one, other = ((each.disk() / "run" / file).read_bytes() for each in (unbroken, broken))
        assert one == other, file
    check_run(name, broken.disk() / "run", tmp_path, capsys)


def note_waits(script, *arguments):
    take = Steps._train_on

    def watched(*args):
        waits = []

        def hear(message, *_):
            if "called a synchronizing" in str(message):
                waits.append("".join(traceback.format_stack(limit=4)[:-1]))

        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = hear
            torch.cuda.set_sync_debug_mode("warn")
            step = take(*args)
            torch.cuda.set_sync_debug_mode("default")
        note("waits", waits)
        return step

    Steps._train_on, sys.argv = watched, [str(word) for word in (script, *arguments)]
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "ranks"), [*((name, 1) for name in OWN_MODELS), ("librispeech/conformer_small", 2)]
)
def test_an_update_waits_for_the_gpu_once(name, ranks, gpus_of, inputs):
    job = gpus_of([ranks]).run(note_waits, *command_for(name, inputs)).succeeded()
    _, *steps = job.notes("waits")[0]
    assert steps
    for waits in steps:
        assert len(waits) == (2 if name.endswith("gan") else 1), "\n".join(waits)


@pytest.mark.parametrize("ranks", [1, 2])
def test_running_ahead_it_never_waits(ranks, gpus_of, inputs):
    command = *command_for("librispeech/conformer_small", inputs), "--run_ahead"
    job = gpus_of([ranks]).run(note_waits, *command).succeeded()
    _, *steps = job.notes("waits")[0]
    assert steps and not any(steps), "\n".join(max(steps, key=len))
    assert " | GPU " in job.output


@pytest.mark.parametrize("name", TABLE)
def test_it_trains_and_scores_in_fp16(name, gpus_of, inputs, tmp_path, capsys):
    cluster, precision = gpus_of([1]), ("--precision", "fp16", "--eval_precision", "fp16")
    # The first steps go to finding the loss scale.
    cluster.run(*command_for(name, inputs, epochs=6), *precision).succeeded()
    check_run(name, cluster.disk() / "run", tmp_path, capsys)


def note_kernels():
    class Recognizer(Brain):
        def fit_batch(self, batch):
            with torch.profiler.profile(record_shapes=True) as profile:
                self.update(self.modules.encoder(*batch.x)[0].square().mean())
            events = [event for event in profile.events() if event.name.startswith("aten::")]
            note("cudnn", [(e.name, str(e.input_shapes)) for e in events if "cudnn" in e.name])

    rows = [{"x": torch.randn(frames, 40)} for frames in range(2000, 2004)]
    modules = {"encoder": nn.Conformer(40, 64, 1)}
    Recognizer(modules, torch.optim.SGD, run_opts={"precision": "bf16"}).fit(1, rows)


def test_batches_of_nearly_one_size_give_cudnn_nothing_new_to_compile(gpus_of):
    first, *others = gpus_of([1]).run(note_kernels).succeeded().notes("cudnn")[0]
    assert first and others == [first] * 3
