"""What the trainer needs of a Brain, so that nothing here imports Brain itself."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

from torch import Tensor
from torch.optim import Optimizer

from motet.core.checkpoint.checkpointer import Checkpointer
from motet.core.training.position import Stage

Hook = TypeVar("Hook", bound=Callable[..., Any])
STEP_HOOKS = ("fit_batch", "on_fit_batch_start", "on_fit_batch_end")
_NEED_NO_SYNC: set[object] = set()


class Hooks(Protocol):
    """The methods that the loop calls, and the attributes in which a run's state is found."""

    modules: Any
    hparams: SimpleNamespace
    optimizers_dict: dict[str, Optimizer]
    schedulers: dict[str, Any]
    checkpointer: Checkpointer | None
    state: dict[str, Any]
    step: int
    scheduler_class: Any
    scheduler_interval: str

    def init_optimizers(self) -> None: ...
    def on_fit_start(self) -> None: ...
    def on_evaluate_start(self, max_key: str | None, min_key: str | None) -> None: ...
    def on_stage_start(self, stage: Stage, epoch: int | None) -> None: ...
    def fit_batch(self, batch: Any) -> Tensor | None: ...
    def on_update_end(self) -> None: ...
    def evaluate_batch(self, batch: Any, stage: Stage) -> Tensor | None: ...
    def loss_weight(self, batch: Any) -> float: ...
    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None
    ) -> Mapping[str, Any] | None: ...


def needs_no_sync(hook: Hook) -> Hook:
    """Marks a hook that changes nothing which a rank that didn't run it would lack."""
    _NEED_NO_SYNC.add(hook)
    return hook


def need_no_sync(hooks: Hooks, *names: str) -> bool:
    return all(getattr(getattr(hooks, name), "__func__", None) in _NEED_NO_SYNC for name in names)
