"""What a search needs to know of a transducer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class Predictor(Protocol):
    """Its state is one tensor with the batch first: the last ids, or a recurrent net's memory."""

    def initial_state(self, count: int) -> Tensor: ...

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """After one more token `[batch]`, the prediction `[batch, size]` and the new state."""
        ...


@dataclass(frozen=True)
class Transducer:
    """`join` broadcasts frames and predictions into logits for the tokens, then the `durations`.

    After `max_tokens_per_frame` tokens in one frame, a search moves on as if a blank had followed.
    """

    predictor: Predictor
    join: Callable[[Tensor, Tensor], Tensor]
    blank_id: int
    durations: Sequence[int] = ()
    max_tokens_per_frame: int = 1

    def begin(self, count: int) -> tuple[Tensor, Tensor]:
        """The predictions and states for empty texts. The blank is the start symbol."""
        state = self.predictor.initial_state(count)
        return self.predictor.step(torch.full((count,), self.blank_id, device=state.device), state)

    @property
    def moves(self) -> Sequence[int]:
        """The numbers of frames by which a token may move on."""
        return self.durations or (0,)

    def log_probs(self, frames: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the tokens, and those of the `moves`."""
        logits = self.join(frames, predictions).float()
        if not self.durations:
            return logits.log_softmax(-1), torch.zeros_like(logits[..., :1])
        count = len(self.durations)
        return logits[..., :-count].log_softmax(-1), logits[..., -count:].log_softmax(-1)

    def frames_moved(self, token: int, move: int, earlier: int) -> int:
        """How far a search moves on, if it has written `earlier` tokens in this frame."""
        must_move = token == self.blank_id or earlier + 1 >= self.max_tokens_per_frame
        return max(self.moves[move], int(must_move))
