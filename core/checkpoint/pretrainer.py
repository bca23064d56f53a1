"""Starting from the weights of another run, an exported model or a file."""

import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from motet.core.checkpoint import catalog
from motet.core.checkpoint.contents import Stored
from motet.core.checkpoint.origin import Origin
from motet.core.checkpoint.vocabulary import Vocabulary, carry_layers
from motet.core.runs.contents import is_same_file, where_set_aside
from motet.core.runs.folder import RunFolder
from motet.utils.distributed.job import current_job
from motet.utils.distributed.sharded_weight import is_sharded
from motet.utils.errors import InputError
from motet.utils.files import PathLike

logger = logging.getLogger(__name__)
MODULES = "modules."


@dataclass
class Transfer:
    """What became of each tensor, by name."""

    loaded: list[str] = field(default_factory=list)
    reshaped: list[str] = field(default_factory=list)  # In both, with other shapes: left as new.
    skipped: list[str] = field(default_factory=list)  # Only in the module: left as new.
    unused: list[str] = field(default_factory=list)  # Only in the source.
    by_token: list[str] = field(default_factory=list)  # Only the shared tokens' rows are loaded.

    def __str__(self) -> str:
        def some(names: list[str]) -> str:
            return f"{len(names)} ({', '.join(names[:4])}{', ...' * (len(names) > 4)})"

        notes = {
            "rows kept only for the tokens or labels that both have": self.by_token,
            "reshaped, so left as new": self.reshaped,
            "skipped, since the source lacks them": self.skipped,
            "unused in the source": self.unused,
        }
        parts = [f"{note}: {some(names)}" for note, names in notes.items() if names]
        return "; ".join([f"loaded {len(self.loaded)} tensors", *parts])


class Pretrainer:
    """Loads each of `loadables` from its entry in `paths`, or all from one path.

    A path is a run's folder, a checkpoint, an exported model, or a safetensors or torch file. Only
    rank 0 needs it. Call `load_collected` before `fit`, which overrides it when it resumes.
    """

    def __init__(
        self, loadables: Mapping[str, nn.Module], paths: Mapping[str, PathLike] | PathLike
    ) -> None:
        self.loadables = dict(loadables)
        self.paths = dict(paths) if isinstance(paths, Mapping) else dict.fromkeys(loadables, paths)
        if missing := self.loadables.keys() - self.paths.keys():
            raise InputError(f"Pretrainer has no path for {', '.join(sorted(missing))}.")

    def load_collected(self) -> dict[str, Transfer]:
        """Every rank calls this."""
        return {
            name: transfer_weights(module, self.paths[name], name)
            for name, module in self.loadables.items()
        }


def transfer_weights(
    module: nn.Module,
    source: PathLike,
    name: str = "",
    vocabularies: Mapping[str, Vocabulary] | None = None,
) -> Transfer:
    """A collective. `name` is the module's, in case the source holds several.

    `vocabularies` are the module's tokens or labels, which may be others than the source's.
    """
    job, own = current_job(), module.state_dict(keep_vars=True)
    transfer, weights = Transfer(), {}
    if job.rank == 0:
        source = find_weights(Path(source))
        weights = read_weights(source)
        within = {
            k.removeprefix(f"{name}."): v for k, v in weights.items() if k.startswith(f"{name}.")
        }
        weights = max(within, weights, key=lambda candidate: len(candidate.keys() & own.keys()))
        for key, new in (vocabularies or {}).items():
            if (old := origin_of(source).vocabulary_for(key)) not in (None, new):
                layers = carry_layers(weights, old or [], module, new)
                weights |= layers
                transfer.by_token += layers
        for key, tensor in own.items():
            if key not in weights:
                transfer.skipped.append(key)
            elif weights[key].shape != tensor.shape:
                transfer.reshaped.append(key)
            else:
                transfer.loaded.append(key)
        transfer.unused = [key for key in weights if key not in own]
        # A fixed table or a counter fits almost any model.
        learned = dict(module.named_parameters(remove_duplicate=False)) or own
        if not learned.keys() & {*transfer.loaded} - {*transfer.by_token}:
            raise InputError(
                f"Nothing in {source} fits {name or 'the model'}: {transfer}. "
                "Check the path, and that the modules have the same names."
            )
        module.load_state_dict({key: weights[key] for key in transfer.loaded}, strict=False)
    transfer = job.broadcast("loading pretrained weights", transfer)
    whole = [own[key] for key in transfer.loaded if not is_sharded(own[key])]
    job.broadcast_tensors("loading pretrained weights", whole)
    for key in (key for key in transfer.loaded if is_sharded(own[key])):
        values = own[key].new_empty(own[key].shape)
        values = values.copy_(weights[key]) if job.rank == 0 else values
        job.broadcast_tensors("loading pretrained weights", [values])
        own[key].copy_(values)
    logger.info("%s from %s: %s.", name or "The model", source, transfer)
    return transfer


def find_weights(source: Path, checkpoints: Path | None = None) -> Path:
    """The file, model folder or checkpoint that a path means. Of a run, that is its best.

    It follows a `--restart` that has just moved this run, or its `checkpoints`, to `previous/N`.
    """
    places = [source]
    if run := RunFolder.active:
        places.append(where_set_aside(source, run.path) or source)
        checkpoints = checkpoints or run.path / "checkpoints"
    if checkpoints:
        is_run = run and is_same_file(source, run.path)
        places.append(where_set_aside(checkpoints if is_run else source, checkpoints) or source)
    for place in places:
        if place.is_dir() and (checkpoint := find_whole(place)):
            return checkpoint.path
        if place.is_file() or any(place.glob("*.safetensors")):
            return place
    raise InputError(
        f"There are no weights at {source}. Give a run's folder, a checkpoint, an exported "
        "model, or a safetensors or torch file."
    )


def origin_of(weights: Path) -> Origin:
    """What the weights that `find_weights` has found were trained with, as far as it is known."""
    if (weights / catalog.MANIFEST).exists():
        return Origin.of_checkpoint(Stored(weights))
    return Origin.of_model(weights.parent if weights.name == "model.safetensors" else weights)


def read_weights(source: Path) -> dict[str, torch.Tensor]:
    """The tensors that `find_weights` has found, by dotted name."""
    if source.is_file():
        return _read_file(source)
    if (source / catalog.MANIFEST).exists():
        return module_weights(Stored(source))
    files = sorted(source.glob("*.safetensors"))
    return {key: tensor for file in files for key, tensor in _read_file(file).items()}


def find_whole(source: Path) -> catalog.Checkpoint | None:
    """The best whole checkpoint, or else the newest, in a folder that this process only reads."""
    if (source / catalog.MANIFEST).exists():
        candidates = [catalog.read_checkpoint(source)]
    else:
        found = catalog.readable_in(source / "checkpoints") or catalog.readable_in(source)
        candidates = catalog.preferred_first(found)
    for checkpoint in candidates:
        try:
            checkpoint.verify()
            return checkpoint
        except catalog.DamagedError as error:
            logger.warning("%s is damaged: %s.", checkpoint.path, error)
    if candidates:
        raise InputError(f"No checkpoint in {source} is whole. Restore one from a copy.")
    return None


def module_weights(stored: Stored, averaged: bool = True) -> dict[str, torch.Tensor]:
    """Named as in the `state_dict` of a Brain's `modules`, or of a Checkpointer's recoverables."""
    names = [name for name in stored.names if name.startswith(MODULES)] or stored.names
    return {
        f"{name.removeprefix(MODULES)}.{key}": tensor
        for name in names
        if isinstance(state := (stored.read_averaged if averaged else stored.map)(name), Mapping)
        for key, tensor in _only_tensors(state).items()
    }


def _read_file(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
        return _only_tensors(state.get("state_dict", state))
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        AttributeError,
    ) as error:
        reason = str(error).partition("\n")[0][:120]
        raise InputError(
            f"{path} can't be read as weights alone ({reason}). Save a plain state_dict."
        ) from None


def _only_tensors(state: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}
