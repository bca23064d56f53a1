"""What a set of weights was trained with: the modules' arguments, the tokenizer and the labels."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from torch import nn

from motet.core.agreement import PATH
from motet.core.checkpoint.contents import Stored
from motet.core.checkpoint.vocabulary import Vocabulary, vocabularies_in
from motet.core.runs.contents import read_object

SETUP = "setup"
# Objects that serve training or decoding, by a part of their key or their class's name.
TRAINING_OBJECT = re.compile(r"augment|dropout|loss|search", re.IGNORECASE)
# Arguments that don't change what a module computes in evaluation.
TRAINING_ARGUMENT = re.compile(
    r"dropout|drop$|drop_|freeze|checkpointing|margin|momentum|max_frames|augment"
    r"|mask_(time|feature)|beam_size|alignment_heads"
)
CONTAINERS = ("Chain", "Sequential", "ModuleList", "ModuleDict")


@dataclass
class Origin:
    """A recipe's settings by dotted key, and its tokenizers and label encoders by name."""

    settings: dict[str, Any] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    vocabularies: dict[str, Vocabulary] = field(default_factory=dict)

    @classmethod
    def of_checkpoint(cls, stored: Stored) -> "Origin":
        setup = stored.read(SETUP) if SETUP in stored else {}
        fingerprints = setup.get("fingerprints", {})
        vocabularies = json.loads(setup.get("vocabularies", "{}"))
        if fingerprints and "vocabularies" not in setup:
            # Release 0.1.0 kept them only beside the checkpoints.
            run = stored.folder.resolve().parents[1]
            folders = [*run.glob("model*"), *run.glob("tokenizer"), *run.glob("*/tokenizer")]
            known = dict(each for folder in folders for each in vocabularies_in(folder).values())
            vocabularies = {name: known.get(value, []) for name, value in fingerprints.items()}
        return cls(setup.get("settings", {}), fingerprints, vocabularies)

    @classmethod
    def of_model(cls, folder: Path) -> "Origin":
        description, found = read_object(folder / "model.json"), vocabularies_in(folder)
        rate = {key: description[key] for key in description.keys() & {"sample_rate"}}
        return cls(
            description.get("trained_with") or rate,
            {name: fingerprint for name, (fingerprint, _) in found.items()},
            {name: tokens for name, (_, tokens) in found.items()},
        )

    def vocabulary_for(self, name: str) -> Vocabulary | None:
        """The vocabulary of this name, or else the only one."""
        named = [v for key, v in self.vocabularies.items() if _last(key) == _last(name)]
        candidates = named or list(self.vocabularies.values())
        return candidates[0] if len(candidates) == 1 else None

    def differences(self, other: "Origin", of_one_recipe: bool = True) -> list[str]:
        """A sentence for each change. Of two recipes, only the shared settings are compared."""
        before, now = self.settings, other.settings
        # Models of release 0.1.0 state only their sample rate.
        if not of_one_recipe or min(len(before), len(now)) <= 1:
            shared = [key for key in before if key in now]
            before, now = ({key: each[key] for key in shared} for each in (before, now))
        own = self.fingerprints.values()
        return changed_settings(before, now) + [
            f"{_last(name)} has changed"
            for name in other.vocabularies
            if own and other.fingerprints[name] not in own
        ]


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A sentence for each setting that makes the model compute something else than `before`."""
    # A script may be run with a recipe, and later without.
    keys = _model_settings(before) | _model_settings(now) if before and now else {}
    return [
        f"{key} was {before.get(key, 'not set')} and is {now.get(key, 'not set')}"
        for key in keys
        if before.get(key) != now.get(key) and PATH not in (before.get(key), now.get(key))
    ]


def module_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a recipe's settings that build modules, and the sample rate."""
    roots = {"sample_rate", "modules"}
    for key, value in settings.items():
        if issubclass(_class_named(value) or object, nn.Module):
            roots.add(key)
        elif key.startswith("modules.") and (target := _target(value)):
            roots.add(target)
    return {key: value for key, value in settings.items() if not roots.isdisjoint(_prefixes(key))}


def _model_settings(all_settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide what the modules compute in evaluation."""
    settings = module_settings(all_settings)
    classes = {key: kind for key, value in settings.items() if (kind := _class_named(value))}
    # An object that is used twice stands at one key, and the others refer to it.
    references = {key: target for key, value in settings.items() if (target := _target(value))}

    def is_part_of_model(key: str) -> bool:
        owners = [owner for owner in _prefixes(key) if owner in classes]
        names = [*owners, *(base.__name__ for owner in owners for base in classes[owner].__mro__)]
        return (
            not any(map(TRAINING_OBJECT.search, names))
            and not TRAINING_ARGUMENT.search(_last(key))
            and not (key in classes and classes[key].__name__ in CONTAINERS)
            and settings[key] is not None
        )

    kept = {key for key in settings if is_part_of_model(key)}
    used = {prefix for key in kept - references.keys() for prefix in _prefixes(key)}
    return {
        key: value
        for key, value in settings.items()
        if key in kept and references.get(key, key) in used
    }


def _class_named(value: Any) -> type | None:
    """The class of this dotted name, if it is imported already. A checkpoint may name any."""
    if isinstance(value, str) and "." in value:
        package, *names = value.split(".")
        with suppress(KeyError, AttributeError):
            found = reduce(getattr, names, sys.modules[package])
            return found if isinstance(found, type) else None
    return None


def _target(value: Any) -> str | None:
    is_reference = isinstance(value, str) and re.fullmatch(r"<.+>", value)
    return re.sub(r"\[(.*?)\]", r".\1", value[1:-1]) if is_reference else None


def _prefixes(key: str) -> Iterator[str]:
    parts = key.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _last(key: str) -> str:
    return key.rpartition(".")[2]
