"""A run that `motet run NAME` began keeps the defaults that the recipe had then."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from motet.core.config.document import Document
from motet.core.runs.contents import (
    RECIPE,
    SHIPPED_RECIPE,
    STATUS,
    has_progress,
    read_environment,
    read_object,
)


class Defaults(NamedTuple):
    """A recipe's YAML without flags, and the script's choice where that has `epochs: null`."""

    document: Document
    epochs: int | None = None


def is_shipped(recipe: Path) -> bool:
    return os.environ.get(SHIPPED_RECIPE) == str(recipe)


def stored_defaults(folder: Path, recipe: Path, arguments: Sequence[str]) -> Defaults | None:
    """Those of the run that these arguments resume, if there is one."""
    if has_progress(folder):
        return _defaults_of(folder, recipe)
    # The default seed is part of the default folder's name, and may be among what has changed.
    for file in () if "--output_folder" in arguments else sorted(folder.parent.glob("*/env.json")):
        environment = read_environment(file.parent)
        was_begun_here = environment.get("settings", {}).get("output_folder") == str(file.parent)
        if was_begun_here and environment["command"][2:] == list(arguments[1:]):
            return _defaults_of(file.parent, recipe)
    return None


def _defaults_of(folder: Path, recipe: Path) -> Defaults | None:
    environment = read_environment(folder)
    # Motet may be installed elsewhere now.
    named = {Path(word).parts[-3:] for word in environment.get("command", ())}
    if recipe.parts[-3:] not in named or not has_progress(folder):
        return None
    if "defaults" in environment:
        document = Document.from_text(environment["defaults"], recipe)
    elif (folder / RECIPE).is_file():  # Release 0.1.0 kept only this, with the flags applied.
        document = Document.read(folder / RECIPE)
    else:
        return None
    was_left_to_script = environment["settings"].get("epochs", 0) is None
    epochs = read_object(folder / STATUS).get("epochs") if was_left_to_script else None
    return Defaults(document, epochs)


def with_new_keys(stored: Document, current: Document, flags: Collection[str]) -> Document:
    """Add the keys that the recipe has gained, if they are switched off or a flag sets them."""
    named = {flag.partition("=")[0].partition(".")[0] for flag in flags}
    for key, node in current.root.entries.items():
        if key not in stored.root.entries and (node.value is None or f"--{key}" in named):
            stored = stored.add(stored.root, key, node, "the recipe")
    return stored
