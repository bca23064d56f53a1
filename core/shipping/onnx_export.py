"""Writes a model as ONNX files, and checks them in the runtime that they are for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from motet.core.inference.graph import Graph
from motet.core.inference.model import Model
from motet.core.inference.recognizer import Recognizer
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
        if not isinstance(model, Recognizer):
            raise InputError("--chunk_ms is for a streaming recognizer, and this is not one.")
        model.chunk_ms = chunk_ms
    if _searches_beams(model):
        report("The export decodes greedily, while Motet and its scores use a beam search.")
    for module in list(model.modules.modules()):
        if isinstance(module, Pretrained):
            module._merge_lora()
        if isinstance(module, Whisper):
            module.beam_size = 1  # As in the exported program, whose text is compared.
    if type(model).graphs is Model.graphs and (unused := model.modules.keys() - set(model.chain)):
        report(
            f"The export leaves out {', '.join(sorted(unused))}. Add them in the task's `graphs`."
        )
    batches, signals = sample_batches(model.sample_rate), sample_recordings(model.sample_rate)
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
        found = check.run_program(folder / PROGRAM, signals, model.sample_rate)
        writes_text = isinstance(model, Recognizer) and layout.program != "model"
        if writes_text and not _check_text(model, layout, signals, found):
            report("The model hears no words in the check's speech, so no text was compared.")
    if quantize:
        for name, path in files.items():
            convert.quantize(path, unquantized[name])
        difference = _check_graphs(files, examples, check.INT8_TOLERANCE)
        if layout.program:
            check.run_program(folder / PROGRAM, signals, model.sample_rate)
    write_readme(folder, model, layout, files)
    report(f"It runs in {layout.runtime}. Its outputs differ from Motet's by {difference:.3%}.")
    if quantize:
        report(f"For int8, up to {check.INT8_TOLERANCE:.0%} passes. Score it on your own data.")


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


def _check_text(model: Any, layout: Layout, signals: list[Tensor], found: list[str]) -> bool:
    """Returns whether there was any text to compare."""
    expected = []
    for signal, text in zip(signals, found, strict=True):
        padded = F.pad(signal, (0, layout.silence))
        encoded, frames = model.encode(padded[None], torch.tensor([len(padded)]))
        # A stream's last whole chunk ends somewhere in the silence.
        cuts = range(int(frames) * layout.silence // len(padded) + 1)
        texts = [model.decode(encoded, frames - cut, greedy=True)[0] for cut in cuts]
        expected.append(min(texts, key=partial(Levenshtein.distance, text)))
    check.check_texts(found, expected, layout.runtime)
    return any(expected)


def _searches_beams(model: Model) -> bool:
    sizes = [getattr(module, "beam_size", None) for module in model.modules.values()]
    sizes.append(model.settings.get("beam_size"))
    return "decoder" in model.assets or any(size and size > 1 for size in sizes)
