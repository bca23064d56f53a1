"""One call of `evaluate`."""

import logging
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from motet.core.checkpoint.pretrainer import load_weights
from motet.core.records import Record
from motet.core.training.engine import Engine
from motet.core.training.progress import Stage
from motet.core.training.replicas import Replicas
from motet.utils.errors import InputError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)


def load_best(engine: Engine, min_key: str | None, max_key: str | None, average: int) -> Record:
    """Returns the place in training that the weights are from."""
    options, keeper = engine.options, engine.keeper
    best = keeper and keeper.load_for_evaluation(min_key, max_key, average, engine.has_trained)
    if not best and not engine.has_trained:
        if options.init_from:
            load_weights(engine.brain.modules, options.init_from)
        elif options.test_only and keeper:
            message = (
                f"--test_only found no checkpoint in {keeper.checkpointer.checkpoints_dir}. "
                "Train first, or name the run with --output_folder or its weights with --init_from."
            )
            engine.job.raise_together(InputError(message))
    Replicas(engine.job, engine.holdings().modules).make_equal()
    if not best:
        history = engine.progress.history
        epoch = history[-1]["epoch"] if history else None
        return {"epoch": epoch, "optimizer_step": engine.progress.optimizer_step}
    if key := min_key or max_key:
        sign, records = 1 if min_key else -1, engine.progress.scores(key)
        if key in best.meta and any(sign * r[key] < sign * best.meta[key] for r in records):
            logger.warning(
                "An epoch with a better %s is no longer there. To keep the best, name that key "
                "in the Checkpointer's min_keys or max_keys.",
                key,
                extra=ON_ALL_RANKS,
            )
    return {key: best.meta.get(key) for key in ("epoch", "optimizer_step")}


def run_test(
    engine: Engine, dataset: Any, settings: Mapping[str, Any] | None, place: Record
) -> Record:
    with closing(engine.loader(dataset, settings, Stage.TEST)) as loader, engine.journal.open(None):
        engine.start_stage(Stage.TEST, None)
        with engine.metering(Stage.TEST, None, 0, loader.count(0)) as meter:
            for _ in engine.evaluation_steps(loader, Stage.TEST, 0, meter):
                pass
            return engine.end_stage(Stage.TEST, None, meter, place)
