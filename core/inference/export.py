"""Writing a model folder."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from motet.core.agreement import comparable_settings
from motet.core.checkpoint.origin import Origin, module_settings
from motet.core.checkpoint.tensor_file import memory_of
from motet.core.config.document import Document
from motet.core.config.recipe import Recipe
from motet.core.inference.assets import asset
from motet.core.inference.blueprint import Blueprint
from motet.core.inference.card import model_card
from motet.core.inference.folder import (
    CARD,
    DESCRIPTION,
    MODULES,
    WEIGHTS,
    Description,
)
from motet.core.inference.loading import build_modules, check_description
from motet.core.inference.model import Model, chain_of
from motet.core.inference.replacing import new_model_folder
from motet.core.inference.safety import UntrustedError, check_untrusted, check_untrusted_task
from motet.core.inference.task_names import Task, model_class, source_of, task_name
from motet.core.inference.weights import first_difference, save_weights
from motet.core.nn.chain import takes_lengths
from motet.core.runs.contents import has_checkpoints
from motet.core.runs.folder import RunFolder
from motet.core.runs.records import as_json
from motet.utils.distributed.disks import find_disks
from motet.utils.distributed.sharded_weight import is_sharded
from motet.utils.errors import InputError
from motet.utils.files import PathLike, write_json, write_text

logger = logging.getLogger(__name__)


def export_model(
    folder: PathLike,
    *,
    task: Task,
    modules: Mapping[str, nn.Module] | nn.ModuleDict,
    sample_rate: int,
    recipe: Recipe | None = None,
    chain: Sequence[str] | None = None,
    assets: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    scores: Mapping[str, Any] | None = None,
    weights: bool = True,
) -> None:
    """Write a folder that `load_model` opens. Every rank calls it, and each disk gets one.

    `task` is a name, or a subclass of `Model`. `chain` names the modules that encode audio, in
    order: by default, all that have no role. `recipe` is `hparams["recipe"]`, which says how they
    were built. Without `weights`, the folder is a draft for `motet export` to complete from a
    checkpoint.
    """
    target, parts, extras = Path(folder), nn.ModuleDict(dict(modules.items())), assets or {}
    if RunFolder.active and RunFolder.active.is_only_scored and RunFolder.covers(target):
        if weights:
            logger.info("--test_only leaves %s as it is. `motet export` writes a model.", target)
        return
    model = model_class(task)
    description = Description(
        task_name(task),
        int(sample_rate),
        chain_of(model, parts) if chain is None else list(chain),
        list(extras),
        as_json(settings or {}, "settings"),
        as_json(scores or {}, "scores"),
        version("motet"),
        trained_with=module_settings(comparable_settings(recipe.settings, None)) if recipe else {},
    )
    check_description(model, description, list(parts), "The model to export")
    for name, value in extras.items():
        if not isinstance(value, kind := asset(name).kind):
            options: Sequence[Any] = get_args(kind) or [kind]
            kinds = " or ".join(option.__name__ for option in options)
            raise InputError(f"The asset '{name}' must be a {kinds}, not {value!r:.60}.")
    last = description.chain[-1]
    last_kind: type = type(parts[last])
    if "labels" in model.required_assets and takes_lengths(last_kind):
        raise InputError(
            f"A classifier's last module gets one embedding for each recording, but '{last}' "
            "takes lengths. Split it into an encoder and an output layer."
        )
    blueprint = Blueprint(dict(parts.items()), recipe)

    def write() -> None:
        with new_model_folder(target) as fresh:
            write_text(fresh / MODULES, blueprint.text)
            write_json(fresh / DESCRIPTION, asdict(description))
            for file in {*blueprint.own_code(), *_own_code_of(model)}:
                shutil.copyfile(file, fresh / file.name)
            for name, value in extras.items():
                asset(name).save(value, fresh)
            if weights:
                _check_rebuilds(blueprint, parts)
                complete(fresh, description, parts.state_dict(keep_vars=True))
            else:
                _keep_other_draft(target, fresh)
        if weights:
            trust = " It needs trust_code=True, for classes or paths of yours." * needs_trust(
                target
            )
            logger.info("Exported the model to %s.%s", target, trust)

    find_disks(target.parent, "exporting the model").on_each("exporting the model", write)


def complete(folder: Path, description: Description, state: Mapping[str, Tensor]) -> None:
    """Add weights, scores and the card to a draft."""
    save_weights(state, folder / WEIGHTS)
    write_json(folder / DESCRIPTION, asdict(description))
    size = sum({memory_of(tensor): tensor.numel() for tensor in state.values()}.values())
    write_text(folder / CARD, model_card(description, size, needs_trust(folder)))


def _own_code_of(model: type[Model]) -> list[Path]:
    """The user's single-file Python modules that hold the task's class and its bases."""
    files = {task_name(kind): source_of(kind) for kind in model.mro() if issubclass(kind, Model)}
    return [file for name, file in files.items() if name.startswith(f"{file.stem}:")]


def _keep_other_draft(draft: Path, new: Path) -> None:
    """Copy a draft of another model to `model_draft.N`, for exporting its checkpoints."""
    is_used = (draft / DESCRIPTION).exists() and has_checkpoints(draft.parent)
    if is_used and Origin.of_model(draft).differences(Origin.of_model(new)):
        names = (draft.with_name(f"{draft.name}.{number}") for number in count(1))
        copy = next(name for name in names if not name.exists())
        shutil.copytree(draft, copy, ignore=shutil.ignore_patterns(".*"))


def _check_rebuilds(blueprint: Blueprint, modules: nn.ModuleDict) -> None:
    """Check that `model.yaml` builds these modules, while the run can still be exported again."""
    has_no_room = any(map(is_sharded, modules.parameters()))
    with torch.random.fork_rng(devices=[]), _without_values() if has_no_room else nullcontext():
        rebuilt = build_modules(Document.from_text(blueprint.text, MODULES), Path(MODULES))
    if difference := first_difference(rebuilt.state_dict(), modules.state_dict(keep_vars=True)):
        raise InputError(
            f"Can't export: {difference}. The script changed a module after the recipe built it; "
            "give its class an export_arguments() method that returns its present arguments."
        )
    if "__main__." in blueprint.text:
        logger.warning(
            "The model uses a class of the training script, so no other program can load it. "
            "Move the class into a file of its own, and export again."
        )


def _without_values() -> AbstractContextManager[Any]:
    """In this context, modules get weights that have a shape but take no memory."""

    def registered(module: nn.Module, name: str, weight: nn.Parameter) -> Any:
        has_values = type(weight) is nn.Parameter and weight.dim() > 1 and not weight.is_meta
        return nn.Parameter(weight.to("meta"), weight.requires_grad) if has_values else weight

    return register_module_parameter_registration_hook(registered)


def needs_trust(folder: Path) -> bool:
    try:
        check_untrusted(Document.read(folder / MODULES).root)
        check_untrusted_task(Description.read(folder).task)
    except UntrustedError:
        return True
    return False
