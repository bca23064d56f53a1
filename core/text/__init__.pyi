from .labels import CategoricalEncoder as CategoricalEncoder
from .normalization import normalize_text as normalize_text
from .tokenizer import SentencePiece as SentencePiece
