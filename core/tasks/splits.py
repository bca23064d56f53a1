"""The training, validation and test sets that a YAML names."""

import logging
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import DynamicItemDataset
from motet.core.data.split import stated_splits
from motet.core.tasks.datasets import dataset_of
from motet.core.tasks.older_splits import as_begun
from motet.utils.errors import InputError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
# By "train", "valid" and "test". Of named sets the first is that, and others are "test NAME".
Splits = dict[str, DynamicItemDataset]
PURPOSES = ("train", "valid", "test")
HoldOut = Callable[[Mapping[str, Any], DynamicItemDataset, float], list[pa.Table]]
LIMITS = ("min_seconds", "max_seconds")
BY_NAME = "{clean: a.csv, other: b.csv}"


def curriculum_in(hparams: Mapping[str, Any]) -> dict[str, Any]:
    """The limits on duration that change with the epoch, which are the loader's to apply."""
    limits = {key: hparams.get(key) for key in LIMITS}
    return {key: by for key, by in limits.items() if isinstance(by, Mapping) or callable(by)}


def chunk_seconds_for(splits: Splits, least: int) -> int:
    """The exported model hears these recordings whole, and cuts longer ones to that length."""
    longest = max(dataset.durations.max(initial=0) for dataset in splits.values())
    return max(least, int(longest) + 2)


def purpose_of(key: str) -> str:
    return key.partition(" ")[0]


def named_sources(hparams: Mapping[str, Any], purpose: str) -> dict[str, tuple[str | None, Any]]:
    """The name and the source of each set in `PURPOSE_data`, by its key in `Splits`."""
    given = hparams.get(f"{purpose}_data")
    if purpose != "train" and _is_list_of_paths(given):
        raise InputError(f"{purpose}_data takes one set, or several by name: {BY_NAME}.")
    if not isinstance(given, Mapping):
        return {} if given is None else {purpose: (None, given)}
    if purpose == "train":
        raise InputError("train_data takes one set. Join several with motet.core.data.mix.")
    sources: dict[str, tuple[str | None, Any]] = {}
    for name, source in given.items():
        if source is None and ":" in str(name):
            raise InputError(f"{purpose}_data needs a space after each name's colon: {BY_NAME}.")
        if not re.fullmatch(r"\w[\w.+-]*", str(name)) or (purpose, name) == ("test", "valid"):
            raise InputError(
                f"{purpose}_data can't have a set named '{name}'. Names go into those of files, "
                "so use letters, digits and hyphens. 'valid' stands for the validation set."
            )
        if source is not None:
            sources[f"{purpose} {name}" if sources else purpose] = str(name), source
    return sources


def sets_for(hparams: Mapping[str, Any], splits: Splits, purpose: str) -> Any:
    """As `fit` and `evaluate` take them: one dataset, or several by name."""
    named = {
        name: splits[key] for key, (name, _) in named_sources(hparams, purpose).items() if name
    }
    return named or splits[purpose]


def read_splits(
    hparams: Mapping[str, Any],
    hold_out: HoldOut,
    most_seconds: float = math.inf,
    stored: Mapping[str, str] | None = None,
) -> Splits:
    """From `train_data`, `valid_data` and `test_data`, which are manifests or datasets.

    A missing validation set is split off the training set by `hold_out`. There may be no test set.
    No utterance may last over `most_seconds`, unless the YAML's `max_seconds` allows it.
    `stored` has the fingerprints of the sets that a run began with, if it is to keep them.
    """
    given = {
        key: dataset_of(source, ".".join(filter(None, [f"{purpose}_data", name])), hparams)
        for purpose in PURPOSES
        for key, (name, source) in named_sources(hparams, purpose).items()
    }
    if "train" not in given:
        raise InputError("There is no train_data. Name a manifest with --train_data.")
    divide = partial(_divided, hparams=hparams, hold_out=hold_out, most_seconds=most_seconds)
    return as_begun(given, divide(_as_stated(given)), stored or {}, divide)


def _divided(
    splits: Splits, hparams: Mapping[str, Any], hold_out: HoldOut, most_seconds: float
) -> Splits:
    """With a validation set, and without the training utterances that are too short or long."""
    shortest, longest = (None if k in curriculum_in(hparams) else hparams.get(k) for k in LIMITS)
    splits = _without_overlong(splits, max(most_seconds, longest or 0))
    _warn_of_shared_audio(splits)
    if "valid" not in splits:
        fraction, whole = hparams.get("valid_fraction", 0.1), splits["train"]
        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise InputError(f"valid_fraction must lie between 0 and 1, not {fraction!r}.")
        parts = hold_out(hparams, whole, fraction)
        splits["train"], splits["valid"] = map(whole.with_table, parts)
        logger.info("Holding out %d training utterances for validation.", len(splits["valid"]))
    if shortest or longest:
        kept = splits["train"].filtered_by_duration(shortest, longest)
        if dropped := len(splits["train"]) - len(kept):
            logger.info("Leaving out %d training utterances for their duration.", dropped)
        splits["train"] = kept
    return splits


def _is_list_of_paths(given: Any) -> bool:
    return isinstance(given, list) and any(isinstance(item, str) for item in given)


def _as_stated(given: Splits) -> Splits:
    """A whole corpus, whose rows state their splits, serves as each set with only that part.

    As `train_data`, it also supplies the sets that weren't given.
    """
    splits = dict(given)
    for name, whole in given.items():
        parts = stated_splits(whole.table)
        sizes = ", ".join(f"{len(part):,} {split}" for split, part in parts.items())
        if "train" in parts and purpose_of(name) in parts:
            taken = [name, *(split for split in parts if name == "train" and split not in given)]
            splits |= {split: whole.with_table(parts[purpose_of(split)]) for split in taken}
            logger.info(
                "%s_data states its splits (%s), and supplies: %s.", name, sizes, ", ".join(taken)
            )
        elif parts and (name == "train" or "train" in parts):
            logger.warning(
                "%s_data states its splits (%s), but none for this purpose, so all are used.",
                *(name, sizes),
                extra=ON_ALL_RANKS,
            )
    return {
        key: splits[key] for purpose in PURPOSES for key in splits if purpose_of(key) == purpose
    }


def _without_overlong(splits: Splits, seconds: float) -> Splits:
    """One such recording would exhaust the memory, whatever the batch."""
    kept = dict(splits)
    for key, dataset in splits.items():
        if not (count := int((dataset.durations > seconds).sum())):
            continue
        row = int(dataset.durations.argmax())
        problem = (
            f"{count} utterances of the {key} set last over {seconds / 60:g} minutes, such as "
            f"'{dataset.id_of(row)}' ({dataset.durations[row] / 60:.0f} minutes)"
        )
        advice = (
            "Cut them with the columns `start` and `end` or by subtitles (--spans_from), or allow "
            "them with max_seconds."
        )
        if key != "train" or count == len(dataset):
            raise InputError(f"{problem}. {advice}")
        logger.warning("%s, and are left out. %s", problem, advice, extra=ON_ALL_RANKS)
        kept[key] = dataset.filtered_by_duration(max_seconds=seconds)
    return kept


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
