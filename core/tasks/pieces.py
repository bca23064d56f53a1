"""Long recordings as several training examples, for tasks whose target holds for any stretch."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from motet.core.data import DynamicItemDataset
from motet.core.data.pipeline import DynamicItem
from motet.core.data.tables import take_rows, with_column
from motet.core.tasks.splits import Splits, chunk_seconds_for
from motet.core.tasks.waveforms import AudioReader, own_waveforms
from motet.utils.errors import InputError

PIECE_SECONDS = 10.0
SHORTEST_CHUNK_SECONDS = 30
PLACE = ("piece_offset", "piece_length")
# A user's steps make the whole recording, so they get these columns as they were before the cut.
WHOLE = {"id": "whole_id", "duration": "whole_duration"}


def cut_training_set(hparams: dict[str, Any], splits: Splits) -> None:
    """Cut its recordings to `piece_seconds` at most, and have the export hear the others whole."""
    seconds = hparams.get("piece_seconds", PIECE_SECONDS)
    if not isinstance(seconds, int | float) or not seconds >= 0.1:
        raise InputError(f"piece_seconds must be a number, at least 0.1, not {seconds!r}.")
    splits["train"] = _in_pieces(splits["train"], seconds)
    hparams.setdefault("chunk_seconds", chunk_seconds_for(splits, SHORTEST_CHUNK_SECONDS))


def add_audio(dataset: DynamicItemDataset, column: str, key: str, sample_rate: int) -> None:
    """Provide the samples of `column` as `key`: the row's piece, if the set is or will be cut."""
    if column not in own_waveforms(dataset):
        place = PLACE if PLACE[0] in dataset.table.column_names else ()
        dataset.add_dynamic_item(AudioReader(sample_rate), takes=[column, *place], provides=key)
    elif column != key:
        dataset.add_dynamic_item(lambda samples: samples, takes=column, provides=key)


def _in_pieces(dataset: DynamicItemDataset, seconds: float) -> DynamicItemDataset:
    counts = np.ceil(np.nan_to_num(dataset.durations) / seconds).clip(min=1).astype(int)
    if (counts == 1).all():
        return dataset
    rows = np.repeat(np.arange(len(dataset)), counts)
    numbers = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    lengths, is_cut = (dataset.durations / counts)[rows], counts[rows] > 1
    table = take_rows(dataset.table, rows)
    ids = zip(table["id"].to_pylist(), numbers, is_cut, strict=True)
    columns = {
        "id": [f"{id} (piece {number + 1})" if cut else id for id, number, cut in ids],
        "duration": lengths,
        "piece_offset": numbers * lengths,
        "piece_length": lengths * is_cut,
    }
    if own := own_waveforms(dataset):
        columns |= {whole: table[name] for name, whole in WHOLE.items()}
        columns |= {"piece_number": numbers, "piece_count": counts[rows]}
    for name, values in columns.items():
        table = with_column(table, name, values)
    pieces = dataset.with_table(table)
    pieces.steps = tuple(_for_pieces(step, WHOLE if own else {}) for step in dataset.steps)
    for key in own:
        pieces.add_dynamic_item(_piece, takes=[key, "piece_number", "piece_count"], provides=key)
    return pieces


def _for_pieces(step: DynamicItem, renamed: dict[str, str]) -> DynamicItem:
    if isinstance(step.func, AudioReader):
        return replace(step, takes=(step.takes[0], *PLACE))
    return replace(step, takes=tuple(renamed.get(key, key) for key in step.takes))


def _piece(samples: Tensor, number: int, count: int) -> Tensor:
    return samples.tensor_split(count)[number]
