"""Runs an ONNX export in its runtime, and raises if the results differ from Motet's."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnxruntime
import soundfile
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from motet.core.inference.graph import Graph
from motet.utils.errors import MotetError

# Differences are root mean squares, as a share of the output's own.
FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-3, 0.25
# Rounding, and sherpa-onnx's own features, may tip a choice between two nearly equal tokens.
TEXT_TOLERANCE = 0.1


def check_graph(path: Path, examples: Sequence[Graph], tolerance: float) -> float:
    """The largest difference between the file's outputs in onnxruntime and the examples' own."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised too.
    options.intra_op_num_threads = torch.get_num_threads()
    session, largest = None, 0.0
    for graph in examples:
        inputs = {name: x.contiguous().numpy() for name, x in graph.inputs.items()}
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in inputs.items())
        try:
            session = session or onnxruntime.InferenceSession(path, options)
            outputs = session.run(None, inputs)
        except Exception as error:  # Its errors have no narrower base class.
            raise _failure(f"onnxruntime can't run {path.name} on {shapes}: {error}") from None
        for name, found, expected in zip(graph.outputs, outputs, graph.run(), strict=True):
            subject = f"For {shapes}, the output '{name}' of {path.name}"
            if found.shape != expected.shape:
                raise _failure(f"{subject} is {list(found.shape)}, not {list(expected.shape)}.")
            difference = _difference(torch.from_numpy(found), expected)
            if not difference <= (tolerance if expected.is_floating_point() else 0):
                raise _failure(f"{subject} differs from Motet's by {difference:.1%}.")
            largest = max(largest, difference)
    return largest


def run_program(program: Path, signals: Sequence[Tensor], sample_rate: int) -> list[str]:
    """The lines that it prints. It gets a process, since sherpa-onnx ends its own at any fault."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.wav") for number in range(len(signals))]
        for file, signal in zip(files, signals, strict=True):
            soundfile.write(file, signal.numpy(), sample_rate, "FLOAT")
        done = subprocess.run(
            [sys.executable, program, *files],
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if done.returncode:
        reason = " ".join(done.stderr.strip().splitlines()[-2:])
        raise _failure(f"{program.name} ended with status {done.returncode}: {reason}")
    return done.stdout.splitlines()


def check_texts(found: Sequence[str], expected: Sequence[str], runtime: str) -> None:
    # sherpa-onnx has rules of its own for the spaces around punctuation and Chinese characters.
    ours, theirs = ("".join("".join(texts).split()) for texts in (expected, found))
    if Levenshtein.distance(ours, theirs) > max(TEXT_TOLERANCE * len(ours), 1):
        raise _failure(f"{runtime} wrote {list(found)!r:.300}, and Motet {list(expected)!r:.300}.")


def _difference(found: Tensor, expected: Tensor) -> float:
    found, expected = found.double(), expected.double()
    error = torch.where(found == expected, 0, found - expected).norm()  # Infinities may be equal.
    return (error / expected.nan_to_num(0, 0, 0).norm().clamp(min=1e-6)).item()


def _failure(reason: str) -> MotetError:
    return MotetError(f"The export failed its check, and nothing was written. {reason}")
