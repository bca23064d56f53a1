"""Writes an ONNX export's `run.py` and its README."""

import re
from collections.abc import Mapping
from pathlib import Path

import onnx

from motet.core.inference.folder import CARD
from motet.core.inference.model import Model
from motet.core.shipping.layout import Layout
from motet.utils.files import write_text

PROGRAM = "run.py"
CONSTANT = re.compile(r"^(([A-Z_]+)(?:: \S+)? = )(.*?)(?=  #|$)", re.MULTILINE)
COMMAND_LINE = """

if __name__ == "__main__":
    import os, sys, soundfile, soxr

    if not sys.argv[1:]:
        sys.exit("usage: python run.py AUDIO...")
    run = load(os.path.dirname(os.path.abspath(__file__)))
    for path in sys.argv[1:]:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        print(run(soxr.resample(samples.mean(1), rate, {sample_rate})))
"""


def write_program(folder: Path, model: Model, layout: Layout) -> None:
    source = (Path(__file__).parent / f"programs/{layout.program}.py").read_text(encoding="utf-8")

    constants = {**layout.constants, "SAMPLE_RATE": model.sample_rate}
    source = CONSTANT.sub(lambda line: f"{line[1]}{constants.get(line[2], line[3])}", source)
    write_text(folder / PROGRAM, source + COMMAND_LINE.format(sample_rate=model.sample_rate))


def write_readme(folder: Path, model: Model, layout: Layout, files: Mapping[str, Path]) -> None:
    lines = [
        f"# {model.title}, for {layout.runtime}",
        "",
        f"It was exported from Motet, and needs neither Motet nor torch. It takes mono audio at "
        f"{model.sample_rate:,} Hz, as floats from -1 to 1."
        + f" Cut recordings that are longer than {model.chunk_seconds:g} s."
        * (not layout.silence),
        *("", "| File | Inputs | Outputs |", "|---|---|---|"),
    ]
    for path in files.values():
        graph = onnx.load(path, load_external_data=False).graph
        lines.append(f"| `{path.name}` | {_list(graph.input)} | {_list(graph.output)} |")
    if layout.program:
        lines += [
            *("", "```sh", f"pip install {layout.runtime} soundfile soxr"),
            *(f"python {PROGRAM} recording.wav", "```", "", f"This is `{PROGRAM}`:", ""),
            *("```python", (folder / PROGRAM).read_text(encoding="utf-8") + "```"),
        ]
    write_text(folder / CARD, "\n".join(lines) + "\n")


def _list(values: list[onnx.ValueInfoProto]) -> str:
    def describe(value: onnx.ValueInfoProto) -> str:
        tensor = value.type.tensor_type
        sizes = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
        return f"`{value.name}` {onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} ({sizes})"

    return "; ".join(map(describe, values))
