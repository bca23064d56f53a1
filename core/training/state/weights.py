"""Loads weights from outside the run's own course: the best for a test, or `--init_from`."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from motet.core.checkpoint import states
from motet.core.checkpoint.catalog import LOSS, Checkpoint, Goal, is_score
from motet.core.checkpoint.contents import Stored
from motet.core.checkpoint.manager import CheckpointManager
from motet.core.checkpoint.origin import SETUP, Origin
from motet.core.checkpoint.pretrainer import MODULES, find_weights, origin_of, transfer_weights
from motet.core.runs.records import Record
from motet.core.runtime import Runtime
from motet.core.training.state.changes import Changes
from motet.core.training.state.run_state import RunState
from motet.core.training.state.setup import Setup
from motet.core.training.step.parallelism import Parallelism
from motet.utils.errors import InputError, JobError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)


def load_best(
    runtime: Runtime,
    state: RunState,
    parallelism: Parallelism,
    goal: Goal | None,
    count: int,
    has_trained: bool,
) -> Record:
    """Load the mean of the best `count` checkpoints. Returns the place of the best in training."""
    manager, progress, options = state.manager, state.progress, runtime.options
    place = {"epoch": progress.last_epoch or None, "optimizer_step": progress.optimizer_step}
    if manager and not has_trained:
        manager.open()
    if manager and (chosen := _choose(manager, goal, count, progress.validations)):
        chosen = _of_present_model(manager, chosen, state.origin())
        stored = [Stored(checkpoint.path) for checkpoint in chosen]
        best, objects = stored[0], state.learned_objects()
        # Without the option, a later test scores what the run's own did.
        averaged = not (options.test_only and options.ema_decay == 0)
        _check_same_model(runtime, best, state.origin(), list(objects))
        for name, target in (
            objects | ({} if has_trained else {"state": state.own["state"]})
        ).items():
            if name in best and not isinstance(target, Optimizer | LRScheduler):
                mean = partial(_mean, stored, name, target, averaged)
                edit = mean if isinstance(target, nn.Module) else None
                parallelism.restore(best, name, target, edit)
        return {key: chosen[0].meta.get(key) for key in place}
    if state.average:
        state.average.apply()
    if options.init_from and not has_trained:
        init_from(runtime, state, will_train=False)
    elif options.test_only and manager:
        message = (
            f"--test_only found no checkpoint in {manager.folder}. "
            "Train first, or name the run with --output_folder or its weights with --init_from."
        )
        runtime.job.raise_together(InputError(message))
    return place


def init_from(runtime: Runtime, state: RunState, will_train: bool = True) -> None:
    """Load the weights that `--init_from` names. Only rank 0 needs them on its disk."""
    job, options, now = runtime.job, runtime.options, state.origin()
    source, differences = Path(options.init_from or ""), []
    if job.rank == 0:
        source = find_weights(source, state.manager.folder if state.manager else None)
        differences = origin_of(source).differences(now, of_one_recipe=False)
    if not (will_train or options.accept_changes):
        for difference in job.broadcast("checking the weights", differences):
            message = (
                f"The weights in {options.init_from} were trained with another model: "
                f"{difference}. Undo that, or score them anyway with --accept_changes."
            )
            job.raise_together(JobError(message))
    transfer_weights(state.modules, source, vocabularies=now.vocabularies)


def _of_present_model(
    manager: CheckpointManager, chosen: list[Checkpoint], now: Origin
) -> list[Checkpoint]:
    """Release 0.1.0 let checkpoints from before a change of the model compete with later ones."""

    def fits(checkpoint: Checkpoint) -> bool:
        return not Origin.of_checkpoint(Stored(checkpoint.path)).differences(now)

    fitting = list(filter(fits, chosen)) or list(filter(fits, manager.choose(None)))
    if fitting and fitting != chosen:
        names = ", ".join(checkpoint.path.name for checkpoint in fitting)
        logger.warning("The model was changed during training, so only %s can be used.", names)
    return fitting or chosen


def _choose(
    manager: CheckpointManager, goal: Goal | None, count: int, validations: list[Record]
) -> list[Checkpoint]:
    if goal is None and manager.ranking.goals:
        goal = manager.ranking.goals_among(manager.store.checkpoints)[0]
    if goal is None and count > 1:
        goal = LOSS
    chosen = manager.choose(goal, count)
    epochs, updates = (
        ", ".join(str(checkpoint.meta.get(key)) for checkpoint in chosen)
        for key in ("epoch", "optimizer_step")
    )
    if len(chosen) > 1:
        text = "Evaluating the average of the weights of epochs %s (updates %s)."
        logger.info(text, epochs, updates)
    elif chosen:
        logger.info("Evaluating %s, of epoch %s (update %s).", chosen[0].path.name, epochs, updates)
    if goal and chosen:
        both = validations, [checkpoint.meta for checkpoint in chosen]
        ever, kept = (sorted(goal.cost(r) for r in rs if is_score(r.get(goal.key))) for rs in both)
        if len(kept) < len(ever[:count]) or any(a < b for a, b in zip(ever, kept, strict=False)):
            text = (
                f"Not all of the best {count} by {goal.key} were kept. Give the Checkpointer "
                f"keep_best: {count}, and that key in its min_keys or max_keys."
            )
            logger.warning("%s", text, extra=ON_ALL_RANKS)
    return chosen


def _check_same_model(runtime: Runtime, best: Stored, now: Origin, names: list[str]) -> None:
    if SETUP in best:
        present = Setup(now.settings, fingerprints=now.fingerprints)
        changes = Changes(Setup(**best.read(SETUP)), present)
        changes.compare_model()
        changes.compare_names(
            *([n for n in ns if n.startswith(MODULES)] for ns in (best.names, names))
        )
        # --test_only exports nothing, so it may try out other arguments. Other ids mean nothing.
        has_same_ids = now.vocabularies.keys().isdisjoint(changes.changed_tokenizers())
        may_differ = runtime.options.test_only and has_same_ids
        changes.stop_unless_accepted(runtime, best.folder, has_training_left=may_differ)


def _mean(stored: list[Stored], name: str, module: nn.Module, averaged: bool, best: Any) -> Any:
    """The weights that other ranks hold are left as `best` has them, and never read."""
    elsewhere = states.held_elsewhere(module)

    def read(one: Stored) -> Any:
        state = (one.read_averaged if averaged else one.map)(name, elsewhere)
        return {key: value for key, value in state.items() if key not in elsewhere}

    return best | (states.average(map(read, stored)) if len(stored) > 1 else read(stored[0]))
