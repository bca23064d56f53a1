"""The two small networks that turn an encoder into a transducer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn.layers import Dropout
from motet.core.nn.output import Output
from motet.utils.errors import InputError

NO_TOKEN = -1


class StatelessPredictor(nn.Module):
    """The last `context` token ids `[..., context]` to a prediction `[..., d_model]`.

    An id of -1 stands for a place before the text begins. `size` is the number of tokens with the
    blank, which `TransducerBrain` sets.

    >>> StatelessPredictor(8, size=30)(torch.tensor([[-1, 0]])).shape
    torch.Size([1, 8])
    """

    def __init__(
        self, d_model: int, context: int = 2, dropout: float = 0.1, size: int | None = None
    ) -> None:
        super().__init__()
        if not isinstance(context, int) or context < 1:
            raise InputError(f"The predictor's context must be at least 1 token, not {context!r}.")
        self.d_model, self.context = d_model, context
        self.size: int | None = None
        self.embedding = nn.Parameter(torch.empty(0, d_model))
        self.dropout = Dropout(dropout)
        self.layers = nn.Sequential(
            nn.Linear(context * d_model, d_model), nn.ReLU(), nn.Linear(d_model, d_model)
        )
        if size is not None:
            self.resize(size)

    def resize(self, size: int) -> "StatelessPredictor":
        """Draw new embeddings, unless the size is the same. Call it before making the optimizer."""
        if size != self.size:
            fresh = torch.randn(size, self.d_model).to(self.embedding)
            self.size, self.embedding = size, nn.Parameter(fresh)
        return self

    def export_arguments(self) -> dict[str, Any]:
        names = ("d_model", "context", "size")
        return {name: getattr(self, name) for name in names} | {"dropout": self.dropout.p}

    def forward(self, ids: Tensor) -> Tensor:
        if self.size is None:
            raise InputError("The predictor has no size yet. Call `.resize(len(tokenizer))`.")
        # The loss reports ids that are too large. On a GPU they would end the process here.
        embedded = F.embedding(ids.clamp(0, self.size - 1), self.embedding) * (ids >= 0)[..., None]
        return self.layers(self.dropout(embedded.flatten(-2)))

    def along(self, targets: Tensor, blank_id: int) -> Tensor:
        """The predictions before each token of `targets` and after the last."""
        ids = F.pad(F.pad(targets, (1, 0), value=blank_id), (self.context - 1, 0), value=NO_TOKEN)
        return self(ids.unfold(1, self.context, 1))

    def initial_state(self, count: int) -> Tensor:
        return torch.full((count, self.context), NO_TOKEN, device=self.embedding.device)

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.cat([state[:, 1:], tokens[:, None]], dim=1)
        return self(state), state


class Joiner(nn.Module):
    """An encoder's frame `[..., input_size]` and a prediction `[..., d_model]` to logits.

    There is a logit for each of `size` tokens, and then one for each of `durations`, the numbers
    of frames by which a token-and-duration transducer (TDT) may move on. A `monotonic` one moves on
    by a frame with every token. With a `prune_range`, the loss scores only that many places of the
    transcript in each frame. Two more linear layers, which only training uses, choose them.
    """

    def __init__(
        self,
        input_size: int,
        d_model: int,
        durations: Sequence[int] | None = None,
        prune_range: int | None = 5,
        size: int | None = None,
        monotonic: bool = False,
    ) -> None:
        super().__init__()
        self.durations, self.monotonic = check_durations(durations, monotonic), monotonic
        if prune_range is not None:
            check_prune_range(prune_range)
        self.input_size, self.d_model, self.prune_range = input_size, d_model, prune_range
        self.size: int | None = None
        self.project = nn.Linear(input_size, d_model)
        self.output = Output(d_model)
        self.simple = nn.ModuleList([Output(input_size), Output(d_model)] if prune_range else [])
        if size is not None:
            self.resize(size)

    def resize(self, size: int) -> "Joiner":
        """Size it for that many tokens, with the blank. Call it before making the optimizer."""
        self.size = size
        self.output.resize(size + len(self.durations))
        for layer in self.simple:
            assert isinstance(layer, Output)
            layer.resize(size)
        return self

    def export_arguments(self) -> dict[str, Any]:
        names = ("input_size", "d_model", "prune_range", "size", "monotonic")
        return {name: getattr(self, name) for name in names} | {"durations": list(self.durations)}

    def forward(self, frames: Tensor, predictions: Tensor) -> Tensor:
        return self.join(self.project(frames), predictions)

    def join(self, projected: Tensor, predictions: Tensor) -> Tensor:
        """The same for frames that have been through `project`, which need happen only once."""
        return self.output((projected + predictions).tanh_())

    def simple_logits(self, frames: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor] | None:
        """Token logits from each side alone, for pruning."""
        return (self.simple[0](frames), self.simple[1](predictions)) if self.simple else None


def check_durations(durations: Sequence[int] | None, monotonic: bool) -> tuple[int, ...]:
    if durations is None or durations in ([], ()):
        return ()
    if monotonic:
        raise InputError(
            "A monotonic transducer always moves on by one frame, so it has no durations. "
            "Set monotonic to false, or durations to null."
        )
    are_whole = isinstance(durations, Sequence) and all(type(each) is int for each in durations)
    if not (are_whole and 1 in durations and all(a < b for a, b in pairwise([-1, *durations]))):
        raise InputError(
            "durations must be a rising list of whole numbers of frames that includes 1, "
            f"such as [0, 1, 2, 3, 4], not {durations!r}."
        )
    return tuple(durations)


def check_prune_range(prune_range: int) -> None:
    if not isinstance(prune_range, int) or prune_range < 2:
        raise InputError(f"prune_range must be a whole number, at least 2, not {prune_range!r}.")
