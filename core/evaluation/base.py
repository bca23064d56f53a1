"""What scoring shares for all kinds of model: checking the audio, and counting failures."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from motet.core.data import AudioError, DynamicItemDataset, audio_info
from motet.core.data.manifests.durations import map_audio
from motet.core.data.tables import with_column
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoringOptions:
    """Each kind of model reads those that concern it."""

    normalize: bool = False
    language: str | None = None
    label_column: str | None = None
    skip_bad_audio: bool = False
    # The recipe of the run that the model lies in, and whether its classes may be built.
    recipe: Path | None = None
    trust_code: bool = False


class Scorer:
    """Scores one model on one set. Making one checks the set, and `run` does the long work."""

    # The scores that a table shows.
    main_scores: tuple[str, ...]

    def __init__(self, model: Any, name: str, table: pa.Table, options: ScoringOptions) -> None:
        self.model, self.name, self.options = model, name, options
        if not len(table):
            raise InputError("It has no utterances.")
        self.data = DynamicItemDataset(self._with_readable_audio(table))
        self.skipped = len(table) - len(self.data)
        self.ids: list[str] = self.data.column("id")
        self.prepare()

    def audio_columns(self, table: pa.Table) -> Sequence[str]:
        if "wav" not in table.column_names:
            raise InputError("It lists no audio. A manifest names it in the column 'wav'.")
        return ["wav"]

    def prepare(self) -> None:
        """Read the references from `self.data`, and raise if they can't serve."""
        raise NotImplementedError

    def predict(self) -> Iterator[Any]:
        """Each row's result in turn, or the InputError that it met."""
        raise NotImplementedError

    def summarize(self, results: list[Any]) -> dict[str, Any]:
        """The scores. Where the model failed the result is None, which must count against it."""
        raise NotImplementedError

    def run(self) -> dict[str, Any]:
        bar = tqdm(self.predict(), self.name, len(self.ids), leave=False, disable=None)
        results = dict(zip(self.ids, bar, strict=True))
        failures = {id: each for id, each in results.items() if isinstance(each, InputError)}
        if len(failures) == len(results):
            raise InputError(f"No utterance gave a result. {results[self.ids[0]]}")
        if failures:
            id, error = next(iter(failures.items()))
            self.warn(f"{self.share(len(failures))} gave no result, and are scored as misses.")
            self.warn(f"The first is '{id}': {error}")
        scores = self.summarize([None if id in failures else each for id, each in results.items()])
        counts = {"utterances": len(results), "failed": len(failures), "skipped": self.skipped}
        return scores | counts

    def warn(self, message: str) -> None:
        logger.warning("%s: %s", self.name, message)

    def share(self, count: int) -> str:
        return f"{count:,} of {len(self.ids):,} utterances"

    def _with_readable_audio(self, table: pa.Table) -> pa.Table:
        """Looks at every file's header, even where the manifest states a duration."""
        errors: dict[int, AudioError] = {}
        seconds = np.zeros(len(table))
        for column in self.audio_columns(table):
            for row, found in enumerate(map_audio(_duration, table[column], "Checking")):
                if isinstance(found, AudioError):
                    errors.setdefault(row, found)
                else:
                    seconds[row] = found
        table = with_column(table, "duration", seconds)
        if not errors:
            return table
        first = errors[min(errors)]
        if len(errors) == len(table):
            raise InputError(
                f"None of its audio can be read. {first} Relative paths start at --data_root if "
                "it is given, and else at the manifest's folder."
            )
        problem = f"The audio of {len(errors):,} of {len(table):,} utterances can't be read"
        if not self.options.skip_bad_audio:
            raise InputError(
                f"{problem}. {first}\n"
                "`motet check` finds all such files; --on_bad_audio skip leaves them out."
            )
        self.warn(f"{problem}, and they are left out. {first}")
        return table.filter([row not in errors for row in range(len(table))])


def _duration(source: Any) -> float | AudioError:
    try:
        return audio_info(source).duration
    except AudioError as error:
        return AudioError(str(error), error.kind)  # Without its traceback, which holds memory.
