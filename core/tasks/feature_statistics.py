"""Measures the statistics that normalize features, on a fixed sample of the training set."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from torch import Tensor, nn

from motet.core.data import AudioError, DynamicItemDataset
from motet.core.nn import KaldiFbank

UTTERANCES = 200


def fit_feature_norms(modules: nn.Module, dataset: DynamicItemDataset) -> None:
    """The sample follows from the manifest alone, so it is the same on any number of ranks."""
    for module in modules.modules():
        if isinstance(module, KaldiFbank):
            module.fit_norm(_sample(dataset))


def _sample(dataset: DynamicItemDataset) -> Iterator[Tensor]:
    for row in np.random.default_rng(0).permutation(len(dataset))[:UTTERANCES].tolist():
        # The loader reports bad audio, or skips it, when training gets there.
        with suppress(AudioError):
            if "sig" in (item := dataset[row]):
                yield item["sig"]
