"""Exporting a run from its checkpoints, while it trains or after it was stopped."""

import shutil
from dataclasses import replace
from pathlib import Path

from motet.core.checkpoint import catalog
from motet.core.checkpoint.contents import Stored
from motet.core.checkpoint.origin import Origin
from motet.core.checkpoint.pretrainer import find_whole, module_weights
from motet.core.config.document import Document
from motet.core.inference.export import complete, needs_trust
from motet.core.inference.folder import DRAFT, MODULES, Description, file_in
from motet.core.inference.loading import build_modules
from motet.core.inference.replacing import new_model_folder
from motet.core.inference.weights import first_difference
from motet.utils.errors import InputError


def export_run(run: Path, target: Path, source: Path | None = None) -> catalog.Checkpoint:
    """Complete the run's draft with the best checkpoint in `source`, or else the newest."""
    draft = run / DRAFT
    if not run.is_dir():
        raise InputError(f"There is no run folder {run}.")
    if not draft.is_dir():
        raise InputError(
            f"{run} has no {DRAFT}/, which says what to export. The ready Brains write it when "
            "training starts; a Brain of your own calls export_model(..., weights=False)."
        )
    if any(target.resolve() == each.resolve() for each in (draft, *run.glob(f"{DRAFT}.[0-9]*"))):
        raise InputError(f"{target} belongs to the run. Choose another folder.")
    if not (checkpoint := find_whole(source or run)):
        raise InputError(f"There is no checkpoint in {source or run} yet.")
    draft = _draft_for(checkpoint.path, run)
    description, document = Description.read(draft), Document.read(file_in(draft, MODULES))
    state = {
        key: tensor
        for key, tensor in module_weights(Stored(checkpoint.path)).items()
        if key.partition(".")[0] in document.root.entries
    }
    if not needs_trust(draft):
        modules = build_modules(document, draft / MODULES)
        if difference := first_difference(modules.state_dict(), state):
            raise InputError(f"{checkpoint.path} doesn't fit the run's modules: {difference}.")
    meta = {key: value for key, value in checkpoint.meta.items() if key != "end_of_epoch"}
    with new_model_folder(target) as fresh:
        for file in filter(Path.is_file, draft.glob("[!.]*")):
            shutil.copyfile(file, fresh / file.name)
        complete(fresh, replace(description, scores={"valid": meta}), state)
    return checkpoint


def _draft_for(checkpoint: Path, run: Path) -> Path:
    """The draft with the modules, tokenizer and labels that a checkpoint was trained with."""
    trained = Origin.of_checkpoint(Stored(checkpoint))
    drafts = [run / DRAFT, *sorted(run.glob(f"{DRAFT}.[0-9]*"), reverse=True)]
    differences = [trained.differences(Origin.of_model(draft)) for draft in drafts]
    if [] in differences:
        return drafts[differences.index([])]
    raise InputError(
        f"{checkpoint} was trained with another model than {drafts[0]} describes: "
        f"{differences[0][0]}. Export it from its own run, after starting that run once more with "
        "its last command."
    )
