"""Exports in the real sherpa-onnx. Each has passed its own check there before it runs in here."""

import json
import runpy

import numpy as np
import pytest
import sherpa_onnx
import torch

from motet.core import load_model
from motet.core.pretrained import Alphabet
from tests.core.shipping.exports import (
    CONFORMER,
    CONVOLUTIONS,
    FBANK,
    KALDI,
    OUTPUT,
    SIZE,
    STREAMING,
    assert_same_text,
    export,
    exported,
    make_model,
    speech,
)

TRANSDUCER = f"""
predictor: !new:motet.core.nn.StatelessPredictor {{d_model: 8, size: {SIZE}}}
joiner: !new:motet.core.nn.Joiner {{input_size: 8, d_model: 8, size: {SIZE}}}
"""


def test_ctc_keeps_the_tokens_that_sherpa_onnx_would_drop_or_misread(tmp_path):
    alphabet = {"pieces": ["ƙ", "SIL", "</s>", "<pad>", "?", "▁a"], "blank_id": 3, "unk_id": 4}
    (tmp_path / "alphabet.json").write_text(json.dumps(alphabet))
    modules = KALDI + "output: !new:motet.core.nn.Output [20, 7]"
    source = make_model(tmp_path, "ctc", modules, Alphabet.load(tmp_path))
    model, run = exported(source, tmp_path / "onnx")
    names = ["README.md", "export.json", "model.onnx", "run.py", "tokens.txt"]
    assert sorted(file.name for file in (tmp_path / "onnx").iterdir()) == names
    assert "from_zipformer_ctc" in (tmp_path / "onnx/README.md").read_text()
    signal = torch.cat(speech())
    text = run(signal.numpy())
    assert all(token in text for token in ("ƙ", "SIL", "</s>", " a", "⁇"))
    assert text.replace(" ", "") == model.transcribe(signal).replace(" ", "")


@pytest.mark.long
def test_a_transducer_decodes_a_batch(tmp_path):
    source = make_model(tmp_path, "transducer", KALDI + CONFORMER + TRANSDUCER)
    model, run = exported(source, tmp_path / "onnx")
    assert_same_text(model, run)
    files = (f"{tmp_path}/onnx/{name}.onnx" for name in ("encoder", "decoder", "joiner"))
    recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(
        *files, f"{tmp_path}/onnx/tokens.txt", feature_dim=20
    )
    streams = [recognizer.create_stream() for _ in speech()]
    for stream, signal in zip(streams, speech(), strict=True):
        stream.accept_waveform(16000, signal.numpy())
    recognizer.decode_streams(streams)
    assert [stream.result.text.strip() for stream in streams] == model.transcribe(speech())


@pytest.mark.long
@pytest.mark.parametrize("task", ["ctc", "transducer"])
def test_streams_at_different_places_are_decoded_together(tmp_path, task):
    source = make_model(
        tmp_path, task, KALDI + STREAMING + (OUTPUT if task == "ctc" else TRANSDUCER)
    )
    assert export(source, tmp_path / "onnx", "onnx", "--chunk_ms", "160") == 0
    program = runpy.run_path(str(tmp_path / "onnx/run.py"))
    files = {role: f"{tmp_path}/onnx/{name}" for role, name in program["FILES"].items()}
    recognizer = program["CREATE"](**files, **program["OPTIONS"])
    streams = [recognizer.create_stream() for _ in speech()]
    for stream, signal in zip(streams, speech(), strict=True):
        stream.accept_waveform(16000, np.pad(signal.numpy(), (0, program["SILENCE"])))
    for _ in range(3):
        recognizer.decode_stream(streams[0])
    while ready := list(filter(recognizer.is_ready, streams)):
        recognizer.decode_streams(ready)

    model = load_model(source, device="cpu")
    model.modules["encoder"].chunk_ms = 160
    for stream, signal in zip(streams, speech(), strict=True):
        found = recognizer.get_result(stream).split()
        expected = model.transcribe(np.pad(signal.numpy(), (0, 16000))).split()
        # The streams end sooner than this silence does.
        assert found == expected[: len(found)]
        assert len(found) >= len(model.transcribe(signal).split()) - 1 > 5


@pytest.mark.long
def test_ctc_with_other_features_goes_in_as_a_waveform(tmp_path):
    source = make_model(tmp_path, "ctc", FBANK + CONVOLUTIONS + OUTPUT)
    model, run = exported(source, tmp_path / "onnx", "sherpa-onnx")
    # sherpa-onnx standardizes a waveform, and Fbank's floor makes the level count a little.
    expected = model.transcribe([(signal - signal.mean()) / signal.std() for signal in speech()])
    assert all(expected) and expected[0] != expected[1]
    assert [run(signal.numpy()) for signal in speech()] == expected
