"""Recognition with Parakeet's transducers, RNN-T and TDT."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.data import PaddedBatch
from motet.core.decoding.transducer.networks import Transducer
from motet.core.inference.transducer import TransducerRecognizer
from motet.core.nn import transducer_loss


class ParakeetTransducer(TransducerRecognizer):
    """The chain ends in a `Parakeet`, which also holds the predictor and the joiner."""

    roles: ClassVar[tuple[str, ...]] = ()
    optional_roles: ClassVar[tuple[str, ...]] = ()
    default_settings: ClassVar[Mapping[str, Any]] = {
        key: value
        for key, value in TransducerRecognizer.default_settings.items()
        if key != "ctc_weight"
    }

    @property
    def transducer(self) -> Transducer:
        model = self._parakeet
        most = self._count("max_tokens_per_frame") or model.model.config.max_symbols_per_step
        return Transducer(
            _Predictor(model.model.decoder),
            self._join,
            self.tokenizer.blank_id,
            model.durations,
            most,
        )

    def project(self, encoded: Tensor) -> Tensor:
        return encoded

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        model, (targets, counts) = self._parakeet, batch.tokens
        with _lstm_precision():
            predictions = model.model.decoder(F.pad(targets, (1, 0), value=self.tokenizer.blank_id))
        return transducer_loss(
            encoded,
            lengths,
            predictions,
            targets,
            counts,
            self._join,
            blank_id=self.tokenizer.blank_id,
            durations=model.durations,
        )

    def _join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        return self._parakeet.model.joint(predictions, frames)

    @property
    def _parakeet(self) -> Any:
        return self.modules[self.chain[-1]]


class _Predictor:
    """Parakeet's LSTM, a token at a time. Its state is `[batch, hidden or cell, layers, size]`."""

    def __init__(self, decoder: Any) -> None:
        self.decoder, self.lstm = decoder, decoder.lstm

    def initial_state(self, count: int) -> Tensor:
        return self.lstm.weight_hh_l0.new_zeros(
            count, 2, self.lstm.num_layers, self.lstm.hidden_size
        )

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        before = state.permute(1, 2, 0, 3).contiguous().unbind()
        with _lstm_precision():
            output, after = self.lstm(self.decoder.embedding(tokens[:, None]), before)
        after = torch.stack(after).permute(2, 0, 1, 3).to(state.dtype)
        return self.decoder.decoder_projector(output[:, 0]), after


def _lstm_precision() -> torch.autocast:
    """oneDNN's LSTM fails in bf16 on a processor that has no instructions for it."""
    return torch.autocast("cpu", enabled=False)
