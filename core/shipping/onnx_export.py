"""Writes a model as ONNX files, and checks them in the runtime that they are for."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.inference.graph import Graph
from motet.core.inference.model import Model
from motet.core.pretrained import Whisper
from motet.core.pretrained.base import Pretrained
from motet.core.shipping import check, convert, sherpa
from motet.core.shipping.layout import Layout, waveform_layout
from motet.core.shipping.readme import PROGRAM, write_program, write_readme
from motet.core.shipping.samples import sample_batches, sample_recordings
from motet.core.shipping.tokens import write_vocabulary
from motet.utils.errors import InputError


@torch.no_grad()
def export_onnx(
    model: Model,
    folder: Path,
    *,
    quantize: bool = False,
    for_sherpa: bool = False,
    chunk_ms: int | None = None,
    report: Callable[[str], None] = print,
) -> None:
    """Fill an empty folder from a model on the CPU. The model is changed on the way."""
    if chunk_ms is not None:
        _set_chunk(model, chunk_ms)
    for module in list(model.modules.modules()):
        if isinstance(module, Pretrained):
            module._merge_lora()
        if isinstance(module, Whisper):
            module.beam_size = 1  # As in the exported program, whose text is compared.
    if type(model).graphs is Model.graphs and (unused := model.modules.keys() - set(model.chain)):
        report(
            f"The export leaves out {', '.join(sorted(unused))}. Add them in the task's `graphs`."
        )
    batches = sample_batches(model.sample_rate)
    graphs = model.graphs(*batches[0])
    layout = _choose_layout(model, graphs, for_sherpa)
    examples = [layout.graphs(*batch) for batch in batches]
    files = {name: folder / f"{name}.onnx" for name in graphs}
    size = graphs["model"].run()[0].shape[-1] if "model" in graphs else 0
    write_vocabulary(folder, model, size, layout.program == "sherpa" and "model" in graphs)

    unquantized = {}
    for name, path in files.items():
        report(f"Converting {path.name}.")
        traced, other, *_ = (example[name] for example in examples)
        unquantized[name] = convert.convert(traced, other, model.modules, path)
    difference = _check_graphs(files, examples, check.FLOAT_TOLERANCE)
    if layout.program:
        write_program(folder, model, layout)
        _check_program(folder, model, layout, compare=hasattr(model, "transcribe"))
    if quantize:
        for name, path in files.items():
            convert.quantize(path, unquantized[name])
        difference = _check_graphs(files, examples, check.INT8_TOLERANCE)
        if layout.program:
            _check_program(folder, model, layout, compare=False)
    write_readme(folder, model, layout, files)
    report(f"It runs in {layout.runtime}. Its outputs differ from Motet's by {difference:.3%}.")


def _set_chunk(model: Model, chunk_ms: int) -> None:
    if not (encoder := sherpa.streaming_encoder(model)):
        raise InputError("--chunk_ms is for a streaming model, and this is not one.")
    encoder.frames_in(chunk_ms, "--chunk_ms")
    encoder.chunk_ms = chunk_ms


def _choose_layout(model: Model, graphs: Mapping[str, Graph], for_sherpa: bool) -> Layout:
    plain = waveform_layout(model, graphs)
    if kaldi := sherpa.kaldi_layout(model, plain, graphs):
        return kaldi
    if not for_sherpa:
        return plain
    if plain.program != "ctc":
        raise InputError(
            "sherpa-onnx runs CTC models, and transducers with KaldiFbank, a stateless predictor, "
            "no durations and one token a frame. This model runs in onnxruntime: use --format onnx."
        )
    return sherpa.ctc_waveform_layout(model, graphs)


def _check_graphs(
    files: Mapping[str, Path], examples: Sequence[Mapping[str, Graph]], tolerance: float
) -> float:
    """The first example was traced, so it would prove little."""
    return max(
        check.check_graph(path, [example[name] for example in examples[1:]], tolerance)
        for name, path in files.items()
    )


def _check_program(folder: Path, model: Model, layout: Layout, compare: bool) -> None:
    signals = sample_recordings(model.sample_rate)
    found = check.run_program(folder / PROGRAM, signals, model.sample_rate)
    if compare:
        expected = [_greedy_text(model, F.pad(each, (0, layout.silence))) for each in signals]
        check.check_texts(found, expected, layout.runtime)


def _greedy_text(model: Any, signal: Tensor) -> str:
    return model.decode(*model.encode(signal[None], torch.tensor([len(signal)])), greedy=True)[0]
