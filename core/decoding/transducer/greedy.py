"""Greedy search that loops over labels: the predictor runs once a token, for the whole batch."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from motet.core.decoding.tokens import Token
from motet.core.decoding.transducer.networks import Transducer

# Most frames are blank, so the joiner scores several at once with the same prediction.
WINDOW = 8


@dataclass
class _Cursor:
    """Where the search of one utterance stands."""

    frame: int = 0  # From the utterance's start. A duration can take it beyond the frames so far.
    written: int = 0  # Tokens in this frame.
    first: int = 0  # The present frames are `first` to `end` of the utterance.
    end: int = 0
    tokens: list[Token] = field(default_factory=list)


class GreedySearch:
    """Decodes `count` utterances. Their frames may come all at once, or in pieces of any size."""

    @torch.no_grad()
    def __init__(self, transducer: Transducer, count: int = 1) -> None:
        self.transducer = transducer
        self._predictions, self._states = transducer.begin(count)
        self._cursors = [_Cursor() for _ in range(count)]

    @torch.no_grad()
    def feed(self, frames: Tensor, lengths: Tensor) -> list[list[Token]]:
        """The tokens in the next frames of each utterance, timed from its very first frame."""
        for cursor, length in zip(self._cursors, lengths.tolist(), strict=True):
            cursor.first, cursor.end, cursor.tokens = cursor.end, cursor.end + length, []
        while found := self._next_labels(frames):
            rows, tokens = torch.tensor(list(found.items()), device=frames.device).T
            predictions, states = self.transducer.predictor.step(tokens, self._states[rows])
            self._predictions = self._predictions.index_put(
                [rows], predictions.to(self._predictions)
            )
            self._states = self._states.index_put([rows], states.to(self._states))
        return [cursor.tokens for cursor in self._cursors]

    def _next_labels(self, frames: Tensor) -> dict[int, int]:
        """Move each utterance on to its next token. Those that have one, and its id."""
        found: dict[int, int] = {}
        window = torch.arange(min(WINDOW, frames.shape[1]), device=frames.device)
        while searching := [
            (row, cursor.frame - cursor.first)
            for row, cursor in enumerate(self._cursors)
            if cursor.frame < cursor.end and row not in found
        ]:
            rows, starts = torch.tensor(searching, device=frames.device).T[..., None]
            ahead = frames[rows, (starts + window).clamp(max=frames.shape[1] - 1)]
            tokens, moves = self.transducer.log_probs(ahead, self._predictions[rows])
            scores, ids = tokens.max(2)
            best = torch.stack([ids.float(), moves.argmax(2).float(), scores], dim=2).tolist()
            for (row, _), choices in zip(searching, best, strict=True):
                if (token := self._follow(self._cursors[row], choices)) is not None:
                    found[row] = token
        return found

    def _follow(self, cursor: _Cursor, choices: list[list[float]]) -> int | None:
        """Take the best step in each frame of a window, up to the first token."""
        start = cursor.frame
        while (frame := cursor.frame) < min(start + len(choices), cursor.end):
            token, move, score = choices[frame - start]
            moved = self.transducer.frames_moved(int(token), int(move), cursor.written)
            cursor.frame, cursor.written = frame + moved, 0 if moved else cursor.written + 1
            if token != self.transducer.blank_id:
                end = frame + max(moved, 1)
                cursor.tokens.append(Token(int(token), frame, end, math.exp(score)))
                return int(token)
        return None
