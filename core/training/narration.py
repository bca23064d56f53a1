"""How the log words the beginning of a run, and a place in it."""

import logging

from motet.core.data.loader import Loader
from motet.core.training.engine import Engine
from motet.core.training.position import Progress, Stage

logger = logging.getLogger(__name__)


def introduce(engine: Engine, loader: Loader, updates_an_epoch: int) -> None:
    job, parameters = engine.job, list(engine.brain.modules.parameters())
    nodes = len({place.node for place in job.places})
    logger.info(
        "%s: %s parameters, %s of them trainable, on %s in %s; %s.",
        type(engine.brain).__name__,
        f"{sum(p.numel() for p in parameters):,}",
        f"{sum(p.numel() for p in parameters if p.requires_grad):,}",
        engine.device,
        engine.options.precision,
        f"{job.size} ranks on {_counted(nodes, 'node')}" if job.size > 1 else "1 rank",
    )
    logger.info(
        "The job's batch is %s, so each rank's share is %s; %d updates an epoch.",
        _batch_text(loader, 1),
        _batch_text(loader, job.size),
        updates_an_epoch,
    )


def place_text(progress: Progress) -> str:
    step = f"at optimizer step {progress.optimizer_step}"
    if progress.stage == Stage.TRAIN.value and not progress.batch:
        return f"{step}, after {_counted(progress.epochs_done, 'epoch')}"
    stage = "training" if progress.stage == Stage.TRAIN.value else "validation"
    return f"{step}, after {stage} batch {progress.batch} of epoch {progress.epochs_done + 1}"


def farewell(engine: Engine, reason: str) -> str:
    if not engine.keeper:
        return f"{reason}. There is no checkpointer, so nothing was saved."
    caution = ", without --restart," if engine.options.restart else ""
    advice = "" if engine.options.debug else f" Run the same command{caution} to go on."
    return f"{reason}, and saved {place_text(engine.progress)}.{advice}"


def _batch_text(loader: Loader, ranks: int) -> str:
    limits = {"utterances": loader.batching["batch_size"], "s": loader.batching["batch_seconds"]}
    return " or ".join(f"{limit / ranks:.4g} {unit}" for unit, limit in limits.items() if limit)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
