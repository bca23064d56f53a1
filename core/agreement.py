"""Checks that all ranks hold the same things, and says what differs where they don't."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from motet.core.options import RunOptions
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import name_ranks
from motet.utils.errors import JobError

MOST_DIFFERENCES = 5
PATH = "(a path)"
_PATH_KEY = re.compile(r"(^|[._])(folder|dir|directory|path|file|root|data|csv|json)s?(\.\d+)?$")
_LOCAL_KEYS = {"num_workers", "prefetch_factor", "pin_memory", "multiprocessing_context"}
_LOCAL_KEYS |= {option.name for option in fields(RunOptions) if option.metadata["local"]}


def comparable_settings(settings: Mapping[str, Any], options: RunOptions | None) -> dict[str, Any]:
    """Without paths, and without what suits one machine and doesn't change the training."""
    named = {**settings, **(vars(options) if options else {})}
    folders = {value for key, value in named.items() if _PATH_KEY.search(key) and _is_text(value)}
    return {
        key: PATH if _is_path(key, value, folders) else value
        for key, value in named.items()
        if key.rpartition(".")[2] not in _LOCAL_KEYS
    }


def require_same(job: Job, what: str, values: Mapping[str, Any], advice: str = "") -> None:
    """A collective. `values` are JSON."""
    if job.size == 1:
        return
    texts = {key: json.dumps(value, sort_keys=True) for key, value in values.items()}
    digest = int(hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:15], 16)
    highest, negated_lowest = job.agree(f"comparing {what}", digest, -digest)
    if highest == -negated_lowest:
        return
    by_rank = job.gather(f"comparing {what}", texts)
    lines = []
    for key in dict.fromkeys(key for texts in by_rank for key in texts):
        holders = defaultdict(list)
        for place, texts in zip(job.places, by_rank, strict=True):
            holders[texts.get(key, "absent")].append(place)
        # What is plainly a path on one node may be a bare name on another.
        if len(holders) > 1 and json.dumps(PATH) not in holders:
            sides = (f"{text:.200} on {name_ranks(places)}" for text, places in holders.items())
            lines.append(f"  {key} is {', but '.join(sides)}")
    if not lines:
        return
    if len(lines) > MOST_DIFFERENCES:
        lines[MOST_DIFFERENCES:] = [f"  and {len(lines) - MOST_DIFFERENCES} more"]
    advice = advice or "Give every node the same recipe, flags and data. Only paths may differ."
    job.raise_together(JobError("\n".join([f"The ranks hold different {what}:", *lines, advice])))


def _is_path(key: str, value: Any, folders: set[str]) -> bool:
    """A slash is not enough: a model's name on a hub, a URL or a prompt may have one too."""
    if isinstance(value, list):
        return bool(value) and all(_is_path(key, item, folders) for item in value)
    if not _is_text(value) or "://" in value:
        return False
    path = Path(value)
    return bool(
        _PATH_KEY.search(key)
        or path.is_absolute()
        or value.startswith(("./", "../", "~/"))
        or any(value.startswith(f"{folder.rstrip('/')}/") for folder in folders)
        or (len(path.parts) > 1 and os.path.exists(value))  # noqa: PTH110 (never raises)
    )


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)
