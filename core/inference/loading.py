"""From a model folder to an object that takes audio."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from motet.core.config.document import Document
from motet.core.config.recipe import Recipe
from motet.core.config.run_options import parse_option
from motet.core.inference.assets import asset
from motet.core.inference.folder import (
    DESCRIPTION,
    MODULES,
    WEIGHTS,
    Description,
    file_in,
    find_model,
)
from motet.core.inference.hub import open_hub_model
from motet.core.inference.safety import check_links, check_untrusted, check_untrusted_task
from motet.core.inference.task_names import Task, model_class
from motet.core.inference.weights import load_weights
from motet.core.pretrained.base import weights_to_follow
from motet.utils.distributed.devices import find_device
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike

logger = logging.getLogger(__name__)

SAMPLE_RATES = range(1000, 768_001)


def load_model(
    source: PathLike,
    *,
    device: str | torch.device | None = None,
    trust_code: bool = False,
    language: str | None = None,
) -> Any:
    """Open a model folder, a finished run, or `owner/name[@revision]` on the Hugging Face hub.

    The result is a `Model` with its task's methods, such as `transcribe`. No code of the model's
    author runs, unless `trust_code` is set. `device` is the best one by default.

    It also opens wav2vec 2.0, Whisper and Parakeet in Hugging Face's own format. Such a Whisper
    detects the language, unless `language` names it.
    """
    place = find_device(parse_option("device", device, "device"))
    folder = find_model(source, with_code=trust_code)
    if not trust_code:
        check_links(folder)
    if not (folder / DESCRIPTION).exists():
        description, modules, assets = open_hub_model(str(source), language)
        return model_class(description.task)(description, modules.eval().to(place), assets, place)
    description = Description.read(folder)
    document = Document.read(file_in(folder, MODULES))
    if not trust_code:
        check_untrusted(document.root)
        check_untrusted_task(description.task)
    # Drawing the initial weights should not move the caller's random numbers.
    with _importable(folder) if trust_code else nullcontext(), torch.random.fork_rng(devices=[]):
        kind = model_class(description.task)
        check_description(kind, description, list(document.root.entries), f"The model {folder}")
        weights = file_in(folder, WEIGHTS)
        modules = build_modules(document, folder / MODULES)
    load_weights(modules, weights)
    assets = {name: asset(name).load(folder) for name in description.assets}
    return kind(description, modules.eval().to(place), assets, place)


def check_description(
    task: Task, description: Description, modules: Sequence[str], subject: str
) -> None:
    kind = model_class(task)
    for name in kind.required_assets:
        if name not in description.assets:
            raise InputError(f"{subject} lacks the asset '{name}', which its task needs.")
    for name in (*description.chain, *kind.roles):
        if name not in modules:
            raise InputError(f"{subject} has no module '{name}'.{did_you_mean(name, modules)}")
    if description.sample_rate not in SAMPLE_RATES:
        raise InputError(f"{subject} has a sample rate of {description.sample_rate} Hz.")


def build_modules(document: Document, path: Path) -> nn.ModuleDict:
    """The modules, to load weights into. Until then, theirs may hold anything."""
    if not isinstance(document.root.value, dict) or document.root.tag:
        raise InputError(f"{path} names no modules.")
    with weights_to_follow():
        built = Recipe(document, path).build()
    try:
        return nn.ModuleDict(built)
    except (TypeError, KeyError) as error:
        raise InputError(f"{path} must hold only modules: {error}.") from None


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    for file in folder.glob("*.py"):
        imported = Path(getattr(sys.modules.get(file.stem), "__file__", None) or file)
        if not imported.is_file() or imported.read_bytes() != file.read_bytes():
            logger.warning(
                "%s is already imported, and runs in place of %s, which may differ. "
                "To use the model's own code, load it in a new process.",
                imported,
                file,
            )
    sys.path.insert(0, entry := str(folder.resolve()))
    # No __pycache__ is left in the model's folder.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        sys.path.remove(entry)
