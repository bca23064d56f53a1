"""What an ONNX export holds: its graphs, and the program that runs them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from motet.core.inference.graph import Graph
from motet.core.inference.model import Model

# The first output of a model's last graph tells how its graphs are decoded.
PROGRAMS = {
    "log_probs": "ctc",
    "joint_logits": "transducer",
    "next_log_probs": "attention",
    "next_logits": "whisper",
    "probabilities": "classifier",
}


@dataclass(frozen=True)
class Layout:
    """`program` names a file in `programs/`, and `constants` has source text for its constants.

    `silence` is the number of zeros that the program appends to a recording.
    """

    graphs: Callable[[Tensor, Tensor], Mapping[str, Graph]]
    program: str | None
    constants: Mapping[str, str] = field(default_factory=dict)
    silence: int = 0

    @property
    def runtime(self) -> str:
        return "sherpa-onnx" if "CREATE" in self.constants else "onnxruntime"


def waveform_layout(model: Model, graphs: Mapping[str, Graph]) -> Layout:
    """The model's own graphs, which start from the waveform and need only onnxruntime."""
    *_, last = graphs.values()
    is_single = list(graphs) == ["model"] and list(last.inputs) == ["wavs", "lengths"]
    program = PROGRAMS.get(last.outputs[0], "model" if is_single else None)
    return Layout(model.graphs, program, {k.upper(): repr(v) for k, v in last.metadata.items()})
