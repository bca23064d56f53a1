"""`--micro_batch_seconds auto`: finds the most audio that a training pass has memory for."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch

from motet.core.data.loader import Loader
from motet.core.data.plan import Plan
from motet.core.training.loop.steps import Steps
from motet.core.training.position import ENDLESS
from motet.utils.errors import InputError, is_out_of_memory

logger = logging.getLogger(__name__)
GROWTH = 1.3
# A pass is tried this much larger, for augmentations that lengthen it and the allocator's gaps.
MARGIN = 1.25
# Adam's moments, in multiples of the weights. The copy that undoes a trial stands for the buffers
# in which ranks sum their gradients.
BALLAST = 2


def find_fit(steps: Steps, loader: Loader, epochs: Sequence[int]) -> float | None:
    """The seconds at which the worst passes fit on all ranks that ask, or 0 for whole shares."""
    asks = steps.options.micro_batch_seconds == "auto"
    if not steps.job.agree("finding what fits into memory", asks)[0]:
        return None
    if not loader.has_durations:
        message = "--micro_batch_seconds auto needs the utterances' durations."
        steps.job.raise_together(InputError(f"{message} Use --micro_batch_size."))
    # A curriculum's longest utterances come last.
    ends = {epochs[0], epochs[-1 if len(epochs) < ENDLESS else 0]}
    plans = [loader.planner.plan(epoch) for epoch in ends]
    last_step = steps.options.optimizer_step_limit or len(epochs) * max(map(len, plans))
    own = _own_fit(steps, loader, plans, last_step) if asks else math.inf
    seconds = min(steps.job.gather("finding what fits into memory", own))
    if seconds == math.inf:
        logger.info("Each rank's share of a batch fits into memory in one pass.")
        return 0.0
    logger.info("Passes of up to %.4g s of audio fit into memory.", seconds)
    return seconds


def _own_fit(steps: Steps, loader: Loader, plans: list[Plan], last_step: int) -> float:
    durations, ranks, state = loader.durations, steps.job.size, steps.state
    rows = np.unique(np.concatenate([plan.rows for plan in plans]))
    rows = rows[np.argsort(durations[rows], kind="stable")]
    batches = [batch for plan in plans for batch in plan]
    most_rows = math.ceil(max(map(len, batches)) / ranks)
    most_rows = min(most_rows, loader.options.micro_batch_size or most_rows)
    most_seconds = max(float(durations[batch].sum()) for batch in batches) / ranks

    copies = BALLAST + bool(state.average)

    def filling(candidates: np.ndarray, seconds: float) -> np.ndarray:
        chosen = np.resize(candidates, math.ceil(most_rows * MARGIN))
        return chosen[: np.searchsorted(durations[chosen].cumsum(), seconds * MARGIN) + 1]

    def fits(seconds: float) -> bool:
        # The shortest utterances make the most rows, and the longest cost attention the most.
        # Those come second, when there are gradients to add to.
        share = loader.read([filling(rows, seconds), filling(rows[::-1], seconds)])
        try:
            with state.undone():
                # A first pass lets hooks thaw all that the run will train.
                state.progress.optimizer_step = last_step
                steps.rehearse(loader, loader.read([rows[:2]]))
                trained = [weight for weight in state.modules.parameters() if weight.requires_grad]
                _ballast = [torch.empty_like(weight) for weight in trained * copies]
                steps.rehearse(loader, share)
        except Exception as error:
            if is_out_of_memory(error.__cause__ or error):
                return False
            raise
        return True

    seconds = float(durations[rows[-1]])  # If even that doesn't fit, the step will say so.
    while fits(larger := min(seconds * GROWTH, most_seconds)):
        if larger == most_seconds:
            return math.inf
        seconds = larger
    return seconds
