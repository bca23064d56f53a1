"""Ready-made functions for the loader's `weights` and `plan`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data.curriculum import ByEpoch, number_at
from motet.core.data.dataset import DynamicItemDataset
from motet.core.data.mixing import tempered
from motet.core.data.tables import codes_of
from motet.utils.errors import InputError, did_you_mean


class GroupWeights:
    """The loader's `weights`, by which each value of a column supplies a share of an epoch.

    Without `shares`, a group has the share that it has in the dataset. Each share, and the
    `temperature` that evens them out, may change with the epoch.

    >>> rows = [{"corpus": "read"}, {"corpus": "read"}, {"corpus": "calls"}]
    >>> weights = GroupWeights("corpus", {"read": 1, "calls": {1: 0, 3: 1}})
    >>> weights(rows, epoch=2).tolist(), weights(rows, epoch=3).tolist()
    ([0.5, 0.5, 0.0], [0.5, 0.5, 1.0])
    """

    def __init__(
        self,
        column: str = "corpus",
        shares: Mapping[Any, ByEpoch] | None = None,
        temperature: ByEpoch = 1.0,
    ) -> None:
        if not isinstance(shares, Mapping | None):
            raise InputError(f"shares must map each {column} to its share, not be {shares!r:.60}.")
        self.groups, self.temperature = _Groups(column), temperature
        self.shares = shares and {str(name): share for name, share in shares.items()}

    def __call__(self, dataset: Any, epoch: int) -> np.ndarray:
        names, codes = self.groups.of(dataset)
        # The loader multiplies the result by the dataset's own weights.
        totals = np.bincount(codes, getattr(dataset, "weights", None))
        shares = self._shares_of(names, epoch) if self.shares else totals
        shares = tempered(shares, number_at("temperature", self.temperature, epoch))
        return (shares / np.where(totals > 0, totals, np.inf))[codes]

    def _shares_of(self, names: list[str], epoch: int) -> np.ndarray:
        shares, column = self.shares or {}, self.groups.column
        for name in sorted(shares.keys() - set(names)):
            raise InputError(
                f"shares names '{name}', but no training utterance has that {column}."
                + (did_you_mean(name, names) or f" There are: {', '.join(names):.200}.")
            )
        for name in sorted(set(names) - shares.keys()):
            raise InputError(f"shares lacks the {column} '{name}'. Give it 0 to leave it out.")
        return np.array([number_at(f"The share of '{n}'", shares[n], epoch) or 0 for n in names])


class SpeakerBatches:
    """The loader's `plan`, whose every batch has `utterances` each of `speakers` speakers.

    An epoch has about every utterance once. Some come again to fill a speaker's last turn, and a
    speaker with more turns than there are batches supplies a part. Any `column` may group the rows.

    >>> rows = [{"speaker": name} for name in "aaaabbcc"]
    >>> batches = SpeakerBatches(speakers=2, utterances=2)(rows, seed=0, epoch=1)
    >>> sorted("".join(sorted(rows[row]["speaker"] for row in batch)) for batch in batches)
    ['aabb', 'aacc']
    """

    def __init__(self, speakers: int, utterances: int, column: str = "speaker") -> None:
        for name, value in ("speakers", speakers), ("utterances", utterances):
            if not isinstance(value, int) or value < 1:
                raise InputError(f"{name} must be a whole number, 1 or more, not {value!r}.")
        self.speakers, self.utterances, self.groups = speakers, utterances, _Groups(column)

    def __call__(self, dataset: Any, seed: int, epoch: int) -> np.ndarray:
        names, codes = self.groups.of(dataset)
        self._check(names, codes)
        random = np.random.default_rng([seed % 2**64, epoch % 2**64])
        codes = random.permutation(len(names))[codes]
        shuffled = random.permutation(len(codes))
        by_speaker, sizes = shuffled[np.argsort(codes[shuffled], kind="stable")], np.bincount(codes)
        speakers, numbers = self._turns(sizes, random)
        places = numbers[:, None] * self.utterances + np.arange(self.utterances)
        rows = by_speaker[(sizes.cumsum() - sizes)[speakers, None] + places % sizes[speakers, None]]
        return rows[self._deal(speakers, random)].reshape(-1, self.speakers * self.utterances)

    def _turns(self, sizes: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The speaker and the number of each turn, which is a speaker's part of one batch."""
        counts = -(-sizes // self.utterances)
        batches = counts.sum() // self.speakers
        while (fewer := np.minimum(counts, batches).sum() // self.speakers) < batches:
            batches = fewer
        counts = np.minimum(counts, batches)
        speakers = np.repeat(np.arange(len(counts)), counts)
        kept = np.sort(random.permutation(len(speakers))[: batches * self.speakers])
        return speakers[kept], kept - (counts.cumsum() - counts)[speakers[kept]]

    def _deal(self, speakers: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Each batch's turns. They come sorted by speaker, and each round gives every batch one."""
        rounds = np.arange(len(speakers)).reshape(self.speakers, -1)
        dealt = np.empty_like(rounds)
        for number, turns in enumerate(rounds):
            order = random.permutation(len(turns))
            if number:  # A speaker whose turns began in the last round needs other batches now.
                has_speaker = speakers[dealt[number - 1, order]] == speakers[turns[0]]
                order = order[np.argsort(has_speaker, kind="stable")]
            dealt[number, order] = turns
        return dealt.T

    def _check(self, names: list[str], codes: np.ndarray) -> None:
        column = self.groups.column
        if "" in names:
            count = np.count_nonzero(codes == names.index(""))
            raise InputError(f"{count} training utterances have no {column}. Fill it in.")
        if len(names) < self.speakers:
            raise InputError(
                f"A batch can't hold {self.speakers} speakers: the training set's column "
                f"'{column}' has only {len(names)}. Lower `speakers`."
            )


class _Groups:
    """A column's distinct values, and each row's number among them. A dataset is read once."""

    def __init__(self, column: str) -> None:
        self.column = column
        self._known: tuple[Any, list[str], np.ndarray] | None = None

    def of(self, dataset: Any) -> tuple[list[str], np.ndarray]:
        if self._known is None or self._known[0] is not dataset:
            texts = ["" if value is None else str(value) for value in self._values(dataset)]
            values = pa.chunked_array([texts], pa.string())
            self._known = dataset, pc.unique(values).to_pylist(), codes_of(values)
        return self._known[1:]

    def _values(self, dataset: Any) -> list[Any]:
        if isinstance(dataset, DynamicItemDataset):
            return dataset.column(self.column)
        if not isinstance(first := dataset[0], Mapping) or self.column not in first:
            raise InputError(f"The dataset's items must be dicts with the key '{self.column}'.")
        return [dataset[row][self.column] for row in range(len(dataset))]
