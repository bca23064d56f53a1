"""Text and labels to ids and back, the same on every rank."""

from motet.core.text.labels import CategoricalEncoder
from motet.core.text.tokenizer import SentencePiece

__all__ = ["CategoricalEncoder", "SentencePiece"]
