"""CTC beam search, by Flashlight's decoder."""

import importlib.util
import math
import os
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from motet.core.decoding.hotword_search import HotwordSearch
from motet.core.decoding.hotwords import Hotwords
from motet.core.decoding.lexicon import IMPOSSIBLE, Lexicon, Tokenizer
from motet.core.metrics.base import plain
from motet.utils.errors import InputError
from motet.utils.files import PathLike

# A hypothesis this far below the best, in nats, is dropped even if the beam has room.
BEAM_WIDTH = 30.0
# Hotwords count as part of the language model, so its weight can't be quite zero.
LEAST_SCALE = 1e-4


class BeamSearch:
    """Finds the text with the best `log P(audio) + lm_weight * log P(text) + word_score * words`.

    `language_model` is an ARPA file, gzipped or not, or a KenLM binary. `words`, a file or a list,
    holds all that may be written, and defaults to the ARPA file's. Both are read at the first call,
    so a recipe may make them after its YAML was built.
    """

    def __init__(
        self,
        language_model: PathLike | None = None,
        words: PathLike | Iterable[str] | None = None,
        beam_size: int = 50,
        lm_weight: float = 0.5,
        word_score: float = 1.0,
    ) -> None:
        if importlib.util.find_spec("flashlight") is None:
            raise InputError("BeamSearch needs Flashlight's decoder: pip install flashlight-text.")
        if not isinstance(beam_size, int) or beam_size < 1:
            raise InputError(f"beam_size is {beam_size!r}, but must be a whole number from 1.")
        for name, value in ("lm_weight", lm_weight), ("word_score", word_score):
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise InputError(f"{name} is {value!r}, but must be a number.")
        self.language_model = Path(language_model) if language_model else None
        self.words: Path | list[str] | None = None
        if isinstance(words, str | os.PathLike):
            self.words = Path(words)
        elif words is not None:
            self.words = [str(word) for word in words]
        self.beam_size, self.lm_weight, self.word_score = beam_size, lm_weight, word_score
        self._lexicon: Lexicon | None = None
        self._lexicon_for: object = None

    def __call__(
        self, log_probs: Any, lengths: Any, tokenizer: Tokenizer, hotwords: Hotwords | None = None
    ) -> list[str]:
        """Decode `[batch, frames, tokens]` log-probabilities, given each row's count of frames."""
        scores, frames = np.asarray(plain(log_probs), np.float32), np.asarray(plain(lengths))
        _check_batch(scores, frames, tokenizer)
        # Outputs beyond the tokenizer's have no text.
        scores = np.fmax(scores[:, :, : len(tokenizer)], IMPOSSIBLE)
        rows = [row[:length] for row, length in zip(scores, frames, strict=True)]
        if self.language_model is None and self.words is None:
            return [self._any_tokens(row, tokenizer, hotwords) for row in rows]
        scale = self.lm_weight * math.log(10)  # KenLM's logarithms are decimal.
        scale = scale or (LEAST_SCALE if hotwords else 0.0)
        wanted = tokenizer, hotwords, hotwords and scale
        if self._lexicon is None or self._lexicon_for != wanted:
            self._lexicon = Lexicon(self.language_model, self.words, tokenizer, hotwords, scale)
            self._lexicon_for = wanted
        return [self._listed_words(row, self._lexicon, scale) for row in rows]

    def _listed_words(self, scores: np.ndarray, lexicon: Lexicon, scale: float) -> str:
        from flashlight.lib.text.decoder import LexiconDecoder, LexiconDecoderOptions

        options = LexiconDecoderOptions(
            lm_weight=scale,
            word_score=self.word_score,
            unk_score=-math.inf,
            **self._options(scores),
        )
        specials = lexicon.silence, lexicon.tokenizer.blank_id, len(lexicon.words)
        decoder = LexiconDecoder(options, lexicon.trie, lexicon.model, *specials, [], False)
        best = _best(decoder, lexicon.emissions(scores))
        return " ".join(lexicon.words[word] for word in best.words if word >= 0)

    def _any_tokens(
        self, scores: np.ndarray, tokenizer: Tokenizer, hotwords: Hotwords | None
    ) -> str:
        from flashlight.lib.text.decoder import (
            LexiconFreeDecoder,
            LexiconFreeDecoderOptions,
            ZeroLM,
        )

        blank = tokenizer.blank_id
        if hotwords:
            search = HotwordSearch(hotwords, blank, self.beam_size)
            path = search.feed(scores) + search.rest()
        else:
            options = LexiconFreeDecoderOptions(lm_weight=0.0, **self._options(scores))
            path = _best(LexiconFreeDecoder(options, ZeroLM(), blank, blank, []), scores).tokens
        return tokenizer.decode([token for token, _ in groupby(path) if token != blank])

    def _options(self, scores: np.ndarray) -> dict[str, Any]:
        from flashlight.lib.text.decoder import CriterionType

        return {
            "beam_size": self.beam_size,
            "beam_size_token": min(max(self.beam_size, 50), scores.shape[1] + 1),
            "beam_threshold": BEAM_WIDTH,
            "sil_score": 0.0,
            "log_add": True,
            "criterion_type": CriterionType.CTC,
        }


def _best(decoder: Any, scores: np.ndarray) -> Any:
    scores = np.ascontiguousarray(scores, dtype=np.float32)
    return max(decoder.decode(scores.ctypes.data, *scores.shape), key=lambda result: result.score)


def _check_batch(scores: np.ndarray, frames: np.ndarray, tokenizer: Tokenizer) -> None:
    if scores.ndim != 3 or scores.shape[2] < len(tokenizer) or frames.shape != scores.shape[:1]:
        raise InputError(
            f"BeamSearch takes log-probabilities of shape [batch, frames, {len(tokenizer)}] and "
            f"lengths of shape [batch], but got {list(scores.shape)} and {list(frames.shape)}."
        )
    if frames.dtype.kind not in "iu" or ((frames < 0) | (frames > scores.shape[1])).any():
        raise InputError(
            f"Lengths are whole numbers of frames, up to {scores.shape[1]} here, "
            f"but BeamSearch got {frames.tolist()!r:.60}."
        )
