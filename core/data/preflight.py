"""Finds out before training whether a set that a later stage needs can be loaded."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from motet.core.data.audio import AudioError, audio_info, read_samples
from motet.core.data.dataset import DynamicItemDataset
from motet.core.data.tables import holds_paths
from motet.core.runs.contents import has_progress
from motet.core.runs.folder import RunFolder
from motet.core.runtime import Runtime
from motet.utils.errors import InputError, MotetError

THREADS = 8  # A network disk answers slowly, but many requests at once.
DECODED_SECONDS = 300  # Of a longer recording, only so much at its end is decoded.
SLACK_SECONDS = 0.1  # Codecs pad a recording's end by up to about this much.


def check_loadable(dataset: Any, title: str, runtime: Runtime, loads_here: bool = True) -> None:
    """Load the rows that look wrong, and raise what their stage would. The ranks share the work.

    Only the pipeline knows whether it needs a file or a value, so a bad one alone is no error. The
    first row is loaded too, unless the pipeline may need a worker's set-up.
    """
    if not isinstance(dataset, DynamicItemDataset):
        return
    if not len(dataset):
        raise InputError(f"The {title} is empty. Check its manifest and its filters.")
    rows = range(runtime.job.rank, len(dataset), runtime.job.size)
    suspects = _suspects(dataset, rows)
    are_all_suspect = sum(runtime.job.gather("checking the data", len(suspects))) == len(dataset)
    may_skip = runtime.options.on_bad_audio == "skip" and not are_all_suspect
    tried = suspects[:1] if are_all_suspect else suspects
    for row in [*tried, *rows[:1]] if loads_here else tried:
        try:
            dataset[row]
        except Exception as error:
            if isinstance(error, AudioError) and may_skip:
                continue
            why = error if isinstance(error, MotetError) else f"{type(error).__name__}: {error}"
            advice = "\n`motet check` finds all such files; --on_bad_audio skip leaves them out."
            kind = AudioError if isinstance(error, AudioError) else InputError
            message = f"The {title} can't be loaded. Utterance '{dataset.id_of(row)}': {why}"
            raise kind(message + advice * (kind is AudioError)) from None


def _suspects(dataset: DynamicItemDataset, rows: range) -> list[int]:
    """Those with unreadable or oddly paired audio, or without a value that a step takes."""
    table, taken = dataset.table, {key for step in dataset.steps for key in step.takes}
    provided = {key for step in dataset.steps for key in step.keys}
    lacking = (taken | set(dataset.output_keys.values())) - provided - set(table.column_names)
    # One row shows whether a column that is lacking is needed.
    suspects = set(rows[:1] if lacking else ())
    # A preempted run starts often, and shouldn't decode the same hours each time.
    lengths, is_first_start = [], not (RunFolder.active and has_progress(RunFolder.active.path))
    for name in taken & set(table.column_names):
        own = table[name].take(np.asarray(rows, int))
        are_bad = own.is_null().to_pylist()
        if holds_paths(name, table[name]):
            with ThreadPoolExecutor(THREADS) as pool:
                measure = partial(_readable_seconds, decode=is_first_start)
                lengths.append(list(pool.map(measure, own.to_pylist())))
            are_bad = [not seconds for seconds in lengths[-1]]
        suspects.update(compress(rows, are_bad))
    # Where a row's recordings mostly have one length, they are the sides of a pair.
    if lengths and (are_unequal := np.ptp(lengths, axis=0) > SLACK_SECONDS).sum() <= len(rows) / 2:
        suspects.update(compress(rows, are_unequal))
    return sorted(suspects)


def _readable_seconds(source: Any, decode: bool) -> float:
    """The duration, or 0 for bad audio. A file that was cut short may have a sound header."""
    try:
        seconds = audio_info(source).duration
        if decode:
            read_samples(source, offset=max(0, seconds - DECODED_SECONDS))
    except (MotetError, TypeError):
        return 0
    return seconds
