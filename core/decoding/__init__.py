"""CTC beam search, and the n-gram language models that guide it."""

from motet.core.decoding.arpa import write_arpa
from motet.core.decoding.beam_search import BeamSearch

__all__ = ["BeamSearch", "write_arpa"]
