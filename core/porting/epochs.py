"""Lets `fit` count on SpeechBrain's EpochCounter, which ported hooks read."""

from typing import Any

from motet.core.porting.advice import USE_EARLY_STOPPING
from motet.core.porting.origin import is_speechbrains
from motet.core.training.position import EpochCounter
from motet.utils.errors import InputError


def adopt_counter(epochs: Any) -> Any:
    """For SpeechBrain's counter, one of ours that shares its attributes. Else `epochs` itself."""
    if not is_speechbrains(epochs, "speechbrain.utils.epoch_loop"):
        return epochs
    if hasattr(epochs, "should_stop"):
        raise InputError(f"{type(epochs).__name__} can't stop fit. {USE_EARLY_STOPPING}")
    counter = EpochCounter(epochs.limit)
    counter.__dict__ = vars(epochs)
    return counter
