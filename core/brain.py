"""The class that a task subclasses."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from motet.core.checkpoint.catalog import goal_of
from motet.core.checkpoint.checkpointer import Checkpointer
from motet.core.config.run_options import options_in, parse_options
from motet.core.nn.adapter import refuse_unadapted
from motet.core.optim.optimizers import Factories, build_optimizers
from motet.core.options import RunOptions
from motet.core.runs.records import Record
from motet.core.runtime import Runtime
from motet.core.training.loop.trainer import Data, Trainer
from motet.core.training.position import EpochCounter, Stage
from motet.core.training.step.updater import Choice
from motet.utils.distributed.devices import choose_device
from motet.utils.distributed.job import join
from motet.utils.errors import InputError
from motet.utils.logs import log_to_console
from motet.utils.seeds import use_deterministic_kernels

# A ported Brain that overrides one of these would otherwise be ignored in silence.
_NOT_CALLED = {
    "check_gradients": "self.update checks gradients",
    "check_loss_isfinite": "self.update checks the loss",
    "freeze_optimizers": "call self.update(loss, optimizer) for those that should step",
    "make_dataloader": "Brain plans the batches from the loader's kwargs",
    "optimizers_step": "override fit_batch, and call self.update there",
    "update_average": "override loss_weight to say what the loss counts",
    "zero_grad": "self.update clears gradients",
}


class Brain:
    """Trains and evaluates `modules`, through `compute_forward` and `compute_objectives`.

    >>> class Line(Brain):
    ...     def compute_forward(self, batch, stage):
    ...         return self.modules.line(batch.x[:, None])[:, 0]
    ...     def compute_objectives(self, predictions, batch, stage):
    ...         return (predictions - batch.y).square().mean()
    >>> points = [{"x": x, "y": 2 * x} for x in (-1.0, 0.5, 1.0)]
    >>> brain = Line({"line": nn.Linear(1, 1)}, lambda weights: torch.optim.SGD(weights, lr=0.3))
    >>> brain.fit(30, points, train_loader_kwargs={"batch_size": 3})
    >>> round(brain.modules.line.weight.item(), 2)
    2.0

    `opt_class` and `scheduler_class` may be dicts. Schedulers step after each update, or after
    each epoch if `scheduler_interval` is "epoch"; `hparams` may hold both settings too.
    """

    _scored: str | None = None  # The split that stands in for a test set.

    def __init_subclass__(cls) -> None:
        for name in _NOT_CALLED.keys() & vars(cls).keys():
            raise InputError(
                f"{cls.__name__} defines {name}, which Motet never calls: {_NOT_CALLED[name]}."
            )

    def __init__(
        self,
        modules: Mapping[str, nn.Module] | None = None,
        opt_class: Factories = None,
        hparams: Mapping[str, Any] | None = None,
        run_opts: RunOptions | Mapping[str, Any] | None = None,
        checkpointer: Checkpointer | None = None,
        *,
        scheduler_class: Factories = None,
        scheduler_interval: str | None = None,
    ) -> None:
        hparams = hparams or {}
        self.hparams = SimpleNamespace(**{str(key): value for key, value in hparams.items()})
        if not isinstance(run_opts, RunOptions):
            run_opts = parse_options({**options_in(hparams), **(run_opts or {})})
        self.run_opts = run_opts
        job = join(run_opts.device, run_opts.peer_timeout)
        log_to_console()
        if run_opts.deterministic:
            use_deterministic_kernels()

        self.device = choose_device(run_opts.device, job.place)
        self.modules: Any = nn.ModuleDict(modules).to(self.device)
        refuse_unadapted({**hparams, **dict(self.modules.items())})
        for module in self.modules.values() if run_opts.compile else ():
            module.compile(dynamic=True)

        self.opt_class = opt_class
        self.scheduler_class = scheduler_class or hparams.get("scheduler_class")
        self.scheduler_interval = scheduler_interval or hparams.get("scheduler_interval", "step")
        self.optimizers_dict: dict[str, Optimizer] = {}
        self.schedulers: dict[str, Any] = {}
        self.checkpointer = checkpointer
        self.state: dict[str, Any] = {}
        self.step = 0
        runtime = Runtime(job, run_opts, self.device, hparams.get("seed", 0))
        self._trainer = Trainer(self, runtime, self._has_step_hooks)

    def fit(
        self,
        epoch_counter: EpochCounter | int | Iterable[int],
        train_set: Any,
        valid_set: Any = None,
        progressbar: bool | None = None,
        train_loader_kwargs: Mapping[str, Any] | None = None,
        valid_loader_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """Train from the newest checkpoint, if there is one. A preempted run exits with 75."""
        if self.run_opts.test_only:
            return
        data: dict[Stage, Data] = {Stage.TRAIN: (train_set, train_loader_kwargs)}
        if valid_set is not None:
            data[Stage.VALID] = valid_set, valid_loader_kwargs
        if isinstance(epoch_counter, int):
            epoch_counter = EpochCounter(epoch_counter)
        if isinstance(epoch_counter, EpochCounter):
            counter, epochs = epoch_counter, list(range(1, epoch_counter.limit + 1))
        else:
            counter, epochs = EpochCounter(0), list(epoch_counter)
        epochs = epochs[: self.run_opts.debug_epochs if self.run_opts.debug else None]
        self._trainer.fit(epochs, counter, data, progressbar)

    def evaluate(
        self,
        test_set: Any,
        max_key: str | None = None,
        min_key: str | None = None,
        progressbar: bool | None = None,
        test_loader_kwargs: Mapping[str, Any] | None = None,
        *,
        average: int = 1,
    ) -> float:
        """Score the best checkpoint, or the mean weights of the best `average`. Returns the loss.

        Without a key, the checkpointer's own first key ranks them, or else the newest is taken.
        """
        if not isinstance(average, int) or average < 1:
            raise InputError(
                f"The number of checkpoints to average must be 1 or more: {average!r}."
            )
        data, goal = (test_set, test_loader_kwargs), goal_of(min_key, max_key)
        self.test_record: Record
        self.test_record, loss = self._trainer.evaluate(
            data, self._scored, goal, average, progressbar
        )
        return loss

    def update(
        self, loss: torch.Tensor, optimizer: Choice = None, *, retain_graph: bool = False
    ) -> None:
        """Take a step on `loss` with one optimizer, by name or itself, or with several, or all.

        In micro-batches, gradients add up and the step is taken with the last.
        """
        self._trainer.steps.update(loss, optimizer, retain_graph)

    def request_stop(self) -> None:
        """End training, from any rank, after this step and a last validation."""
        self._trainer.requests.stop = True

    @property
    def optimizer_step(self) -> int:
        """How many global batches have led to an update, in the whole run."""
        return self._trainer.progress.optimizer_step

    @property
    def should_step(self) -> bool:
        """Whether this micro-batch is its step's last."""
        return self._trainer.steps.should_step

    def compute_forward(self, batch: Any, stage: Stage) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define compute_forward.")

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> torch.Tensor:
        """The loss, as a mean over what `loss_weight` counts."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_objectives.")

    def loss_weight(self, batch: Any) -> float:
        """What the loss is a mean over: utterances, unless a subclass counts tokens or frames."""
        return self._trainer.steps.batch_size

    def fit_batch(self, batch: Any) -> torch.Tensor | None:
        """Train on one micro-batch, and return the loss to report."""
        self.on_fit_batch_start(batch, self.should_step)
        predictions = self.compute_forward(batch, Stage.TRAIN)
        loss = self.compute_objectives(predictions, batch, Stage.TRAIN)
        self.update(loss)
        self.on_fit_batch_end(batch, predictions, loss, self.should_step)
        return loss.detach()

    def evaluate_batch(self, batch: Any, stage: Stage) -> torch.Tensor | None:
        return self.compute_objectives(self.compute_forward(batch, stage), batch, stage)

    def init_optimizers(self) -> None:
        """An override may keep its optimizers in any attribute."""
        self.optimizers_dict = build_optimizers(self.modules, self.opt_class)
        if len(self.optimizers_dict) == 1:
            [self.optimizer] = self.optimizers_dict.values()

    def on_fit_start(self) -> None:
        """A resumed run has its counters and `state` here, and gets all else when this returns."""
        self.init_optimizers()

    def on_evaluate_start(self, max_key: str | None = None, min_key: str | None = None) -> None:
        """Called when the checkpoint has been loaded."""

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        """Make metrics here. A run that resumes mid-epoch calls it again, then refills them."""

    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None = None
    ) -> Mapping[str, Any] | None:
        """Runs on every rank, with merged metrics. Return scores to log and to rank checkpoints."""
        return None

    def on_fit_batch_start(self, batch: Any, should_step: bool) -> None:
        """`should_step` is true for a step's last micro-batch."""

    def on_fit_batch_end(
        self, batch: Any, outputs: Any, loss: torch.Tensor, should_step: bool
    ) -> None:
        """Called after the update."""

    def _has_step_hooks(self) -> bool:
        """Whether a step may do more than update, which a rank without data would miss."""
        names = ("fit_batch", "on_fit_batch_start", "on_fit_batch_end")
        return any(getattr(self, name) != getattr(Brain, name).__get__(self) for name in names)
