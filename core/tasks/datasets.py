"""Turns what a YAML gives as data into a dataset with durations: a manifest, or a user's own."""

import os
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from torch.utils.data import IterableDataset
from tqdm import tqdm

from motet.core.data import AudioError, DynamicItemDataset, read_manifest
from motet.core.data.manifests.durations import audio_columns, warn_of
from motet.core.data.manifests.read import table_of
from motet.core.data.tables import with_column
from motet.core.tasks.waveforms import (
    RATE_KEYS,
    WAVEFORM_KEYS,
    Waveform,
    own_waveforms,
    with_waveforms,
)
from motet.utils.errors import InputError
from motet.utils.seeds import seed_host

Result = TypeVar("Result")
OTHER_NAMES_OF_SIG = ("wav", "audio")


def dataset_of(source: Any, name: str, hparams: Mapping[str, Any]) -> DynamicItemDataset:
    """`source` is a manifest, a DynamicItemDataset, or any dataset of dicts that has an index."""
    if isinstance(source, str | os.PathLike):
        source = read_manifest(source, hparams.get("data_root"))
    if isinstance(source, pa.Table):
        source = DynamicItemDataset(source)
    rate, seed = hparams.get("sample_rate", 0), hparams.get("seed")
    try:
        if not isinstance(source, DynamicItemDataset):
            source = _from_items(source, rate, seed)
        dataset = with_waveforms(source, rate)
        return _with_durations(dataset, name, rate, seed) if own_waveforms(dataset) else dataset
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _from_items(items: Any, rate: int, seed: object) -> DynamicItemDataset:
    """Texts and numbers are read once, into columns. Arrays come from the item at each use."""
    _check_indexable(items)
    rows = range(len(items))

    def item_at(row: int) -> dict[str, Any]:
        return _converted(items[row], rate)

    [first] = _each_row(item_at, [0], seed)
    if not (audio := [key for key in WAVEFORM_KEYS if _is_array(first.get(key))]):
        if not audio_columns(table_of([first])):
            raise InputError(
                f"Its items have no audio, only: {', '.join(map(str, first))}. "
                "Give each its samples as 'sig', or a path as 'wav'."
            )
        return DynamicItemDataset(_each_row(item_at, rows, seed))

    def columns_at(row: int) -> dict[str, Any]:
        item = item_at(row)
        plain = {key: value for key, value in item.items() if isinstance(value, str | int | float)}
        return plain | {"duration": len(Waveform(audio[0], rate)(item.get(audio[0]))) / rate}

    dataset = DynamicItemDataset(_each_row(columns_at, rows, seed))
    dataset = dataset.with_table(with_column(dataset.table, "item_number", np.arange(len(rows))))
    dataset.add_dynamic_item(item_at, takes="item_number", provides="whole_item")
    for key, value in first.items():
        if not isinstance(value, str | int | float | None):
            dataset.add_dynamic_item(itemgetter(key), takes="whole_item", provides=key)
    return dataset


def _check_indexable(items: Any) -> None:
    has_index = hasattr(items, "__getitem__") and hasattr(items, "__len__")
    if not has_index or isinstance(items, IterableDataset | Mapping):
        raise InputError(
            "Give a manifest, or a list or dataset of dicts that has an index and a length. "
            f"This is a {type(items).__name__}."
        )
    if not len(items):
        raise InputError("The dataset is empty.")


def _converted(item: Any, rate: int) -> dict[str, Any]:
    """With plain numbers and texts, and with waveforms as the Brains take them."""
    if not isinstance(item, Mapping):
        raise InputError(
            f"An item must be a dict, such as of 'sig' and 'text', not {item!r:.60}."
            + " To join manifests, use motet.core.data.mix." * isinstance(item, str)
        )
    fields = {key: _plain(value) for key, value in item.items()}
    for name in OTHER_NAMES_OF_SIG:
        if _is_array(fields.get(name)):
            fields.setdefault("sig", fields.pop(name))
    stated_rate = next((fields[key] for key in RATE_KEYS if key in fields), None)
    audio = [key for key in WAVEFORM_KEYS if _is_array(fields.get(key))]
    return fields | {key: Waveform(key, rate)(fields[key], stated_rate) for key in audio}


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_array(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "array" in value
    return isinstance(value, list) or hasattr(value, "shape")


def _with_durations(
    dataset: DynamicItemDataset, name: str, rate: int, seed: object
) -> DynamicItemDataset:
    """Compute the waveforms whose durations aren't known. Bad audio is left for training."""
    is_known = "duration" in dataset.table.column_names
    durations = np.array(dataset.durations) if is_known else np.zeros(len(dataset))
    errors: list[AudioError] = []

    def measure(row: int) -> float:
        try:
            return len(dataset[row]["audio"]) / rate
        except AudioError as error:
            errors.append(AudioError(str(error), error.kind))
            return 0.0

    with dataset.output_keys_as({"audio": own_waveforms(dataset)[-1]}):
        rows = np.flatnonzero(durations == 0).tolist()
        durations[rows] = _each_row(measure, rows, seed)
    if errors and len(errors) == len(dataset):
        raise InputError(f"None of its audio can be read. {errors[0]}")
    warn_of(errors, name)
    return dataset.with_table(with_column(dataset.table, "duration", durations))


def _each_row(work: Callable[[int], Result], rows: Iterable[int], seed: object) -> list[Result]:
    """Seeded, so that a dataset that draws random numbers looks the same to every rank."""
    results = []
    for row in tqdm(rows, desc="Measuring", delay=0.5, disable=None, leave=False):
        seed_host(seed, "measuring", row)
        try:
            results.append(work(row))
        except InputError as error:
            raise InputError(f"Row {row}: {error}") from None
    return results
