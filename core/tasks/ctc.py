"""Speech recognition with CTC."""

import copy
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from motet.core.data import DynamicItemDataset
from motet.core.decoding import BeamSearch, write_arpa
from motet.core.nn.ctc import consistency_loss, ctc_loss, is_unalignable
from motet.core.tasks.intermediate import IntermediateOutputs
from motet.core.tasks.recognition import RecognitionBrain
from motet.core.tasks.splits import Splits
from motet.core.training.position import Stage
from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError, did_you_mean

SEARCH_SETTINGS = ("order", "beam_size", "lm_weight", "word_score")


class CTCBrain(RecognitionBrain):
    """Its `modules` run in order, from the waveform to each frame's scores for the tokens.

    A `decoder` replaces greedy decoding in the test. It may be a dict, of `BeamSearch`'s weights
    and an `order`, for a model of the training text. `consistency_ctc` and `intermediate_ctc` add
    to the training loss.
    """

    task = "ctc"

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        super().prepare(hparams, splits)
        if isinstance(settings := hparams.get("decoder"), dict):
            folder = Path(hparams["output_folder"], "language_model")
            hparams["decoder"] = _search_with_model_of(splits["train"], folder, settings)

    def compute_forward(self, batch: Any, stage: Stage) -> Any:
        wavs, lengths = self.augmented(batch.sig, stage)
        if stage is Stage.TRAIN and self._intermediate:
            self._intermediate.clear()
        if stage is Stage.TRAIN and self._consistency_weight:
            # The chain's masks and dropout make the two copies differ.
            wavs, lengths = torch.cat([wavs, wavs]), torch.cat([lengths, lengths])
        return self.task_model.encode(wavs, lengths)

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> Tensor:
        weight, intermediate = self._consistency_weight, self._intermediate
        if stage is not Stage.TRAIN or not (weight or intermediate):
            return super().compute_objectives(predictions, batch, stage)
        (log_probs, lengths), blank_id = predictions, self.hparams.tokenizer.blank_id
        targets, counts = (torch.cat([part, part]) if weight else part for part in batch.tokens)

        def ctc(scores: Tensor) -> Tensor:
            return ctc_loss(scores, lengths, targets, counts, blank_id=blank_id)

        loss = last = ctc(log_probs)
        for share, scores in intermediate.log_probs(lengths) if intermediate else ():
            loss = loss + share * (ctc(scores) - last)
        if weight:
            kept = lengths.masked_fill(is_unalignable(lengths, targets, counts), 0)
            loss = loss + weight * consistency_loss(log_probs, kept)
        return loss

    @property
    def _consistency_weight(self) -> float:
        weight = getattr(self.hparams, "consistency_ctc", None) or 0
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise InputError(f"consistency_ctc must be a weight such as 0.2, not {weight!r}.")
        return weight

    @cached_property
    def _intermediate(self) -> IntermediateOutputs | None:
        weights = getattr(self.hparams, "intermediate_ctc", None)
        return IntermediateOutputs(self.modules, weights) if weights else None

    def _check_decoding(self) -> None:
        """A copy reads the language model, so that training doesn't hold it in memory."""
        if isinstance(decoder := getattr(self.hparams, "decoder", None), BeamSearch):
            tokenizer = self.hparams.tokenizer
            copy.copy(decoder)(torch.zeros(0, 1, len(tokenizer)), torch.zeros(0).long(), tokenizer)


def _search_with_model_of(
    dataset: DynamicItemDataset, folder: Path, settings: dict[str, Any]
) -> BeamSearch:
    for key in settings.keys() - set(SEARCH_SETTINGS):
        hint = did_you_mean(key, SEARCH_SETTINGS) or f" It takes {', '.join(SEARCH_SETTINGS)}."
        raise InputError(f"As a dict, decoder has no setting '{key}'.{hint}")
    weights, path = dict(settings), folder / "train.arpa"
    run_on_main(write_language_model, [dataset, path, weights.pop("order", 3)], output=folder)
    return BeamSearch(path, **weights)


def write_language_model(dataset: DynamicItemDataset, path: Path, order: int) -> None:
    write_arpa(dataset.column("text"), path, order)
