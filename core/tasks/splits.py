"""The training, validation and test sets that a YAML names."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import DynamicItemDataset, read_manifest
from motet.core.data.split import stated_splits
from motet.utils.errors import InputError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
Splits = dict[str, DynamicItemDataset]
HoldOut = Callable[[Mapping[str, Any], DynamicItemDataset, float], list[pa.Table]]


def chunk_seconds_for(splits: Splits, least: int) -> int:
    """The exported model hears these recordings whole, and cuts longer ones to that length."""
    longest = max(dataset.durations.max(initial=0) for dataset in splits.values())
    return max(least, int(longest) + 2)


def read_splits(hparams: Mapping[str, Any], hold_out: HoldOut) -> Splits:
    """From `train_data`, `valid_data` and `test_data`, which are manifests or datasets.

    A missing validation set is split off the training set by `hold_out`. There may be no test set.
    """
    splits = {}
    for name in ("train", "valid", "test"):
        source = hparams.get(f"{name}_data")
        if isinstance(source, DynamicItemDataset):
            splits[name] = source
        elif source is not None:
            splits[name] = DynamicItemDataset(read_manifest(source, hparams.get("data_root")))
    if "train" not in splits:
        raise InputError("There is no train_data. Name a manifest with --train_data.")
    splits = _as_stated(splits)
    _warn_of_shared_audio(splits)
    if "valid" not in splits:
        fraction, whole = hparams.get("valid_fraction", 0.1), splits["train"]
        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise InputError(f"valid_fraction must lie between 0 and 1, not {fraction!r}.")
        parts = hold_out(hparams, whole, fraction)
        splits["train"], splits["valid"] = map(whole.with_table, parts)
        logger.info("Holding out %d training utterances for validation.", len(splits["valid"]))
    shortest, longest = hparams.get("min_seconds"), hparams.get("max_seconds")
    if shortest or longest:
        kept = splits["train"].filtered_by_duration(shortest, longest)
        if dropped := len(splits["train"]) - len(kept):
            logger.info("Leaving out %d training utterances for their duration.", dropped)
        splits["train"] = kept
    return splits


def _as_stated(given: Splits) -> Splits:
    """A whole corpus, whose rows state their splits, serves as each set with only that part.

    As `train_data`, it also supplies the sets that weren't given.
    """
    splits = dict(given)
    for name, whole in given.items():
        parts = stated_splits(whole.table)
        sizes = ", ".join(f"{len(part):,} {split}" for split, part in parts.items())
        if "train" in parts and name in parts:
            taken = [name, *(split for split in parts if name == "train" and split not in given)]
            splits |= {split: whole.with_table(parts[split]) for split in taken}
            logger.info(
                "%s_data states its splits (%s), and supplies: %s.", name, sizes, ", ".join(taken)
            )
        elif parts and (name == "train" or "train" in parts):
            logger.warning(
                "%s_data states its splits (%s), but none for this purpose, so all are used.",
                *(name, sizes),
                extra=ON_ALL_RANKS,
            )
    return {name: splits[name] for name in ("train", "valid", "test") if name in splits}


def _warn_of_shared_audio(splits: Splits) -> None:
    """Segments of one file may rightly lie in several splits, so only whole files count."""
    files = {
        name: dataset.table["wav"]
        for name, dataset in splits.items()
        if "wav" in dataset.table.column_names and not pa.types.is_nested(dataset.table["wav"].type)
    }
    for name in sorted(files.keys() - {"train"}) if "train" in files else ():
        if shared := pc.sum(pc.is_in(files["train"], value_set=files[name])).as_py():
            logger.warning(
                "%d training recordings are in %s_data too, so its scores will flatter the model.",
                shared,
                name,
                extra=ON_ALL_RANKS,
            )
