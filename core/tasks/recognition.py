"""What all recognizers share: error rates, and the files that show where the errors are."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from motet.core.metrics import ErrorRate, Metric
from motet.core.tasks.base import TaskBrain
from motet.core.tasks.predictions import write_predictions
from motet.core.tasks.splits import Splits
from motet.core.training.position import Stage
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)
TRANSCRIPTS_SHOWN = 5


class RecognitionBrain(TaskBrain):
    """Its batches have `id`, `text` and `wav`. A subclass passes its transcripts to `score`."""

    @classmethod
    def _check_targets(cls, hparams: Mapping[str, Any], splits: Splits) -> None:
        for key, dataset in (item for item in splits.items() if item[0] != "train"):
            try:
                texts = dataset.column("text")
            except InputError as error:
                raise InputError(f"The {key} set has no transcripts. {error}") from None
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

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        self.error_rate, self.recordings = ErrorRate(), Metric()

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
