"""Train on several corpora at once."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.dataset import DynamicItemDataset
from motet.core.data.manifests.names import WEIGHT
from motet.core.data.manifests.standard import duplicates
from motet.core.data.plan import check_weights
from motet.utils.errors import InputError
from motet.utils.files import PathLike

Corpus = DynamicItemDataset | PathLike


def mix(
    datasets: Sequence[Corpus] | Mapping[str, Corpus],
    weights: Sequence[float] | Mapping[str, float] | None = None,
    temperature: float = 1.0,
) -> DynamicItemDataset:
    """Join datasets or manifests, so that each supplies its weight's share of an epoch's rows.

    The column `corpus` holds each row's dataset, by name or number. If ids collide, all get that
    as a prefix. The weights are the corpora's sizes by default, so every row comes once an epoch.
    Each is raised to the power `1 / temperature`: the higher that is, the more even the shares.

    >>> small, large = (DynamicItemDataset([{"text": "go"}] * rows) for rows in (1, 4))
    >>> mixed = mix({"small": small, "large": large}, [1, 1])
    >>> mixed.id_of(0), mixed.weights.tolist()
    ('small/0', [1.0, 0.25, 0.25, 0.25, 0.25])
    """
    named = datasets if isinstance(datasets, Mapping) else dict(enumerate(datasets))
    parts = {str(name): _dataset_of(corpus) for name, corpus in named.items()}
    pipelines = [(part.steps, part.output_keys) for part in parts.values()]
    if not parts or any(pipeline != pipelines[0] for pipeline in pipelines):
        raise InputError(
            "Mix one or more datasets that have the same steps and output keys, or add those to "
            "the mixture. A step can take 'corpus' to tell its rows apart."
        )
    table = tables.concatenate(
        [
            tables.with_column(part.table, "corpus", pa.repeat(name, len(part)))
            for name, part in parts.items()
        ]
    )
    if duplicates(table["id"]):
        ids = pc.binary_join_element_wise(table["corpus"], table["id"].cast(pa.string()), "/")
        table = tables.with_column(table, "id", ids)
    mixed = next(iter(parts.values())).with_table(table)
    if weights is None and temperature == 1 and WEIGHT not in table.column_names:
        return mixed
    shares = [len(part) for part in parts.values()] if weights is None else weights
    return mixed.weighted(_row_weights(parts, shares, temperature))


def tempered(shares: np.ndarray, temperature: float | None) -> np.ndarray:
    """Each share to the power `1 / temperature`, up to a common factor. A share of 0 stays 0."""
    if not isinstance(temperature, int | float) or not temperature > 0:
        raise InputError(f"temperature must be a number above 0, not {temperature!r}.")
    if temperature == 1 or not shares.any():
        return shares
    check_weights(shares)
    return (shares / shares.max()) ** (1 / temperature) * (shares > 0)


def _dataset_of(corpus: Corpus) -> DynamicItemDataset:
    if isinstance(corpus, DynamicItemDataset):
        return corpus
    return DynamicItemDataset.from_manifest(corpus)


def _row_weights(
    parts: dict[str, DynamicItemDataset],
    weights: Sequence[float] | Mapping[str, float],
    temperature: float,
) -> np.ndarray:
    shares = weights if isinstance(weights, Mapping) else dict(zip(parts, weights, strict=False))
    if len(weights) != len(parts) or shares.keys() != parts.keys():
        raise InputError(f"Give one weight for each of the corpora {', '.join(parts)}.")
    if not all(isinstance(share, Real) for share in shares.values()):
        raise InputError(
            f"The corpora's weights must be numbers, not {weights!r:.80}. For shares that change "
            "with the epoch, give the loader a GroupWeights as its `weights`."
        )
    evened = tempered(np.array([shares[name] for name in parts], float), temperature)
    rows = []
    for (name, part), share in zip(parts.items(), evened, strict=True):
        own = np.ones(len(part)) if part.weights is None else part.weights
        if share and not own.any():
            raise InputError(f"The corpus {name} has a weight, but no utterances to draw.")
        rows.append(share * own / (own.sum() or 1))
    return np.concatenate(rows)
