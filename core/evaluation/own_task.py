"""Scoring a user's own task, by its Model's `add_targets` and `score`."""

from collections.abc import Iterator
from typing import Any

import torch

from motet.core.data import PaddedBatch
from motet.core.evaluation.base import Scorer
from motet.core.metrics import Mean
from motet.core.tasks.pieces import add_audio
from motet.utils.errors import InputError
from motet.utils.seeds import seed_host


class OwnTaskScorer(Scorer):
    """Only the task could say what a miss scores, so an utterance that fails ends the scoring."""

    def prepare(self) -> None:
        self.main_scores = self.model.score_names
        if not self.main_scores:
            raise InputError(
                f"The task {type(self.model).__name__} has no scores. Give it `score_names` and "
                "a method `score`."
            )
        add_audio(self.data, "wav", "sig", self.model.sample_rate)
        self.model.add_targets(self.data, training=False)

    def predict(self) -> Iterator[Any]:
        for row, id in enumerate(self.ids):
            seed_host(0, "data", None, id)
            try:
                yield self._scores_of(PaddedBatch([self.data[row]]).to(self.model.device))
            except InputError as error:
                raise InputError(f"Utterance '{id}': {error}") from None

    def summarize(self, results: list[Any]) -> dict[str, Any]:
        means = {name: Mean() for name in self.main_scores}
        for scores in results:
            for name, mean in means.items():
                mean.append(scores[name])
        return {name: mean.summarize() for name, mean in means.items()}

    @torch.no_grad()
    def _scores_of(self, batch: PaddedBatch) -> Any:
        return self.model.score(self.model.decode(*self.model.encode(*batch.sig)), batch)
