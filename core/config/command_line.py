"""A training script's command line: a recipe, flags that set its keys, and run options."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from motet.core.config.document import Document
from motet.core.config.includes import paste_includes
from motet.core.config.nodes import REFERENCE, REFERENCES, Node, dotted, keys_in
from motet.core.config.overrides import ALWAYS_KNOWN, BOOLEANS, assign, find, read_flag
from motet.core.config.recipe import Recipe, read_document
from motet.core.config.run_options import (
    OPTIONS,
    RESERVED,
    SPEECHBRAIN_ONLY,
    is_option,
    kind_of,
    near_miss,
    parse_option,
)
from motet.core.config.usage import usage
from motet.core.options import RunOptions
from motet.utils.encoding import default_encoding
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike

Flags = dict[str, str | None]
HELP = ("-h", "--help")
FROM_LAUNCHERS = ("local-rank", "local_rank")


def read_command_line(
    argv: Sequence[str], default_recipe: PathLike | None = None, defaults: Document | None = None
) -> tuple[Recipe, RunOptions]:
    """Read the arguments that follow the program's name. `--help` prints and exits.

    `defaults` takes the place of the recipe file's text.
    """
    given, flags = _split([str(word) for word in argv if word not in HELP])
    chosen = given or _swallowed_path(flags) or default_recipe
    if any(word in HELP for word in argv):
        print(usage(read_document(Path(chosen)) if chosen else None, chosen))
        raise SystemExit(0)
    if not chosen:
        raise InputError("Name a recipe, as in 'python train.py hparams.yaml'. See --help.")
    path = Path(chosen)
    with default_encoding(flags.get("encoding")):
        document, options = defaults or read_document(path), {}
    for name, text in flags.items():
        if name in OPTIONS and not _is_own_key(name, document.root):
            options[name] = parse_option(name, _text(name, text, _is_switch(name)), f"--{name}")
            if name in document.root.entries:
                document = assign(document, (name,), Node(options[name]), f"--{name}")
        else:
            document = paste_includes(_apply_flag(document, path, name, text), path)
    recipe = Recipe(document, path)
    return recipe, RunOptions(**_options_in(recipe, document.root) | options)


def _split(words: list[str]) -> tuple[str | None, Flags]:
    """The recipe's path, and the flags in the order of their last use."""
    path = None
    flags: Flags = {}
    while words:
        word = words.pop(0)
        if word.startswith("--") and word != "--":
            name, equals, text = word[2:].partition("=")
            flags.pop(name, None)
            flags[name] = text if equals else words.pop(0) if _is_value(name, words) else None
        elif word.startswith(("-", "–", "—")) and word.strip("-–—"):
            raise InputError(f"A flag starts with two hyphens: write --{word.lstrip('-–—')}.")
        elif path is None and (
            word.endswith((".yaml", ".yml")) or not flags or Path(word).exists()
        ):
            path = word
        elif word != "--":
            raise InputError(
                f"'{word}' belongs to no flag. Write '--key value', and quote a value with spaces."
            )
    return path, {name: text for name, text in flags.items() if name not in FROM_LAUNCHERS}


def _is_value(name: str, words: list[str]) -> bool:
    if not words or words[0].startswith("--"):
        return False
    return not _is_switch(name) or words[0].lower() in BOOLEANS


def _is_switch(name: str) -> bool:
    return name in OPTIONS and kind_of(name) is bool


def _swallowed_path(flags: Flags) -> str | None:
    """In `--augment train.yaml`, only the file can tell that the flag takes no value."""
    for name, text in flags.items():
        if name in OPTIONS or not text or not text.endswith((".yaml", ".yml")):
            continue
        try:
            root = read_document(Path(text)).root
        except InputError:
            continue
        node = find(root, tuple(name.split(".")))
        if isinstance(node.value, bool) if node else _is_meant_as_switch(name):
            flags[name] = None
            return text
    return None


def _is_meant_as_switch(name: str) -> bool:
    return name in SPEECHBRAIN_ONLY or _is_switch(near_miss(name, OPTIONS) or "")


def _text(name: str, text: str | None, is_switch: bool) -> str:
    if text is None and not is_switch:
        raise InputError(f"--{name} needs a value.")
    return "true" if text is None else text


def _apply_flag(document: Document, path: Path, name: str, text: str | None) -> Document:
    root, keys = document.root, tuple(name.split("."))
    if keys[0] not in (*root.entries, *ALWAYS_KNOWN):
        raise InputError(SPEECHBRAIN_ONLY.get(name) or _unknown_flag(name, root, path))
    current = find(root, keys)
    is_switch = isinstance(current.value, bool) if current else len(keys) > 1
    value = read_flag(name, _text(name, text, is_switch), current)
    return assign(document, keys, value, f"--{name}")


def _unknown_flag(name: str, root: Node, path: Path) -> str:
    nodes = {dotted(keys): node for keys, node in root.walk() if keys}
    nested = [key for key in nodes if key.endswith(f".{name}")]
    hint = did_you_mean(name, [*nodes, *OPTIONS, *ALWAYS_KNOWN]).replace("'", "'--", 1)
    if nested and not near_miss(name, [*root.entries, *OPTIONS]):
        hint = f" Did you mean '--{nested[0]}'?"
    where = next((node.where for key, node in nodes.items() if f"'--{key}'" in hint), path)
    return f"{where}: --{name} is neither a key nor a run option.{hint or ' See --help.'}"


def _is_own_key(name: str, root: Node) -> bool:
    """Whether the recipe uses this option's name for something else."""
    if name in RESERVED or (node := root.entries.get(name)) is None:
        return False
    if node.children or node.is_object:
        return True
    return node.tag not in REFERENCES and not is_option(name, node.value)


def _options_in(recipe: Recipe, root: Node) -> dict[str, Any]:
    referenced = {
        keys_in(reference)[0]
        for _, node in root.walk()
        if node.tag in REFERENCES
        for reference in REFERENCE.findall(node.value)
    }
    options = {}
    for name, node in root.entries.items():
        if name in OPTIONS:
            if not _is_own_key(name, root) and is_option(name, value := recipe.get(name)):
                options[name] = parse_option(name, value, f"{node.where}: {name}")
        elif name in referenced or node.anchor:
            continue
        elif name in SPEECHBRAIN_ONLY:
            raise node.error(SPEECHBRAIN_ONLY[name])
        elif not (node.children or node.is_object) and (meant := near_miss(name, OPTIONS)):
            problem = f"'{name}' is not a run option, and nothing refers to it."
            advice = f"Did you mean '{meant}'? If it is your own key, give it a less similar name."
            if near_miss(name, RESERVED):
                raise node.error(f"{problem} {advice}")
            # A recipe that is older than the option must keep running.
            _warn_once(f"{node.where}: {problem} {advice}")
    return options


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("%s", message)
