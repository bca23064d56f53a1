"""Datasets that bring their own waveforms, from a step or as arrays, in place of `wav` paths."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from motet.core.data import AudioError, DynamicItemDataset, read_audio
from motet.core.data.audio import resampler
from motet.core.data.pipeline import DynamicItem
from motet.core.data.tables import is_list
from motet.utils.errors import InputError

WAVEFORM_KEYS = ("sig", "noisy", "clean")
RATE_KEYS = ("sample_rate", "sampling_rate")
MOST_CHANNELS = 16


@dataclass(frozen=True)
class Waveform:
    """A step that turns a user's array into mono float32 samples at the recipe's rate."""

    key: str
    sample_rate: int

    def __call__(self, value: Any, stated_rate: Any = None) -> Tensor:
        if isinstance(value, Mapping) and "array" in value:  # As Hugging Face's datasets give it.
            value, stated_rate = value["array"], value.get("sampling_rate", stated_rate)
        samples = self._as_floats(value)
        if not samples.numel():
            raise AudioError(f"'{self.key}' is empty.", "empty")
        if samples.ndim == 2 and min(samples.shape) <= MOST_CHANNELS:
            samples = samples.mean(int(np.argmin(samples.shape)))
        if samples.ndim != 1:
            raise InputError(
                f"'{self.key}' has the shape {tuple(samples.shape)}, but must be a waveform. "
                "Compute features in the modules."
            )
        if not samples.isfinite().all():
            raise AudioError(f"'{self.key}' holds samples that are NaN or infinite.", "non-finite")
        rate = int(stated_rate or self.sample_rate)
        return samples if rate == self.sample_rate else resampler(rate, self.sample_rate)(samples)

    def _as_floats(self, value: Any) -> Tensor:
        wanted = f"'{self.key}' must be an array of floats from -1 to 1"
        try:
            samples = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        except (TypeError, ValueError):
            raise InputError(f"{wanted}, not {value!r:.60}.") from None
        if not samples.is_floating_point():
            raise InputError(f"{wanted}, not of whole numbers. Divide 16-bit samples by 32768.")
        return samples.detach().float()


@dataclass(frozen=True)
class AudioReader:
    """A step that reads a file, or a piece of it, at the recipe's rate."""

    sample_rate: int

    def __call__(self, source: Any, offset: float = 0.0, seconds: float = 0.0) -> Tensor:
        return read_audio(source, self.sample_rate, offset=offset, duration=seconds or None)


def own_waveforms(dataset: DynamicItemDataset) -> list[str]:
    """The keys that `with_waveforms` has found to hold the user's own audio."""
    return [step.func.key for step in dataset.steps if isinstance(step.func, Waveform)]


def with_waveforms(dataset: DynamicItemDataset, sample_rate: int) -> DynamicItemDataset:
    """A copy whose own waveforms are checked and converted, or the dataset if it has none."""
    if any(isinstance(step.func, AudioReader | Waveform) for step in dataset.steps):
        return dataset
    table, provided = dataset.table, {key for step in dataset.steps for key in step.keys}
    arrays = {field.name for field in table.schema if is_list(field.type)}
    if not (keys := {key for key in WAVEFORM_KEYS if key in provided | arrays}):
        return dataset
    first = []
    makes_sig = any("sig" in step.keys and "sig" not in step.takes for step in dataset.steps)
    if "wav" not in {*table.column_names, *provided}:
        first += [DynamicItem(_no_path, provides=("wav",))] * ("sig" in keys)
    elif "sig" not in arrays and not makes_sig:  # The user's steps may start from the file's audio.
        first.append(DynamicItem(partial(read_audio, sample_rate=sample_rate), ("wav",), ("sig",)))
        keys.add("sig")
    # A column's rate is that of the stored arrays, which a step may have resampled.
    rate = [name for name in RATE_KEYS if name in table.column_names][:1]
    last = [
        DynamicItem(Waveform(key, sample_rate), (key, *rate * (key in arrays - provided)), (key,))
        for key in sorted(keys)
    ]
    converted = copy.copy(dataset)
    converted.steps = (*first, *dataset.steps, *last)
    return converted


def _no_path() -> None:
    """Predictions name each utterance's `wav`, and these have none."""
