"""From CTC's frames to tokens, with their times and probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor

from motet.core.decoding.hotword_search import HotwordSearch
from motet.core.decoding.hotwords import Hotwords
from motet.core.decoding.tokens import Token


class CTCSearch:
    """Decodes one utterance, whole or chunk by chunk: greedily, or with hotwords."""

    def __init__(self, blank_id: int, hotwords: Hotwords | None = None) -> None:
        self.blank_id = blank_id
        self._search = HotwordSearch(hotwords, blank_id) if hotwords else None
        # The frames whose path is not settled yet, and the first one's number.
        self._frames, self._first = torch.zeros(0), 0
        # The token that lasts up to those frames, and may go on in them.
        self._open: Token | None = None

    def step(self, log_probs: Tensor) -> list[Token]:
        """Take `[frames, tokens]`, and give the tokens that later frames can't change."""
        log_probs, search = log_probs.detach().float().cpu(), self._search
        self._frames = torch.cat([self._frames, log_probs])
        path = search.feed(log_probs.numpy()) if search else log_probs.argmax(-1).tolist()
        tokens = self._along(path)
        self._frames, self._first = self._frames[len(path) :], self._first + len(path)
        self._open = tokens.pop() if tokens and tokens[-1].end == self._first else None
        return tokens

    def unfinished(self) -> list[Token]:
        """The remaining tokens, if the utterance ends here."""
        return self._along(self._search.rest() if self._search else [])

    def _along(self, path: list[int]) -> list[Token]:
        tokens = tokens_along(path, self._frames, self.blank_id, self._first)
        if (begun := self._open) is None:
            return tokens
        if path[:1] == [begun.id]:
            rest = tokens.pop(0)
            peak = max(begun.probability or 0.0, rest.probability or 0.0)
            begun = begun._replace(end=rest.end, probability=peak)
        return [begun, *tokens]


def tokens_along(
    path: Sequence[int], log_probs: Tensor, blank_id: int, first: int = 0
) -> list[Token]:
    """The tokens of a path that begins at frame `first`, each as likely as in its best frame."""
    probabilities = log_probs[range(len(path)), path].exp().tolist() if path else []
    tokens, start = [], 0
    for end in range(1, len(path) + 1):
        if end == len(path) or path[end] != path[start]:
            if path[start] != blank_id:
                peak = max(probabilities[start:end])
                tokens.append(Token(path[start], first + start, first + end, peak))
            start = end
    return tokens
