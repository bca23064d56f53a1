"""One label for each recording, and speaker verification by the embeddings that this learns."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from torch import Tensor

from motet.core.data import DynamicItemDataset
from motet.core.inference.classifier import UNKNOWN
from motet.core.metrics import Classification, Metric, Verification
from motet.core.nn import Output
from motet.core.tasks.base import TaskBrain
from motet.core.tasks.labels import as_label, labels_of, spelling_in, split_by_label
from motet.core.tasks.pieces import cut_training_set
from motet.core.tasks.predictions import write_predictions
from motet.core.tasks.splits import Splits, purpose_of
from motet.core.text import CategoricalEncoder
from motet.core.training.position import Stage
from motet.utils.errors import InputError
from motet.utils.files import write_json

logger = logging.getLogger(__name__)


def _labels_in(splits: Splits, name: str, column: str) -> list[str]:
    try:
        return labels_of(splits[name], column)
    except InputError as error:
        raise InputError(f"The {name} set: {error}") from None


class EmbeddingBrain(TaskBrain):
    """Its `modules` run in order to an embedding, which the last of them turns into logits."""

    label_column: ClassVar[str]

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        column = hparams.get("label_column", cls.label_column)
        found = {name: set(_labels_in(splits, name, column)) for name in splits}
        if len(found["train"]) < 2:
            raise InputError(
                f"Training needs at least two labels, but the column '{column}' has only "
                f"{sorted(found['train'])}."
            )
        cls.check_labels(found)
        labels = hparams["labels"] = CategoricalEncoder(found["train"])
        *_, last = hparams["modules"].values()
        if isinstance(last, Output):
            last.resize(len(labels))

        def encode(value: Any) -> tuple[str, int]:
            return as_label(value), labels.lab2ind.get(as_label(value), UNKNOWN)

        cut_training_set(hparams, splits)
        for dataset in splits.values():
            dataset.add_dynamic_item(encode, spelling_in(dataset, column), ["label", "target"])
            dataset.set_output_keys(["id", "wav", "sig", "label", "target"])
        if strength := hparams.get("balance"):
            splits["train"] = splits["train"].balanced("target", strength)

    @classmethod
    def check_labels(cls, found: Mapping[str, set[str]]) -> None:
        """Say what would spoil the scores, given each split's labels."""
        raise NotImplementedError

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> Tensor:
        if stage is not Stage.TRAIN:
            self.score(batch, *predictions)
        return self.task_model.loss(*predictions, batch, training=stage is Stage.TRAIN)

    def loss_weight(self, batch: Any) -> float:
        return sum(label in self.hparams.labels.lab2ind for label in batch.label)

    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None = None
    ) -> dict[str, float] | None:
        return None if stage is Stage.TRAIN else self.conclude(stage, epoch)

    def score(self, batch: Any, embeddings: Tensor, logits: Tensor) -> None:
        """Add an evaluation batch to the metrics."""
        raise NotImplementedError

    def conclude(self, stage: Stage, epoch: int | None) -> dict[str, float]:
        """An evaluation's scores, from the merged metrics."""
        raise NotImplementedError

    def export_parts(self) -> dict[str, Any]:
        return {
            "assets": {"labels": self.hparams.labels},
            "settings": {
                "chunk_seconds": self.hparams.chunk_seconds,
                "label_column": getattr(self.hparams, "label_column", self.label_column),
            },
        }


class ClassificationBrain(EmbeddingBrain):
    """Learns the `label` column, and reports `accuracy` and the mean of the classes' `F1`."""

    task = "classification"
    label_column = "label"

    @classmethod
    def hold_out(
        cls, hparams: Mapping[str, Any], dataset: DynamicItemDataset, fraction: float
    ) -> list[pa.Table]:
        labels = labels_of(dataset, hparams.get("label_column", cls.label_column))
        return split_by_label(dataset.table, labels, fraction)

    @classmethod
    def check_labels(cls, found: Mapping[str, set[str]]) -> None:
        for split, labels in found.items():
            unknown = sorted(labels - found["train"])
            if unknown and len(unknown) == len(labels):
                raise InputError(
                    f"The {split} set has none of the training labels, so it can't be scored. It "
                    f"has {', '.join(unknown):.100}, and training has "
                    f"{', '.join(sorted(found['train'])):.100}. Spell them alike."
                )
            if unknown:
                logger.warning(
                    "The %s set has labels that training lacks, which count as errors: %.200s.",
                    split,
                    ", ".join(unknown),
                )

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        self.classes, self.recordings = Classification(), Metric()

    def score(self, batch: Any, embeddings: Tensor, logits: Tensor) -> None:
        self.classes.append(batch.id, self.task_model.decode(embeddings, logits), batch.label)
        self.recordings.record(batch.id, batch.wav)

    def conclude(self, stage: Stage, epoch: int | None) -> dict[str, float]:
        if stage is Stage.TEST:
            self.write_results(self._write_labels)
        summary = self.classes.summarize()
        return {"accuracy": summary["accuracy"], "F1": summary["F1"]}

    def _write_labels(self, folder: Path) -> None:
        write_json(folder / f"classes_{self._results_name}.json", self.classes.summarize())
        rows = ((id, target, guess) for id, guess, target in self.classes.records)
        write_predictions(folder, self._results_name, rows, self.recordings)


class VerificationBrain(EmbeddingBrain):
    """Learns the training speakers, and is scored on all pairs of other speakers' utterances."""

    task = "verification"
    label_column = "speaker"

    @classmethod
    def _check_targets(cls, hparams: Mapping[str, Any], splits: Splits) -> None:
        for name in (name for name in splits if name != "train"):
            speakers = _labels_in(splits, name, hparams.get("label_column", cls.label_column))
            if len(set(speakers)) == len(speakers) > 1:
                raise InputError(
                    f"No speaker of the {name} set has two utterances, so there is no pair to "
                    f"accept. Name a --{purpose_of(name)}_data that has some."
                )

    @classmethod
    def check_labels(cls, found: Mapping[str, set[str]]) -> None:
        for split, speakers in found.items():
            if len(speakers) < 2:
                raise InputError(
                    f"Verification needs at least two speakers in the {split} set. "
                    f"Name a --{purpose_of(split)}_data that has them."
                )

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        self.trials = Verification()

    def score(self, batch: Any, embeddings: Tensor, logits: Tensor) -> None:
        self.trials.append(batch.id, embeddings, batch.label)

    def conclude(self, stage: Stage, epoch: int | None) -> dict[str, float]:
        summary = self.trials.summarize()
        # New speakers have no class, and so no cross-entropy.
        scores = {"loss": summary["EER"] / 100}
        scores |= {name: summary[name] for name in ("EER", "minDCF", "threshold")}
        if stage is Stage.VALID:
            # The first set's stay.
            self.state.setdefault("validations", {}).setdefault(
                f"update {self.optimizer_step}", scores
            )
        return scores

    def export(self, folder: Path, **options: Any) -> None:
        """The model decides by the threshold of its weights' validation, never by the test's."""
        if "scores" in options:
            record, validations = self.test_record, self.state.get("validations", {})
            by_epoch = validations.get(record["epoch"])  # As Motet 0.1 kept them.
            valid = validations.get(f"update {record['optimizer_step']}", by_epoch)
            options["scores"] = ({"valid": valid} if valid else {}) | options["scores"]
        super().export(folder, **options)
