"""One start lists all that a program from SpeechBrain must change."""

import re
import runpy
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from motet.utils.errors import InputError

pytest.importorskip("speechbrain")

HEADER = "import speechbrain as sb\nfrom motet.core import *\nfrom motet.core import Brain\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs a script, whose own lines begin at 5, as the main module."""

    def run(script, yaml="output_folder: run", *flags, header=HEADER):
        Path("train.py").write_text(header + dedent(script))
        Path("train.yaml").write_text(dedent(yaml))
        monkeypatch.setattr(sys, "argv", ["train.py", "train.yaml", *flags])
        runpy.run_path("train.py", run_name="__main__")

    monkeypatch.chdir(tmp_path)
    return run


def edits(text):
    return dict(re.findall(r"^ +\d+\. (.*)\n +(.*)", str(text), re.MULTILINE))


def test_script_yaml_and_flags_are_listed_together(start):
    script = """
        class Mine(Brain):
            def fit_batch(self, batch):
                self.scaler.scale(self.compute_forward(batch)).backward()
                return self.grad_accumulation_factor
            def on_stage_end(self, stage, loss, epoch):
                if sb.utils.distributed.if_main_process():
                    self.checkpointer.save_and_keep_only(meta={}, keep_recent=False)
            def zero_grad(self): ...
        """
    yaml = """
        counter: !new:speechbrain.utils.epoch_loop.EpochCounterWithStopper [9, 2, 0, min]
        sampler: !name:speechbrain.dataio.sampler.DynamicBatchSampler
        features: !new:speechbrain.lobes.features.Fbank
        auto_mix_prec: true
        """
    with pytest.raises(InputError, match="needs these 10 edits") as raised:
        start(script, yaml, "--jit")
    expected = {
        "train.py:5": "PortedBrain",
        "train.py:7": "self.update(loss)",
        "train.py:8": "self.run_opts",
        "train.py:10": "if_main_process",
        "train.py:11": "Delete keep_recent",
        "train.py:12": "zero_grad, which Motet never calls",
        "train.yaml:2": "early_stopping_patience",
        "train.yaml:3": "batch_seconds",
        "train.yaml:5": "--precision fp16",
        "the command line": "--compile",
    }
    listed = edits(raised.value)
    assert listed.keys() == expected.keys()
    assert [place for place in expected if expected[place] not in listed[place]] == []


def test_objects_that_were_built_in_python_are_listed(start):
    script = """
        import speechbrain.nnet.linear, speechbrain.utils.checkpoints as theirs
        layers = {name: sb.nnet.linear.Linear(2, input_size=2) for name in "ab"}
        counter = getattr(sb.utils.epoch_loop, "EpochCounter")(2)
        Brain(layers, hparams={"epochs": counter}, checkpointer=theirs.Checkpointer("save"))
        """
    with pytest.raises(InputError, match="The same goes for b") as raised:
        start(script)
    assert edits(raised.value).keys() == {"train.py:8", "the Brain", "epochs"}


def test_a_stage_compared_by_identity_stops_the_start(start):
    script = """
        class Mine(Brain):
            def compute_forward(self, batch, stage):
                return stage is not sb.Stage.TRAIN
        Mine()
        """
    with pytest.raises(InputError, match=r"train\.py:7\n +Compare stages with =="):
        start(script)


def test_what_may_be_harmless_is_a_warning(start, caplog):
    script = """
        class Mine(Brain):
            def compute_forward(self, batch, stage):
                wavs, wav_lens = batch.sig
                return wavs.size(1) * wav_lens
        sb.utils.distributed.run_on_main(print)
        Mine()
        """
    start(script)
    assert edits(caplog.text).keys() == {"train.py:8", "train.py:9"}


def test_a_script_saved_on_windows_has_the_same_lines(start):
    script = (
        "\r\n# Zo\u00eb's\r\nclass Mine(Brain):\r\n  def zero_grad(self): sb.parse_arguments()\r\n"
    )
    with pytest.raises(InputError, match=r"train\.py:7\n +Replace parse_arguments"):
        start(script, header="\ufeff" + HEADER)


def test_other_programs_hear_nothing_of_it(start, caplog):
    header = "from motet.core import Brain\n"
    start("class Mine(Brain):\n  def step(self, loss): loss.backward()\nMine()", header=header)
    assert "SpeechBrain" not in caplog.text
    with pytest.raises(InputError, match=r"^Mine defines zero_grad[^\n]*$"):
        start("class Mine(Brain):\n  def zero_grad(self): ...", header=header)
