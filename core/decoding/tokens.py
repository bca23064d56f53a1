"""What a search finds: tokens, with their places among the encoder's frames."""

from typing import NamedTuple


class Token(NamedTuple):
    """It was heard from the frame `start` to before `end`, with the model's `probability`."""

    id: int
    start: int
    end: int
    probability: float | None = None
