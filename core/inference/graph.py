"""The form in which a task's model describes its computation, for export to ONNX."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Graph:
    """A function of tensors that becomes one ONNX file, with example inputs by name.

    An input's axis takes any size if it differs between the examples for two batches of audio.
    `outputs` names what the function returns, and `metadata` is what a decoder needs to know.
    """

    function: Callable[..., Tensor | Sequence[Tensor]]
    inputs: Mapping[str, Tensor]
    outputs: Sequence[str]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def run(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The outputs for `inputs`, or else for the example."""
        result = self.function(*(inputs or self.inputs.values()))
        return (result,) if isinstance(result, Tensor) else tuple(result)
