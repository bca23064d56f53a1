"""Learning rate schedules, and when they step."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from motet.core.checkpoint.catalog import Ranking
from motet.core.checkpoint.states import short_name
from motet.core.optim.optimizers import Factories
from motet.utils.errors import InputError, did_you_mean


class WarmupCosine(LRScheduler):
    """Rises in a line for `warmup`, a fraction of the run or a number of steps, and then falls
    along a cosine to `final` times the learning rate. Brain fills in `total_steps`."""

    def __init__(
        self, optimizer: Optimizer, total_steps: int, warmup: float = 0.1, final: float = 0.0
    ) -> None:
        self.total_steps, self.final = total_steps, final
        self.warmup_steps = round(warmup if warmup >= 1 else warmup * total_steps)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        step, warmup = self.last_epoch, self.warmup_steps
        if step < warmup:
            factor = (step + 1) / warmup
        else:
            done = min(1.0, (step - warmup) / max(1, self.total_steps - warmup))
            factor = self.final + (1 - self.final) * (1 + math.cos(math.pi * done)) / 2
        return [lr * factor for lr in self.base_lrs]


class Schedules:
    """The schedulers that Brain steps: after each update, or after each epoch."""

    def __init__(
        self,
        optimizers: Mapping[str, Optimizer],
        scheduler_class: Factories,
        interval: str,
        steps: int,
        epochs: int,
        ranking: Callable[[], Ranking],
    ) -> None:
        self.ranking, optimizers = ranking, {short_name(n): o for n, o in optimizers.items()}
        if interval not in ("step", "epoch"):
            raise InputError(f"scheduler_interval is 'step' or 'epoch', not {interval!r}.")
        if not isinstance(scheduler_class, Mapping):
            scheduler_class = dict.fromkeys(optimizers, scheduler_class) if scheduler_class else {}
        for name in scheduler_class.keys() - optimizers.keys():
            raise InputError(
                f"scheduler_class has the key '{name}', but the optimizers are "
                f"{', '.join(optimizers)}.{did_you_mean(name, optimizers)}"
            )
        self.by_epoch = interval == "epoch"
        total = max(1, epochs if self.by_epoch else steps)
        self.schedulers: dict[str, Any] = {}
        for name, factory in scheduler_class.items():
            open_arguments = inspect.signature(factory).parameters.keys()
            given = getattr(factory, "keywords", {}).keys()
            wants_total = "total_steps" in open_arguments and not given & {"total_steps", "epochs"}
            arguments = {"total_steps": total} if wants_total else {}
            made = self.schedulers[name] = factory(optimizers[name], **arguments)
            if isinstance(made, ReduceLROnPlateau) and not self._keys_for(made):
                raise InputError(
                    "ReduceLROnPlateau has mode 'max', but no score is meant to rise. Name the one "
                    "that it should watch in the Checkpointer's max_keys, or use mode 'min'."
                )

    def after_update(self, optimizers: list[Optimizer]) -> None:
        for scheduler in () if self.by_epoch else self.schedulers.values():
            if scheduler.optimizer in optimizers and not isinstance(scheduler, ReduceLROnPlateau):
                advance(scheduler)

    def after_validation(self, scores: Mapping[str, Any], ends_epoch: bool) -> None:
        for scheduler in self.schedulers.values():
            if isinstance(scheduler, ReduceLROnPlateau):
                reported = (scores[key] for key in self._keys_for(scheduler) if key in scores)
                if (score := next(reported, None)) is not None:
                    scheduler.step(score)
            elif self.by_epoch and ends_epoch:
                advance(scheduler)

    def _keys_for(self, plateau: ReduceLROnPlateau) -> list[str]:
        ranking = self.ranking()
        return ranking.max_keys if plateau.mode == "max" else [*ranking.min_keys, "loss"]


def advance(scheduler: Any) -> None:
    """OneCycleLR raises past its end, which an epoch of weighted samples may overrun."""
    if getattr(scheduler, "last_epoch", 0) < getattr(scheduler, "total_steps", math.inf):
        scheduler.step()
