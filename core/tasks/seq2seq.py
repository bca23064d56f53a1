"""Speech recognition with an encoder and a decoder, such as Whisper's."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from motet.core.inference.folder import DRAFT
from motet.core.pretrained import WhisperTokenizer
from motet.core.tasks.recognition import RecognitionBrain
from motet.core.tasks.splits import Splits
from motet.core.training.position import Stage
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)


class Seq2SeqBrain(RecognitionBrain):
    """Its `modules` run in order. The last, a `Whisper`, also decodes what they give.

    The loss is the cross-entropy for each token, with the YAML's `label_smoothing` if it has one.
    """

    task = "seq2seq"
    _most_seconds = math.inf  # What is too long is dealt with in `prepare`.

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        *_, model = hparams["modules"].values()
        tokenizer = hparams["tokenizer"]
        if not (hasattr(model, "generate") and hasattr(tokenizer, "prompt")):
            raise InputError(
                f"{cls.__name__} needs a motet.core.pretrained.Whisper as the last of its modules, "
                "and a WhisperTokenizer as its tokenizer."
            )
        if isinstance(tokenizer, WhisperTokenizer):
            tokenizer.keep_older_prompt(Path(hparams["output_folder"], DRAFT))
        _keep_what_fits(splits, tokenizer, model.window_seconds, model.max_tokens)
        # Its tokens are settled, so nothing is fitted or resized.
        super(RecognitionBrain, cls).prepare(hparams, splits)

    @classmethod
    def _assets_in(cls, hparams: Mapping[str, Any]) -> dict[str, Any]:
        return {"whisper_tokenizer": hparams["tokenizer"]}

    @property
    def model(self) -> Any:
        return list(self.modules.values())[-1]

    def compute_forward(self, batch: Any, stage: Stage) -> tuple[Tensor, Tensor]:
        encoded, _ = super().compute_forward(batch, stage)
        return encoded, self.model.predict(encoded, batch.tokens.data[:, :-1])

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> Tensor:
        encoded, logits = predictions
        if stage is not Stage.TRAIN:
            self.score(batch, self.decode(encoded, batch.sig.lengths, stage), stage)
        return self.task_model.cross_entropy(logits, batch)

    def loss_weight(self, batch: Any) -> float:
        return int((batch.tokens.lengths - len(self.hparams.tokenizer.prompt)).sum())

    def export_parts(self) -> dict[str, Any]:
        return {**super().export_parts(), "settings": {"chunk_seconds": self.model.window_seconds}}


def _keep_what_fits(splits: Splits, tokenizer: Any, seconds: float, tokens: int) -> None:
    """Training on a transcript whose audio was cut would teach the model to invent words."""
    room = tokens - len(tokenizer.prompt) - 1

    def is_too_long(text: str | None) -> bool:
        # No text has more tokens than bytes, and counting bytes is far quicker.
        return len((text or "").encode()) >= room and len(tokenizer.encode(text)) > room

    for name, dataset in splits.items():
        wordy = np.fromiter(map(is_too_long, dataset.column("text")), bool, len(dataset))
        fits = (dataset.durations <= seconds) & ~wordy
        if fits.all():
            continue
        problem = f"{(~fits).sum()} {name} utterances have over {seconds:g} s or {room} tokens"
        if name != "train":
            logger.warning("%s. The model misses their ends, which count as errors.", problem)
        elif fits.any():
            logger.warning("%s, and are left out.", problem)
            splits[name] = dataset.with_table(dataset.table.filter(fits))
        else:
            raise InputError(f"All {problem}. Cut them into shorter segments.")
