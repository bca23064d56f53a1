"""Checks the augmentations' noise and room recordings before training starts."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from torch import nn

from motet.core.data import DynamicItemDataset
from motet.core.nn import AddNoise, AddReverb
from motet.utils.errors import InputError


def modules_in(dataset: DynamicItemDataset) -> Iterator[Any]:
    """The modules that a dataset's steps run, as in `partial(run_on_utterance, mix)`."""
    for step in dataset.steps:
        if isinstance(step.func, partial):
            yield from step.func.args


def check_sources(users: Iterable[Any], settings: Mapping[str, Any]) -> None:
    """Read each augmentation's list of recordings. `settings` are the recipe's, by dotted key."""
    for part in (part for user in users if isinstance(user, nn.Module) for part in user.modules()):
        if not (isinstance(part, AddNoise | AddReverb) and part.prob and part.recordings):
            continue
        try:
            part.recordings.table  # noqa: B018
        except InputError as error:
            keys = [key for key, value in settings.items() if value == str(part.recordings.source)]
            # The outermost is the one that the others refer to.
            key = min(keys, key=lambda key: key.count("."), default=f"{type(part).__name__}.source")
            raise InputError(f"{key} must name a folder or manifest of audio. {error}") from None
