"""An output layer whose size follows the data."""

import torch
from torch import Tensor, nn

from motet.utils.errors import InputError


class Output(nn.Module):
    """A linear layer that the script sizes, once it knows its tokens or labels.

    >>> Output(8).resize(30).export_arguments()
    {'input_size': 8, 'size': 30}
    """

    def __init__(self, input_size: int, size: int | None = None) -> None:
        super().__init__()
        self.input_size = input_size
        self.size: int | None = None
        self.weight: Tensor = nn.Parameter(torch.empty(0, input_size))
        self.bias: Tensor = nn.Parameter(torch.empty(0))
        if size is not None:
            self.resize(size)

    def resize(self, size: int) -> "Output":
        """Draw new weights, unless the size is the same. Call it before the optimizer is made."""
        if size < 1:
            raise InputError(f"An output layer needs at least one output, not {size}.")
        if size != self.size:
            fresh = nn.Linear(self.input_size, size).to(self.weight)
            self.size, self.weight, self.bias = size, fresh.weight, fresh.bias
        return self

    def export_arguments(self) -> dict[str, int | None]:
        """The constructor's arguments that rebuild this layer as it now is."""
        return {"input_size": self.input_size, "size": self.size}

    def forward(self, x: Tensor) -> Tensor:
        if self.size is None:
            raise InputError(
                "The Output layer has no size yet. Give it `size`, "
                "or call `.resize(len(tokenizer))` before training."
            )
        return nn.functional.linear(x, self.weight, self.bias)
