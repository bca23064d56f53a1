"""The command line that all trials share, and what can be checked of it before any starts."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from motet.core.config.command_line import read_command_line
from motet.core.config.document import SET_BY
from motet.core.config.recipe import Recipe
from motet.core.options import RunOptions
from motet.core.sweep.space import Range, Settings, Space, examples_of
from motet.utils.errors import InputError

# These tell the sweep where its trials run and for how long, so they can't differ between trials.
FOR_THE_WHOLE_SWEEP = ("output_folder", "device", "nproc", "launcher", "max_minutes")
REFUSED_OPTIONS = {
    "restart": "To begin again, choose another --output_folder.",
    "debug": "Try it with `motet run`.",
    "test_only": "Score a trial's model with `motet evaluate`.",
    "checkpoint_mirror": "Its trials would resume from each other's checkpoints.",
}


@dataclass(frozen=True)
class Command:
    """A training script, its YAML file, and the flags that every trial gets."""

    script: Path
    yaml: Path
    flags: Sequence[str]

    @property
    def name(self) -> str:
        """Names the recipe, wherever it is installed."""
        return f"{self.script.resolve().parent.name}/{self.script.name} {self.yaml.name}"

    def arguments(self, settings: Mapping[str, object]) -> list[str]:
        """Python's arguments for a trial. Of two flags with one name, the last holds."""
        varied = (f"--{key}={value}" for key, value in settings.items())
        return [str(self.script.absolute()), str(self.yaml.absolute()), *self.flags, *varied]

    def read(self, settings: Mapping[str, object]) -> tuple[Recipe, RunOptions]:
        return read_command_line(self.arguments(settings)[1:])

    def values(self, settings: Settings) -> dict[str, Any]:
        """Every key of the recipe, and every run option."""
        recipe, options = self.read(settings)
        return recipe.settings | vars(options)

    def fitted(self, space: Space) -> Space:
        """A range such as 0:1 has fractions too, if the value that it replaces is no int."""
        ranges = {key: values for key, values in space.items() if isinstance(values, Range)}
        try:
            usual = self.values({k: v for k, v in examples_of(space)[0].items() if k not in ranges})
        except InputError:  # A varied key is a !PLACEHOLDER. `check` finds other mistakes.
            return space
        fractions = [key for key in ranges if isinstance(usual.get(key), float)]
        return {**space, **{k: replace(ranges[k], low=float(ranges[k].low)) for k in fractions}}

    def check(self, space: Space, folder: Path) -> None:
        """Raise once what would make every trial fail, or make trials write over each other."""
        for key in space:
            if key in FOR_THE_WHOLE_SWEEP:
                raise InputError(f"'{key}' can't vary: --{key} applies to the whole sweep.")
            if any(flag.partition("=")[0] == f"--{key}" for flag in self.flags):
                raise InputError(f"'{key}' is both varied and set by --{key}. Remove one of them.")
        for settings in examples_of(space):
            recipe, options = self.read({**settings, "output_folder": folder / "trial"})
            for name, advice in REFUSED_OPTIONS.items():
                if getattr(options, name):
                    raise InputError(f"A sweep can't take --{name}. {advice}")
            _check_checkpoints_are_within(folder / "trial", recipe)
            self._check_arguments(recipe)

    def _check_arguments(self, recipe: Recipe) -> None:
        try:
            with patch.object(sys, "path", [str(self.script.resolve().parent), *sys.path]):
                recipe.check()
        except InputError as error:
            # A class may be out of reach only here, as one that the script itself defines is.
            if SET_BY in str(error):
                raise


def _check_checkpoints_are_within(folder: Path, recipe: Recipe) -> None:
    for key, value in recipe.settings.items():
        if key.endswith(".checkpoints_dir") and not Path(str(value)).is_relative_to(folder):
            raise InputError(
                f"{recipe.path}: {key} is {value}, so trials would resume from each other's "
                "checkpoints. Set it to '!ref <output_folder>/checkpoints'."
            )
        if key.endswith(".mirror") and value and f"{key[:-7]}.checkpoints_dir" in recipe.settings:
            raise InputError(
                f"{recipe.path}: trials would resume from each other's {key}. Remove it."
            )
