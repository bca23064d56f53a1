"""A run keeps the training and validation sets that it began with, when its data gains columns.

Release 0.1.0 ignored the splits that a corpus states, and took fewer columns from its folders.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from motet.core.checkpoint.checkpointer import Checkpointer
from motet.core.checkpoint.contents import Stored
from motet.core.checkpoint.origin import SETUP
from motet.core.data import DynamicItemDataset
from motet.utils.distributed import gather
from motet.utils.errors import InputError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)

Sets = dict[str, DynamicItemDataset]
STAGES = {"train": "training", "valid": "validation"}
GAINED_COLUMNS = [(), ("split",), ("split", "speaker"), ("split", "label")]


def stored_fingerprints(checkpointer: Checkpointer | None) -> dict[str, str]:
    """Those of the sets that the newest checkpoint was trained with. Every rank calls this."""
    order, fingerprints = (-1, -1), {}
    for checkpoint in reversed(checkpointer.list_checkpoints() if checkpointer else []):
        # A damaged checkpoint is for `fit` to report.
        with suppress(Exception):
            data = Stored(checkpoint.path).read(SETUP)["data"]
            fingerprints = {k: data[s]["fingerprint"] for k, s in STAGES.items() if s in data}
            order = checkpoint.order
            break
    return max(gather((order, fingerprints)), key=lambda each: each[0])[1]


def as_begun(
    given: Sets, present: Sets, stored: Mapping[str, str], divide: Callable[[Sets], Sets]
) -> Sets:
    """The `present` sets, unless `given` without its new columns yields the `stored` ones.

    One match must do, since a task may yet cut, filter or balance its training set.
    """

    def matches(sets: Sets) -> int:
        return sum(sets[key].fingerprint.startswith(old) for key, old in stored.items() if old)

    # A validation set that is held out shows how all the data was divided.
    if (most := matches(present)) >= min(len(stored), 1 + ("valid" in given)):
        return present
    chosen, tests = present, {key: present[key] for key in given if key.startswith("test")}
    for columns in GAINED_COLUMNS:
        bare = {key: _without(given[key], columns) for key in given if key not in tests}
        with suppress(InputError), _without_logs():
            if (count := matches(older := divide(bare) | tests)) > most:
                chosen, most = older, count
    if chosen is not present:
        logger.warning(
            "The run goes on with the training and validation sets that it began with, which "
            "ignore the splits, speakers or labels that its data now states. To use those, begin "
            "again with --restart, or pass --accept_changes.",
            extra=ON_ALL_RANKS,
        )
    return chosen


def _without(dataset: DynamicItemDataset, columns: tuple[str, ...]) -> DynamicItemDataset:
    names = [name for name in columns if name in dataset.table.column_names]
    return dataset.with_table(dataset.table.drop_columns(names))


@contextmanager
def _without_logs() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
