"""Recognition with an attention decoder and CTC over one encoder."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.data import PaddedBatch
from motet.core.decoding.attention import joint_search, timed_tokens
from motet.core.inference.graph import Graph
from motet.core.inference.recognizer import Recognizer
from motet.core.inference.transcript import Word
from motet.core.nn import ctc_loss, length_mask
from motet.core.nn.attention import DecoderCache, decoder_losses
from motet.core.nn.ctc import is_unalignable
from motet.utils.errors import InputError

FRACTIONS = ("ctc_weight", "label_smoothing", "search_ctc_weight")


class AttentionRecognizer(Recognizer):
    """The chain ends in the encoder, whose frames go to the modules `ctc` and `decoder`."""

    roles = ("ctc", "decoder")
    default_settings: ClassVar[Mapping[str, Any]] = {
        **Recognizer.default_settings,
        "ctc_weight": 0.3,
        "label_smoothing": 0.1,
        "search_ctc_weight": 0.5,
        "beam_size": 8,
    }

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._check_settings()

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        (targets, counts), blank = batch.tokens, self.tokenizer.blank_id
        by_ctc = ctc_loss(self._log_probs(encoded), lengths, targets, counts, blank_id=blank)
        targets = torch.where(length_mask(targets, counts), targets, blank)
        logits = self.modules["decoder"](F.pad(targets, (1, 0), value=blank), encoded, lengths)
        losses = decoder_losses(
            logits, targets, counts, end_id=blank, label_smoothing=self.settings["label_smoothing"]
        )
        by_decoder = losses.masked_fill(is_unalignable(lengths, targets, counts), 0).mean()
        weight = self.settings["ctc_weight"]
        return weight * by_ctc + (1 - weight) * by_decoder

    def search(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[list[Word]]:
        self._check_settings()
        decoder: Any = self.modules["decoder"]
        log_probs, blank = self._log_probs(encoded), self.tokenizer.blank_id
        found = joint_search(
            decoder,
            encoded,
            log_probs,
            lengths,
            blank_id=blank,
            beam_size=1 if greedy else self.settings["beam_size"] or 1,
            ctc_weight=self.settings["search_ctc_weight"],
        )
        return [
            self._pieces(timed_tokens(tokens, row[:frames], blank))
            for tokens, row, frames in zip(found, log_probs.cpu(), lengths.tolist(), strict=True)
        ]

    def graphs(self, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
        """`memory` and `cache` hold keys and values, `[batch, layers, 2, heads, time, size]`."""
        decoder: Any = self.modules["decoder"]

        def encode(wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            encoded, frames = self.encode(wavs, lengths)
            memory = torch.stack(decoder.start(encoded, frames).frames).movedim(2, 0)
            return self._log_probs(encoded), memory, frames

        def step(tokens: Tensor, cache: Tensor, memory: Tensor, frames: Tensor) -> list[Tensor]:
            visible = length_mask(memory[:, 0, 0, 0], frames.clamp(min=1))[:, None].mT
            layers = (list(each.movedim(0, 2).unbind()) for each in (memory, cache))
            logits, new = decoder.step(tokens[:, None], DecoderCache(visible, *layers))
            return [logits[:, 0].log_softmax(-1), torch.stack(new.tokens).movedim(2, 0)]

        _, memory, frames = encode(wavs, lengths)
        tokens, cache = torch.arange(len(wavs)) % 3, memory[..., : len(wavs) + 1, :]
        inputs = {"tokens": tokens, "cache": cache, "memory": memory, "frames": frames}
        weight = self.settings["search_ctc_weight"]
        settings = {"blank_id": self.tokenizer.blank_id, "ctc_weight": weight}
        outputs = ["log_probs", "memory", "frames"]
        return {
            "encoder": Graph(encode, {"wavs": wavs, "lengths": lengths}, outputs),
            "decoder": Graph(step, inputs, ["next_log_probs", "new_cache"], settings),
        }

    def _log_probs(self, encoded: Tensor) -> Tensor:
        return self.modules["ctc"](encoded).float().log_softmax(-1)

    def _check_settings(self) -> None:
        for name in FRACTIONS:
            value = self.settings[name]
            if type(value) not in (int, float) or not 0 <= value <= 1:
                raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")
        size = self.settings["beam_size"]
        if size is not None and (type(size) is not int or size < 1):
            raise InputError(f"beam_size must be at least 1, or null for greedy, not {size!r}.")
        if self.settings["ctc_weight"] in (0, 1):
            raise InputError(
                "ctc_weight must lie between 0 and 1, since the search needs both CTC and the "
                "decoder trained. For CTC alone, use CTCBrain."
            )
