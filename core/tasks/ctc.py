"""Speech recognition with CTC."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from motet.core.inference.model import CHUNK_SECONDS
from motet.core.nn import Output, ctc_greedy_decode, ctc_loss, run_chain
from motet.core.tasks.recognition import RecognitionBrain
from motet.core.tasks.splits import Splits
from motet.core.text import SentencePiece
from motet.core.training.progress import Stage

SHORTEST_CHUNK_SECONDS = 8


class CTCBrain(RecognitionBrain):
    """Its `modules` run in order, from the waveform to each frame's scores for the tokens.

    The YAML's `tokenizer` is either one that is ready, or a dict of `SentencePiece`'s settings,
    with which one is fitted to the training text. A `decoder` replaces greedy decoding in the test.
    """

    task = "ctc"
    required_keys = ("tokenizer",)

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        if isinstance(settings := hparams["tokenizer"], dict):
            defaults = {
                "model_dir": Path(hparams["output_folder"], "tokenizer"),
                "vocab_size": None,
            }
            hparams["tokenizer"] = SentencePiece(
                annotation_train=splits["train"], **defaults | settings
            )
        tokenizer = hparams["tokenizer"]
        *_, last = hparams["modules"].values()
        if isinstance(last, Output):
            last.resize(len(tokenizer))
        # The exported model hears these whole, and cuts longer recordings to a familiar length.
        longest = max(dataset.durations.max(initial=0) for dataset in splits.values())
        hparams.setdefault("chunk_seconds", max(SHORTEST_CHUNK_SECONDS, int(longest) + 2))

        def encode(text: str) -> Tensor:
            return torch.tensor(tokenizer.encode(text), dtype=torch.int64)

        for dataset in splits.values():
            dataset.add_dynamic_item(encode, takes="text", provides="tokens")
            dataset.set_output_keys(["id", "wav", "sig", "text", "tokens"])

    def compute_forward(self, batch: Any, stage: Stage) -> tuple[Tensor, Tensor]:
        logits, lengths = run_chain(self.modules, *self.augmented(batch.sig, stage))
        return logits.float().log_softmax(-1), lengths

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> Tensor:
        if stage is not Stage.TRAIN:
            self.score(batch, self.decode(*predictions, stage), stage)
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
