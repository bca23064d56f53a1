"""Speech recognition with CTC."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from motet.core.data import DynamicItemDataset
from motet.core.decoding import BeamSearch, write_arpa
from motet.core.inference.model import CHUNK_SECONDS
from motet.core.nn import Output, ctc_greedy_decode, ctc_loss, run_chain
from motet.core.pretrained import Alphabet
from motet.core.runs.folder import RunFolder
from motet.core.tasks.recognition import RecognitionBrain
from motet.core.tasks.splits import Splits, chunk_seconds_for
from motet.core.text import SentencePiece
from motet.core.text.tokenizer import FILE_NAME
from motet.core.training.position import Stage
from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import checking_replacements

SHORTEST_CHUNK_SECONDS = 8
SEARCH_SETTINGS = ("order", "beam_size", "lm_weight", "word_score")


class CTCBrain(RecognitionBrain):
    """Its `modules` run in order, from the waveform to each frame's scores for the tokens.

    The YAML's `tokenizer` is either one that is ready, or a dict of `SentencePiece`'s settings,
    with which one is fitted to the training text. A `decoder` replaces greedy decoding in the test.
    It too may be a dict, of `BeamSearch`'s weights and an `order`, for a model of that text.
    """

    task = "ctc"
    required_keys = ("tokenizer",)
    _most_seconds = 20 * 60

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        if isinstance(settings := hparams["tokenizer"], dict):
            defaults: dict[str, Any] = {
                "model_dir": Path(hparams["output_folder"], "tokenizer"),
                "vocab_size": None,
            }
            # Other flags in a test must not replace the tokenizer that the run was trained with.
            is_only_scored = bool(RunFolder.active and RunFolder.active.is_only_scored)
            with checking_replacements(
                lambda file, _: not (is_only_scored and file.name == FILE_NAME)
            ):
                hparams["tokenizer"] = SentencePiece(
                    annotation_train=splits["train"], **defaults | settings
                )
        tokenizer = hparams["tokenizer"]
        if isinstance(tokenizer, Alphabet):
            tokenizer.check_covers(splits["train"].column("text"))
        if isinstance(settings := hparams.get("decoder"), dict):
            folder = Path(hparams["output_folder"], "language_model")
            hparams["decoder"] = _search_with_model_of(splits["train"], folder, settings)
        *_, last = hparams["modules"].values()
        if isinstance(last, Output):
            last.resize(len(tokenizer))
        hparams.setdefault("chunk_seconds", chunk_seconds_for(splits, SHORTEST_CHUNK_SECONDS))

        def encode(text: str) -> Tensor:
            return torch.tensor(tokenizer.encode(text), dtype=torch.int64)

        for dataset in splits.values():
            dataset.add_dynamic_item(encode, takes="text", provides="tokens")
            dataset.set_output_keys(["id", "wav", "sig", "text", "tokens"])

    def _check_decoding(self) -> None:
        """A copy reads the language model, so that training doesn't hold it in memory."""
        if isinstance(decoder := getattr(self.hparams, "decoder", None), BeamSearch):
            tokenizer = self.hparams.tokenizer
            copy.copy(decoder)(torch.zeros(0, 1, len(tokenizer)), torch.zeros(0).long(), tokenizer)

    def compute_forward(self, batch: Any, stage: Stage) -> tuple[Tensor, Tensor]:
        logits, lengths = run_chain(self.modules, *self.augmented(batch.sig, stage))
        return logits.float().log_softmax(-1), lengths

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> Tensor:
        log_probs, lengths = predictions
        if stage is not Stage.TRAIN:
            self.score(batch, self.decode(log_probs, lengths, stage), stage)
        return ctc_loss(*predictions, *batch.tokens, blank_id=self.hparams.tokenizer.blank_id)

    def decode(self, log_probs: Tensor, lengths: Tensor, stage: Stage) -> list[str]:
        tokenizer, decoder = self.hparams.tokenizer, getattr(self.hparams, "decoder", None)
        if decoder and stage is Stage.TEST:
            return decoder(log_probs, lengths, tokenizer)
        tokens = ctc_greedy_decode(log_probs, lengths, blank_id=tokenizer.blank_id)
        return [tokenizer.decode(each) for each in tokens]

    def export_parts(self) -> dict[str, Any]:
        names = ("tokenizer", "decoder")
        return {
            "assets": {n: value for n in names if (value := getattr(self.hparams, n, None))},
            "settings": {"chunk_seconds": getattr(self.hparams, "chunk_seconds", CHUNK_SECONDS)},
        }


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
