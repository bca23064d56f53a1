"""Exports from the waveform, in the real onnxruntime, and exports that must fail."""

import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch

from motet.core.checkpoint.contents import Contents, InSource
from motet.core.cli import main
from motet.core.inference import Graph
from motet.core.pretrained.sources import lasting_name
from motet.core.shipping import check
from motet.core.text import CategoricalEncoder
from motet.utils.errors import MotetError
from tests.core.inference.tones import say
from tests.core.shipping.exports import (
    CONVOLUTIONS,
    FBANK,
    KALDI,
    OUTPUT,
    SIZE,
    assert_same_text,
    export,
    exported,
    make_model,
    speech,
)
from tests.recipes import tiny
from tests.sources import ROOT

RELEASED = ROOT / "tests/core/inference/format_1"
OWN_TASK = """
import torch
from motet.core.inference import Graph, Model

class Halving(Model):
    roles = ("head",)

    def graphs(self, wavs, lengths):
        x = self.encode(wavs, lengths)[0].mean(1)
        head = Graph(self.modules["head"], {"x": x}, ["y"])
        return super().graphs(wavs, lengths) | {"head": head}

class Pairs(torch.nn.Module):
    def forward(self, x, lengths):
        if x.shape[1] < LIMIT:
            x = -x
        return x.unfold(1, 2, 2), lengths // 2
"""


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.long
def test_a_released_model_runs_as_its_readme_says_without_motet_or_torch(tmp_path):
    assert export(RELEASED, tmp_path / "onnx", "onnx", "--quantize", "int8") == 0
    soundfile.write(tmp_path / "onnx/recording.wav", say("do mi fa re", 22050)[0], 22050)
    for name in ("motet", "torch"):
        (tmp_path / f"onnx/{name}.py").write_text("raise ImportError")
    command = re.search("^python (.*)", (tmp_path / "onnx/README.md").read_text(), re.MULTILINE)
    heard = subprocess.check_output([sys.executable, *command[1].split()], cwd=tmp_path / "onnx")
    assert heard.split() == b"do mi fa re".split()
    assert b"MatMulInteger" in (graph := (tmp_path / "onnx/model.onnx").read_bytes())
    assert str(ROOT).encode() not in graph

    before = snapshot(tmp_path)
    assert export(RELEASED, tmp_path / "onnx", "transformers") == 2
    assert snapshot(tmp_path) == before
    assert export(RELEASED, tmp_path / "onnx") == 0
    changed = {path.name for path, data in snapshot(tmp_path).items() if data != before[path]}
    assert changed == {"model.onnx", "export.json"}
    assert snapshot(tmp_path).keys() == before.keys()


@pytest.mark.long
def test_a_tdt_with_kaldis_features_starts_from_the_waveform(tmp_path):
    modules = f"""
predictor: !new:motet.core.nn.StatelessPredictor {{d_model: 8, size: {SIZE}}}
joiner: !new:motet.core.nn.Joiner {{input_size: 8, d_model: 8, size: {SIZE}, durations: [0, 1, 3]}}
"""
    source = make_model(tmp_path, "transducer", KALDI + CONVOLUTIONS + modules)
    assert export(source, tmp_path / "onnx", "sherpa-onnx") == 2
    assert_same_text(*exported(source, tmp_path / "onnx"))


@pytest.mark.long
def test_an_attention_model_is_searched_with_ctc(tmp_path):
    decoder = f"{{input_size: 8, num_layers: 2, num_heads: 2, size: {SIZE}}}"
    modules = OUTPUT.replace("output", "ctc") + "decoder: !new:motet.core.nn.TransformerDecoder "
    source = make_model(
        tmp_path, "attention", FBANK + CONVOLUTIONS + modules + decoder, settings={"beam_size": 1}
    )
    assert_same_text(*exported(source, tmp_path / "onnx"))


@pytest.mark.long
@pytest.mark.parametrize(
    "make",
    [
        lambda folder: tiny.make_wav2vec2(folder, num_hidden_layers=1, initializer_range=0.5),
        lambda folder: tiny.make_whisper(folder, init_std=0.5),
        lambda folder: tiny.make_parakeet(folder, "tdt"),
    ],
    ids=["wav2vec2", "whisper", "parakeet"],
)
def test_a_hub_model_gives_its_own_text(tmp_path, make):
    (tmp_path / "source").mkdir()
    model, run = exported(make(tmp_path / "source"), tmp_path / "onnx")
    model.modules[model.chain[-1]].beam_size = 1
    for signal in speech():
        [text] = model.decode(*model.encode(signal[None], torch.tensor([len(signal)])), greedy=True)
        assert run(signal.numpy()).replace(" ", "") == text.replace(" ", "") != ""


@pytest.mark.long
def test_a_verifier_gives_labels_and_embeddings(tmp_path):
    labels = CategoricalEncoder(["Ama", "Jean Luc", "Zoë"])
    modules = """
encoder: !new:motet.core.nn.EcapaTdnn {input_size: 20, channels: 8, embedding_size: 6, scale: 2,
    dilations: [2], subsampling: 2}
output: !new:motet.core.nn.AngularMargin [6, 3]
"""
    source = make_model(tmp_path, "verification", FBANK + modules, assets={"labels": labels})
    model, run = exported(source, tmp_path / "onnx")
    assert [run(signal.numpy()) for signal in speech()] == model.classify(speech())
    wavs = torch.nn.utils.rnn.pad_sequence(speech(), True).numpy()
    inputs = {"wavs": wavs, "lengths": [len(signal) for signal in speech()]}
    [found] = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(["embeddings"], inputs)
    np.testing.assert_allclose(found, model.embed(speech()), atol=1e-4)


@pytest.mark.long
def test_an_enhancer_keeps_every_length(tmp_path):
    modules = "net: !new:motet.core.nn.MaskEnhancer [16000, 8, 1]"
    source = make_model(tmp_path, "enhancement", modules, assets={})
    model, run = exported(source, tmp_path / "onnx")
    for length in (1, 255, 256, 257, 16001):
        signal = speech()[0][4000:][:length]
        np.testing.assert_allclose(run(signal.numpy()), model.enhance(signal), atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    ("limit", "fault"),
    [("0", ""), ("8000", "differs from Motet's by 200.0%"), ("lengths.max()", "halving_2.py:15")],
)
def test_a_users_task_names_its_graphs_and_fails_if_it_branches(
    tmp_path, monkeypatch, capsys, limit, fault
):
    name = f"halving_{['0', '8000', 'lengths.max()'].index(limit)}"
    (tmp_path / f"{name}.py").write_text(OWN_TASK.replace("LIMIT", limit))
    monkeypatch.syspath_prepend(tmp_path)
    modules = f"pairs: !new:{name}.Pairs\nhead: !new:torch.nn.Linear [2, 3]"
    source = make_model(tmp_path, f"{name}:Halving", modules, assets={})
    assert export(source, tmp_path / "onnx") == 2
    assert export(source, tmp_path / "onnx", "onnx", "--trust_code") == bool(fault)
    assert fault in capsys.readouterr().err
    names = {path.name for path in tmp_path.glob("onnx/*")}
    assert names == (set() if fault else {"README.md", "export.json", "head.onnx", "model.onnx"})


@pytest.mark.long
def test_weights_that_one_file_could_not_hold_lie_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 0)
    source = make_model(tmp_path, "ctc", FBANK + "output: !new:motet.core.nn.Output [20, 900]")
    assert export(source, tmp_path / "first", "onnx", "--quantize", "int8") == 0
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert sorted(path.name for path in moved.glob("*onnx*")) == ["model.onnx", "model.onnx.data"]
    assert (moved / "model.onnx.data").stat().st_size < 20 * 900 * 4 + 514 * 20 * 4
    assert len(check.run_program(moved / "run.py", speech(), 16000)) == 2


def test_the_check_notices_a_crash_and_other_text(tmp_path):
    (tmp_path / "run.py").write_text("import os; os.write(2, b'no vocab_size'); os._exit(255)")
    with pytest.raises(MotetError, match="status 255: no vocab_size"):
        check.run_program(tmp_path / "run.py", [], 16000)
    with pytest.raises(MotetError, match="sherpa-onnx wrote"):
        check.check_texts(["", "one"], ["two", "one"], "sherpa-onnx")
    (tmp_path / "model.onnx").write_text("not a graph")
    with pytest.raises(MotetError, match=r"can't run model.onnx on x \[2\]"):
        check.check_graph(tmp_path / "model.onnx", [Graph(abs, {"x": torch.ones(2)}, ["y"])], 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format onnx", "needs --output"),
        ("--quantize int8 -o new", "--quantize needs --format onnx"),
        ("--format transformers --chunk_ms 0 -o new", "--chunk_ms needs --format onnx"),
        ("--format onnx --chunk_ms 320 -o new", "has no StreamingConformer"),
        ("--format onnx -o model", "is the model to export"),
        ("--format onnx -o other", "is not an earlier export"),
        ("--format onnx -o mine", "is not an earlier export"),
        ("--format onnx -o mine/model.onnx", "is not an earlier export"),
    ],
)
def test_a_bad_command_changes_nothing(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "other"):
        shutil.copytree(RELEASED, name)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/model.onnx").write_text("mine")
    (tmp_path / "mine/export.json").write_text("{}")
    before = snapshot(tmp_path)
    assert main(["export", "model", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert snapshot(tmp_path) == before


def test_an_export_never_replaces_the_source_of_a_lora_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (source := tmp_path / "tünéd").mkdir()
    (checkpoint := tmp_path / "run/checkpoints/ckpt-0001-000001").mkdir(parents=True)
    weight = InSource(lasting_name(source.name, source), "digest")
    Contents({"weight": weight}).write(checkpoint)
    assert export("run", source.name, "transformers") == 2
    assert "holds the frozen weights" in capsys.readouterr().err
