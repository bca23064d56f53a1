"""Hugging Face's speech models as Motet's modules, with their tokenizers."""

from motet.core.pretrained.alphabet import Alphabet
from motet.core.pretrained.kinds import load_pretrained
from motet.core.pretrained.parakeet import Parakeet
from motet.core.pretrained.parakeet_tokenizer import ParakeetTokenizer
from motet.core.pretrained.wav2vec2 import Wav2Vec2
from motet.core.pretrained.whisper import Whisper
from motet.core.pretrained.whisper_tokenizer import WhisperTokenizer

__all__ = [
    "Alphabet",
    "Parakeet",
    "ParakeetTokenizer",
    "Wav2Vec2",
    "Whisper",
    "WhisperTokenizer",
    "load_pretrained",
]
