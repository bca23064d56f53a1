"""What a stream needs of a search."""

from typing import Protocol

from torch import Tensor

from motet.core.decoding.tokens import Token


class StreamSearch(Protocol):
    """Decodes one recording chunk by chunk. Tokens are timed in frames from the first chunk."""

    def step(self, encoded: Tensor) -> list[Token]:
        """The tokens that are settled after these next frames, `[frames, width]`."""
        ...

    def unfinished(self) -> list[Token]:
        """The tokens that would follow those, if the recording ended here."""
        return []
