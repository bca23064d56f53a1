"""Speech recognition with CTC."""

import copy
from pathlib import Path
from typing import Any

import torch

from motet.core.data import DynamicItemDataset
from motet.core.decoding import BeamSearch, write_arpa
from motet.core.tasks.recognition import RecognitionBrain
from motet.core.tasks.splits import Splits
from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError, did_you_mean

SEARCH_SETTINGS = ("order", "beam_size", "lm_weight", "word_score")


class CTCBrain(RecognitionBrain):
    """Its `modules` run in order, from the waveform to each frame's scores for the tokens.

    A `decoder` replaces greedy decoding in the test. It may be a dict, of `BeamSearch`'s weights
    and an `order`, for a model of the training text.
    """

    task = "ctc"

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        super().prepare(hparams, splits)
        if isinstance(settings := hparams.get("decoder"), dict):
            folder = Path(hparams["output_folder"], "language_model")
            hparams["decoder"] = _search_with_model_of(splits["train"], folder, settings)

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
