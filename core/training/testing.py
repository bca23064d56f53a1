"""One call of `evaluate`: choosing the weights, and scoring them."""

import logging
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from motet.core.checkpoint import states
from motet.core.checkpoint.catalog import LOSS, Checkpoint, Goal, goal_of, is_score
from motet.core.checkpoint.contents import Stored
from motet.core.checkpoint.pretrainer import MODULES, transfer_weights
from motet.core.runs.records import Record
from motet.core.training.changes import Changes
from motet.core.training.engine import Engine
from motet.core.training.keeper import Keeper
from motet.core.training.position import Progress, Stage
from motet.core.training.replicas import Replicas
from motet.core.training.setup import SETUP, Setup
from motet.utils.errors import InputError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)


def load_best(engine: Engine, min_key: str | None, max_key: str | None, average: int) -> Record:
    """Returns the place in training that the weights are from."""
    if not isinstance(average, int) or average < 1:
        raise InputError(f"The number of checkpoints to average must be 1 or more: {average!r}.")
    keeper, progress = engine.keeper, engine.progress
    place = {"epoch": progress.last_epoch or None, "optimizer_step": progress.optimizer_step}
    if keeper and (chosen := _choose(keeper, goal_of(min_key, max_key), average)):
        _load(keeper, [Stored(checkpoint.path) for checkpoint in chosen])
        place = {key: chosen[0].meta.get(key) for key in place}
    elif not engine.has_trained:
        _load_without_checkpoint(engine)
    Replicas(engine.job, engine.holdings().modules).make_equal()
    return place


def run_test(
    engine: Engine, dataset: Any, settings: Mapping[str, Any] | None, place: Record
) -> Record:
    with closing(engine.loader(dataset, settings, Stage.TEST)) as loader, engine.journal.open(None):
        engine.start_stage(Stage.TEST, None)
        with engine.metering(Stage.TEST, None, 0, loader.count(0)) as meter:
            for _ in engine.evaluation_steps(loader, Stage.TEST, 0, meter):
                pass
            return engine.end_stage(Stage.TEST, None, meter, place)


def _choose(keeper: Keeper, goal: Goal | None, count: int) -> list[Checkpoint]:
    manager = keeper.manager
    if not keeper.engine.has_trained:
        manager.open()
    if goal is None and manager.ranking.goals:
        goal = manager.ranking.goals_among(manager.store.checkpoints)[0]
    if goal is None and count > 1:
        goal = LOSS
    chosen = manager.choose(goal, count)
    epochs = ", ".join(str(checkpoint.meta.get("epoch")) for checkpoint in chosen)
    if len(chosen) > 1:
        logger.info("Evaluating the average of the weights of epochs %s.", epochs)
    elif chosen:
        logger.info("Evaluating %s, of epoch %s.", chosen[0].path.name, epochs)
    if goal and chosen and _better_were_pruned(keeper.engine.progress, goal, chosen, count):
        logger.warning(
            "Not all of the best %d by %s were kept. Give the Checkpointer keep_best: %d, and "
            "that key in its min_keys or max_keys.",
            count,
            goal.key,
            count,
            extra=ON_ALL_RANKS,
        )
    return chosen


def _better_were_pruned(
    progress: Progress, goal: Goal, chosen: list[Checkpoint], count: int
) -> bool:
    def best_among(records: list[Record]) -> list[float]:
        return sorted(goal.cost(r) for r in records if is_score(r.get(goal.key)))[:count]

    ever, kept = best_among(progress.validations), best_among([each.meta for each in chosen])
    return len(kept) < len(ever) or any(a < b for a, b in zip(ever, kept, strict=False))


def _load(keeper: Keeper, stored: list[Stored]) -> None:
    """Modules get the mean of all, and other objects the state of the first."""
    engine, best, objects = keeper.engine, stored[0], keeper.learned_objects()
    if SETUP in best:
        now = Setup(fingerprints=engine.holdings().fingerprints)
        changes = Changes(Setup(**best.read(SETUP)), now)
        changes.compare_text()
        changes.compare_names(
            *([n for n in names if n.startswith(MODULES)] for names in (best.names, objects))
        )
        changes.settle(engine.job, engine.options, best.folder)
    if not engine.has_trained:
        objects["state"] = engine.own_state["state"]
    for name, target in objects.items():
        if name not in best or isinstance(target, Optimizer | LRScheduler):
            continue
        if isinstance(target, nn.Module) and len(stored) > 1:
            states.load_into(target, states.average(each.read(name) for each in stored), name)
        else:
            states.restore(engine.job, best, name, target)


def _load_without_checkpoint(engine: Engine) -> None:
    if engine.options.init_from:
        transfer_weights(engine.brain.modules, engine.options.init_from)
    elif engine.options.test_only and engine.keeper:
        message = (
            f"--test_only found no checkpoint in {engine.keeper.manager.folder}. "
            "Train first, or name the run with --output_folder or its weights with --init_from."
        )
        engine.job.raise_together(InputError(message))
