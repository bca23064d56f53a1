"""Converts a `Graph` to an ONNX file, and quantizes such a file."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from motet.core.inference.graph import Graph
from motet.utils.errors import MotetError

OPSET = 20
BATCH = "batch"


class _GraphModule(nn.Module):
    """Holds the modules that a graph's function calls, so that the tracer finds their weights."""

    def __init__(self, graph: Graph, modules: nn.Module) -> None:
        super().__init__()
        self.graph, self.model = graph, modules

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.graph.run(*inputs)


def convert(graph: Graph, other: Graph, modules: nn.Module, path: Path) -> list[str]:
    """Write `graph`, with the axes free in which the inputs of `other` differ from its own.

    Returns the names of the matrix products that are not linear layers, such as filter banks.
    Weights of over 1.5 GB go into `path` + ".data".
    """
    # The tracer takes two inputs that are one tensor for a single input.
    inputs = tuple(x.clone(memory_format=torch.contiguous_format) for x in graph.inputs.values())
    free = [
        {
            axis: torch.export.Dim.DYNAMIC
            for axis in range(x.dim())
            if x.shape[axis] != y.shape[axis]
        }
        for x, y in zip(inputs, other.inputs.values(), strict=True)
    ]
    try:
        with _quietly():
            module = _GraphModule(graph, modules).eval()
            traced = torch.export.export(module, inputs, dynamic_shapes=[tuple(free)], strict=False)
            program: Any = torch.onnx.export(
                traced,
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                opset_version=OPSET,
                verbose=False,
            )
    except Exception as error:  # The tracer raises many kinds, and passes on the model's own.
        raise MotetError(_explain(error, path.name)) from None
    model = program.model
    nodes = list(model.graph.all_nodes())
    fixed = [
        node.name
        for node in nodes
        if node.op_type == "MatMul"
        and "aten.linear" not in node.metadata_props.get("namespace", "")
    ]
    for holder in (model.graph, *nodes):
        holder.metadata_props.clear()  # They quote source code, with this machine's paths.
    _name_axes([*model.graph.inputs, *model.graph.outputs])
    model.metadata_props.update({key: str(value) for key, value in graph.metadata.items()})
    program.save(path, external_data=False)
    return fixed


def quantize(path: Path, exclude: Sequence[str]) -> None:
    """Replace the weights of a file's linear layers by 8-bit integers."""
    data = path.with_name(f"{path.name}.data")
    model = onnx.load(path)
    # Turning Gemm into MatMul transposes weights, and leaves their old shapes in this list.
    del model.graph.value_info[:]
    is_large = data.exists()
    data.unlink(missing_ok=True)
    with _quietly():
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul", "LSTM"],
            nodes_to_exclude=list(exclude),
            per_channel=True,
            reduce_range=True,  # Sums of full 8-bit products overflow on x86 without VNNI.
            use_external_data_format=is_large,
        )


def _name_axes(values: Sequence[Any]) -> None:
    """Replace the tracer's symbols, such as s52, by names that a reader understands."""
    names = {values[0].shape[0].value: BATCH} if values[0].shape.is_dynamic() else {}
    for value in values:
        shape = value.shape = value.shape.copy()
        for axis, size in enumerate(shape):
            if not isinstance(size, int):
                shape[axis] = names.setdefault(size.value, f"{value.name}_{axis}")


def _explain(error: BaseException, name: str) -> str:
    """The tracer's reason, and the line of the model at which it stopped."""
    while error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    ours = Path(torch.__file__).parent, Path(__file__).parent
    places = [f for f in frames if not any(map(Path(f.filename).is_relative_to, ours))]
    place = f" at {places[-1].filename}:{places[-1].lineno}" if places else ""
    reason = " ".join(str(error).strip().splitlines()[:2])[:400]
    if "specialized it to be a constant" in str(error):
        reason = "its code takes the batch's size or length as a fixed number."
    return (
        f"Can't convert the model to {name}{place}: {reason}\nA module can be exported if it "
        "keeps sizes and values in tensors: no len(x), .item(), .tolist() or `if` on a tensor."
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """These libraries log pages about their own workings, even when all goes well."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
