"""Train on several corpora at once."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.dataset import DynamicItemDataset
from motet.core.data.manifests.names import WEIGHT
from motet.core.data.manifests.standard import duplicates
from motet.utils.errors import InputError


def mix(
    datasets: Sequence[DynamicItemDataset] | Mapping[str, DynamicItemDataset],
    weights: Sequence[float] | Mapping[str, float] | None = None,
) -> DynamicItemDataset:
    """Join datasets, so that each supplies its weight's share of an epoch's utterances.

    The column `corpus` holds each row's dataset, by name or number. If ids collide, all get that
    as a prefix. Without weights, every row comes once an epoch.

    >>> small, large = (DynamicItemDataset([{"text": "go"}] * rows) for rows in (1, 4))
    >>> mixed = mix({"small": small, "large": large}, [1, 1])
    >>> mixed.id_of(0), mixed.weights.tolist()
    ('small/0', [1.0, 0.25, 0.25, 0.25, 0.25])
    """
    named = datasets if isinstance(datasets, Mapping) else dict(enumerate(datasets))
    parts = {str(name): dataset for name, dataset in named.items()}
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
    if weights is None and WEIGHT not in table.column_names:
        return mixed
    shares = [len(part) for part in parts.values()] if weights is None else weights
    return mixed.weighted(_row_weights(parts, shares))


def _row_weights(
    parts: dict[str, DynamicItemDataset], weights: Sequence[float] | Mapping[str, float]
) -> np.ndarray:
    shares = weights if isinstance(weights, Mapping) else dict(zip(parts, weights, strict=False))
    if len(weights) != len(parts) or shares.keys() != parts.keys():
        raise InputError(f"Give one weight for each of the corpora {', '.join(parts)}.")
    rows = []
    for name, part in parts.items():
        own = np.ones(len(part)) if part.weights is None else part.weights
        if shares[name] and not own.any():
            raise InputError(f"The corpus {name} has a weight, but no utterances to draw.")
        rows.append(shares[name] * own / (own.sum() or 1))
    return np.concatenate(rows)
