"""What all recognizers share: a tokenizer, error rates, and files that show the errors."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from motet.core.inference.model import chain_of
from motet.core.inference.task_names import model_class
from motet.core.metrics import ErrorRate, Metric
from motet.core.nn import Output
from motet.core.pretrained import Alphabet
from motet.core.runs.folder import RunFolder
from motet.core.tasks.base import TaskBrain
from motet.core.tasks.heads import check_pretrained_head
from motet.core.tasks.predictions import write_predictions
from motet.core.tasks.splits import Splits, chunk_seconds_for
from motet.core.text import SentencePiece
from motet.core.text.tokenizer import FILE_NAME
from motet.core.training.position import Stage
from motet.utils.errors import InputError
from motet.utils.files import checking_replacements

logger = logging.getLogger(__name__)
TRANSCRIPTS_SHOWN = 5
SHORTEST_CHUNK_SECONDS = 8


class RecognitionBrain(TaskBrain):
    """Trains a `Recognizer`. Its batches have `id`, `text` and `wav`.

    The YAML's `tokenizer` is either one that is ready, or a dict of `SentencePiece`'s settings,
    with which one is fitted to the training text.
    """

    required_keys = ("tokenizer",)
    _most_seconds = 20 * 60.0
    _reads_spans = True

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        if isinstance(hparams["tokenizer"], dict):
            hparams["tokenizer"] = _fitted_tokenizer(hparams, splits)
        tokenizer = hparams["tokenizer"]
        if isinstance(tokenizer, Alphabet):
            tokenizer.check_covers(splits["train"].column("text"))
        cls._resize(hparams["modules"], len(tokenizer))
        hparams.setdefault("chunk_seconds", chunk_seconds_for(splits, SHORTEST_CHUNK_SECONDS))
        super().prepare(hparams, splits)

    @classmethod
    def _resize(cls, modules: Mapping[str, nn.Module], tokens: int) -> None:
        """Size an `Output` at the chain's end, and each module with a role that has `resize`."""
        chain = chain_of(model_class(cls.task), modules)
        for name, module in modules.items():
            is_output = name == chain[-1] and isinstance(module, Output)
            if (is_output or name not in chain) and (resize := getattr(module, "resize", None)):
                resize(tokens)

    @classmethod
    def _check_targets(cls, hparams: Mapping[str, Any], splits: Splits) -> None:
        for key, dataset in (item for item in splits.items() if item[0] != "train"):
            try:
                texts = dataset.column("text")
            except InputError as error:
                raise InputError(
                    f"The {key} set has no transcripts. {error} If there are none, "
                    "`motet segment --model` can write a model's."
                ) from None
            if None in texts:
                raise InputError(
                    f"Utterance '{dataset.id_of(texts.index(None))}' of the {key} set has no text. "
                    "Fill it in, or remove the row."
                )
            if texts and not any(str(text).strip() for text in texts):
                raise InputError(
                    f"All transcripts of the {key} set are empty, so it can't be scored. "
                    "`motet transcribe` needs none."
                )

    def train_and_test(self, splits: Splits) -> None:
        options = self.run_opts
        is_untuned = options.test_only and not (self.checkpointer or options.init_from)
        check_pretrained_head(self.modules, getattr(self.hparams, "tokenizer", ()), is_untuned)
        super().train_and_test(splits)

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        self.error_rate, self.recordings = ErrorRate(), Metric()

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> Tensor:
        encoded, lengths = predictions
        if stage is not Stage.TRAIN:
            self.score(batch, self.decode(encoded, lengths, stage), stage)
        return self.task_model.loss(encoded, lengths, batch)

    def decode(self, log_probs: Tensor, lengths: Tensor, stage: Stage) -> list[str]:
        """The texts of what `compute_forward` gave. Only the test searches with a beam."""
        return self.task_model.decode(log_probs, lengths, greedy=stage is not Stage.TEST)

    def score(self, batch: Any, transcripts: list[str], stage: Stage) -> None:
        self.error_rate.append(batch.id, transcripts, batch.text)
        if stage is Stage.TEST:
            self.recordings.record(batch.id, batch.wav)

    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None = None
    ) -> dict[str, float] | None:
        if stage is Stage.TRAIN:
            return None
        if stage is Stage.TEST:
            self.write_results(self._write_transcripts)
            self._show_transcripts()
        summary = self.error_rate.summarize()
        return {"WER": summary["WER"], "CER": summary["CER"]}

    def _write_transcripts(self, folder: Path) -> None:
        self.error_rate.write_stats(folder / f"wer_{self._results_name}.txt")
        rows = ((a.id, a.reference, a.hypothesis) for a in self.error_rate.alignments)
        write_predictions(folder, self._results_name, rows, self.recordings)

    def _show_transcripts(self) -> None:
        alignments = self.error_rate.alignments
        for each in alignments[:: max(1, len(alignments) // TRANSCRIPTS_SHOWN)][:TRANSCRIPTS_SHOWN]:
            logger.info("%s\n  said:  %s\n  heard: %s", each.id, each.reference, each.hypothesis)


def _fitted_tokenizer(hparams: Mapping[str, Any], splits: Splits) -> SentencePiece:
    defaults = {"model_dir": Path(hparams["output_folder"], "tokenizer"), "vocab_size": None}
    # Other flags in a test must not replace the tokenizer that the run was trained with.
    is_only_scored = bool(RunFolder.active and RunFolder.active.is_only_scored)
    with checking_replacements(lambda file, _: not (is_only_scored and file.name == FILE_NAME)):
        return SentencePiece(annotation_train=splits["train"], **defaults | hparams["tokenizer"])
