"""A Scorer for each kind of model. Each gives the scores that the kind's Brain gives in a test."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import singledispatch
from statistics import fmean
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from motet.core.data.manifests.durations import audio_columns
from motet.core.data.tables import is_text
from motet.core.evaluation.base import Scorer, ScoringOptions
from motet.core.evaluation.noise import RunNoise
from motet.core.evaluation.own_task import OwnTaskScorer
from motet.core.inference.classifier import Classifier, Verifier
from motet.core.inference.enhancer import Enhancer
from motet.core.inference.model import Model
from motet.core.inference.recognizer import Recognizer
from motet.core.metrics import Classification, ErrorRate, Verification
from motet.core.nn import si_snr
from motet.core.tasks.labels import as_label, labels_of
from motet.core.tasks.mixtures import add_pairs
from motet.core.text import normalize_text
from motet.utils.errors import InputError

# No label is empty, so this guess is wrong for every utterance.
NO_LABEL = ""


@singledispatch
def scorer_for(model: Model, name: str, table: pa.Table, options: ScoringOptions) -> Scorer:
    """The Scorer that is registered for the model's class, or for the nearest of its bases."""
    return OwnTaskScorer(model, name, table, options)


@scorer_for.register(Recognizer)
class RecognitionScorer(Scorer):
    main_scores = ("WER", "CER", "SER")

    def prepare(self) -> None:
        if "text" not in self.data.table.column_names:
            names = ", ".join(self.data.table.column_names)
            raise InputError(
                f"It has no transcripts to score against, but only the columns {names}. "
                "Add a column 'text', or use `motet transcribe`."
            )
        self.references = [self._compared(text or "") for text in self.data.column("text")]
        empty = sum(not text.split() for text in self.references)
        if empty == len(self.ids):
            raise InputError("Its transcripts are all empty. Fill in the column 'text'.")
        if empty:
            self.warn(f"{self.share(empty)} have no text. Words heard in them count as errors.")

    def predict(self) -> Iterator[Any]:
        return self.model.transcribe_each(self.data.column("wav"))

    def summarize(self, results: list[Any]) -> dict[str, Any]:
        rates = ErrorRate()
        rates.append(self.ids, [self._compared(text or "") for text in results], self.references)
        return rates.summarize()

    def _compared(self, text: str) -> str:
        language = self.options.language
        is_folded = self.options.normalize or language
        return normalize_text(text, language, fold=True) if is_folded else str(text)


@scorer_for.register(Classifier)
class ClassificationScorer(Scorer):
    main_scores = ("accuracy", "F1")

    def prepare(self) -> None:
        known = set(self.model.labels)
        column = self.options.label_column or self.model.settings.get("label_column")
        self.labels = labels_of(self.data, column or self._column_with(known))
        unknown = Counter(label for label in self.labels if label not in known)
        names = f"{', '.join(sorted(unknown)):.200}"
        if unknown.total() == len(self.ids):
            raise InputError(
                f"The model knows none of its labels: {names}. It knows "
                f"{', '.join(self.model.labels):.200}. Name another column with --label_column."
            )
        if unknown:
            self.warn(
                f"{self.share(unknown.total())} have labels that the model lacks, which count as "
                f"errors: {names}."
            )

    def predict(self) -> Iterator[Any]:
        labels = self.model.classify_each(self.data.column("wav"))
        return (each if isinstance(each, InputError) else str(each) for each in labels)

    def summarize(self, results: list[Any]) -> dict[str, Any]:
        classes = Classification()
        classes.append(self.ids, [label or NO_LABEL for label in results], self.labels)
        return classes.summarize()

    def _column_with(self, known: set[str]) -> str:
        """For a model that records no column: `label`, unless just one other has its labels."""
        table = self.data.table
        fitting = [
            field.name
            for field in table.schema
            if (is_text(field.type) or pa.types.is_integer(field.type)) and field.name != "id"
            if not known.isdisjoint(map(as_label, table[field.name].to_pylist()))
        ]
        if len(fitting) != 1 or fitting == ["label"]:
            return "label"
        self.warn(f"Scoring against the column '{fitting[0]}', which has the model's labels.")
        return fitting[0]


@scorer_for.register(Verifier)
class VerificationScorer(Scorer):
    """The trials are all pairs of the set's utterances."""

    main_scores = ("EER", "minDCF", "threshold")

    def prepare(self) -> None:
        column = self.options.label_column or self.model.settings.get("label_column", "speaker")
        self.speakers = labels_of(self.data, column)
        if not 1 < len(set(self.speakers)) < len(self.speakers):
            raise InputError(
                "Verification needs two speakers, and two utterances by one of them. The column "
                f"'{column}' has {len(set(self.speakers)):,} for {len(self.ids):,} utterances."
            )

    def predict(self) -> Iterator[Any]:
        return self.model.embed_each(self.data.column("wav"))

    def summarize(self, results: list[Any]) -> dict[str, Any]:
        # Its cosine with every embedding is 0.
        blank = torch.zeros_like(next(each for each in results if each is not None))
        embeddings = torch.stack([blank if each is None else each for each in results])
        trials = Verification()
        trials.append(self.ids, embeddings, self.speakers)
        return trials.summarize()


@scorer_for.register(Enhancer)
class EnhancementScorer(Scorer):
    """Scores pairs of noisy and clean audio, or clean audio with the noise of the run's test."""

    main_scores = ("SI-SNR", "SI-SNRi")

    def audio_columns(self, table: pa.Table) -> Sequence[str]:
        return audio_columns(table) or super().audio_columns(table)

    def prepare(self) -> None:
        self.noise = None
        if self.audio_columns(self.data.table) == ["wav"]:
            self.noise = RunNoise(self.options.recipe, self.options.trust_code)
            self.warn(f"It has no noisy side, so noise is added as in {self.options.recipe}.")
        add_pairs(self.data, "test", self.noise.mix if self.noise else None, self.model.sample_rate)
        self._pair(0)

    def predict(self) -> Iterator[Any]:
        for row in range(len(self.ids)):
            noisy, clean = self._pair(row)
            try:
                yield _ratio(self.model.enhance(noisy), clean), _ratio(noisy, clean)
            except (InputError, RuntimeError) as error:
                yield InputError(str(error))

    def summarize(self, results: list[Any]) -> dict[str, Any]:
        # A recording that the model fails on stays as noisy as it was.
        ratios = [each or (_ratio(*self._pair(row)),) * 2 for row, each in enumerate(results)]
        return {
            "SI-SNR": fmean(after for after, _ in ratios),
            "SI-SNRi": fmean(after - before for after, before in ratios),
        }

    def _pair(self, row: int) -> tuple[Tensor, Tensor]:
        if self.noise:
            self.noise.seed_for(self.ids[row])
        try:
            item = self.data[row]
        except InputError as error:
            raise InputError(f"Utterance '{self.ids[row]}': {error}") from None
        return item["noisy"], item["clean"]


def _ratio(estimate: Tensor, clean: Tensor) -> float:
    return si_snr(estimate[None], clean[None], torch.tensor([len(clean)])).item()
