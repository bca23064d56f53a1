"""The class that a task subclasses."""

from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from motet.core.checkpoint.catalog import goal_of
from motet.core.checkpoint.checkpointer import Checkpointer
from motet.core.config.run_options import options_in, parse_options
from motet.core.optim.optimizers import Factories, build_optimizers
from motet.core.options import RunOptions
from motet.core.porting.advice import NOT_CALLED, never_called
from motet.core.porting.epochs import adopt_counter
from motet.core.porting.lengths import convert_lengths_for_speechbrain
from motet.core.porting.review import listing_edits, review_brain
from motet.core.runtime import Runtime
from motet.core.training.hooks import needs_no_sync
from motet.core.training.loop.trainer import Sets, Trainer, parallelism_for
from motet.core.training.position import ENDLESS, EpochCounter, Stage
from motet.core.training.step.updater import Choice
from motet.utils.distributed.devices import choose_device
from motet.utils.distributed.job import join
from motet.utils.errors import InputError
from motet.utils.logs import log_to_console
from motet.utils.seeds import use_deterministic_kernels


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

    _has_relative_lengths = False  # Whether batches hold SpeechBrain's lengths.

    def __init_subclass__(cls) -> None:
        if ignored := [name for name in vars(cls) if name in NOT_CALLED]:
            with listing_edits(cls):
                raise InputError("\n".join(never_called(cls.__name__, name) for name in ignored))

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
            with listing_edits(type(self)):
                run_opts = parse_options({**options_in(hparams), **(run_opts or {})})
        self.run_opts = run_opts
        job = join(run_opts.device, run_opts.peer_timeout)
        log_to_console()
        if run_opts.deterministic:
            use_deterministic_kernels()

        self.device = choose_device(run_opts.device, job.place)
        runtime = Runtime(job, run_opts, self.device, hparams.get("seed", 0))
        self.modules: Any = nn.ModuleDict(modules)
        parallelism = parallelism_for(runtime)
        parallelism.spread(dict(self.modules.items()))
        self.modules.to(self.device)
        objects = {**hparams, **dict(self.modules.items())}
        review_brain(type(self), objects, checkpointer, self._has_relative_lengths)
        convert_lengths_for_speechbrain()

        self.opt_class = opt_class
        self.scheduler_class = scheduler_class or hparams.get("scheduler_class")
        self.scheduler_interval = scheduler_interval or hparams.get("scheduler_interval", "step")
        self.optimizers_dict: dict[str, Optimizer] = {}
        self.schedulers: dict[str, Any] = {}
        self.checkpointer = checkpointer
        self.state: dict[str, Any] = {}
        self.step = 0
        self._trainer = Trainer(self, runtime, parallelism)

    def fit(
        self,
        epoch_counter: EpochCounter | int | float | Iterable[int] | None,
        train_set: Any,
        valid_set: Any = None,
        progressbar: bool | None = None,
        train_loader_kwargs: Mapping[str, Any] | None = None,
        valid_loader_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """Train from the newest checkpoint, if there is one. A preempted run exits with 75.

        `valid_set` may map names to sets, of which the first ranks the checkpoints. With None for
        the epochs, `--optimizer_step_limit` ends the run.
        """
        if self.run_opts.test_only:
            return
        epoch_counter = adopt_counter(epoch_counter)
        epochs: Sequence[int]
        if isinstance(epoch_counter, EpochCounter | str) or not isinstance(epoch_counter, Iterable):
            given = epoch_counter
            counter = given if isinstance(given, EpochCounter) else EpochCounter(given)
            epochs = range(1, counter.limit + 1)
        else:
            counter, epochs = EpochCounter(0), list(epoch_counter)
        if len(epochs) == ENDLESS and not self.run_opts.optimizer_step_limit:
            raise InputError(
                "The run has no end. Give a number of epochs, or --optimizer_step_limit."
            )
        epochs = epochs[: self.run_opts.debug_epochs if self.run_opts.debug else None]
        valid = {} if valid_set is None else _by_name(valid_set, valid_loader_kwargs)
        self._trainer.fit(epochs, counter, (train_set, train_loader_kwargs), valid, progressbar)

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
        `test_set` may map names to sets. Then `test_records` has each one's scores, and the loss
        and `test_record` are the first's.
        """
        if not isinstance(average, int) or average < 1:
            raise InputError(
                f"The number of checkpoints to average must be 1 or more: {average!r}."
            )
        sets, goal = _by_name(test_set, test_loader_kwargs), goal_of(min_key, max_key)
        results = self._trainer.evaluate(sets, goal, average, progressbar)
        self.test_records = {name or "test": record for name, (record, _) in results.items()}
        self.test_record, loss = next(iter(results.values()))
        return loss

    def update(
        self, loss: torch.Tensor, optimizer: Choice = None, *, retain_graph: bool = False
    ) -> None:
        """Take a step on `loss` with one optimizer, by name or itself, or with several, or all.

        In micro-batches, gradients add up and the step is taken with the last.
        """
        self._trainer.steps.update(loss, optimizer, retain_graph)

    def log(self, **values: torch.Tensor | float) -> None:
        """Record numbers of this micro-batch, without waiting for the device.

        In training, their means over the micro-batches and ranks go into `steps.jsonl`. In
        evaluation, their means over the stage go into its record.
        """
        if (micro_batch := self._trainer.micro_batches.current) is None:
            raise InputError(
                "self.log can only be called during a step or from on_update_end. "
                "Return a stage's scores from on_stage_end."
            )
        micro_batch.log(values)

    def request_stop(self) -> None:
        """End training, from any rank, after this step and a last validation."""
        self._trainer.requests.stop = True

    @property
    def optimizer_step(self) -> int:
        """How many global batches have led to an update, in the whole run."""
        self._trainer.updater.count_last_update()
        return self._trainer.progress.optimizer_step

    @property
    def should_step(self) -> bool:
        """Whether this micro-batch is its step's last."""
        micro_batch = self._trainer.micro_batches.current
        return micro_batch is None or micro_batch.is_last

    @property
    def current_split(self) -> str | None:
        """The name of the validation or test set under way, if the sets were given by name."""
        return self._trainer.stages.split

    def compute_forward(self, batch: Any, stage: Stage) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define compute_forward.")

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> torch.Tensor:
        """The loss, as a mean over what `loss_weight` counts."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_objectives.")

    def loss_weight(self, batch: Any) -> float:
        """What the loss is a mean over: utterances, unless a subclass counts tokens or frames."""
        micro_batch = self._trainer.micro_batches.current
        return len(micro_batch.ids if micro_batch else batch)

    @needs_no_sync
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
        """Make metrics here. A run that resumes mid-epoch calls it again, then refills them.

        Training starts anew after each validation within an epoch, with `self.step` above 0.
        """

    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None = None
    ) -> Mapping[str, Any] | None:
        """Runs on every rank, with merged metrics. Return scores to log and to rank checkpoints."""
        return None

    @needs_no_sync
    def on_fit_batch_start(self, batch: Any, should_step: bool) -> None:
        """`should_step` is true for a step's last micro-batch."""

    @needs_no_sync
    def on_fit_batch_end(
        self, batch: Any, outputs: Any, loss: torch.Tensor, should_step: bool
    ) -> None:
        """Called after the update."""

    @needs_no_sync
    def on_update_end(self) -> None:
        """Runs on every rank, once for each `optimizer_step`."""


def _by_name(sets: Any, loader_kwargs: Mapping[str, Any] | None) -> Sets:
    """A mapping from names holds several sets. Anything else is one."""
    if not (isinstance(sets, Mapping) and sets and all(isinstance(name, str) for name in sets)):
        return {None: (sets, loader_kwargs)}
    return {name: (dataset, loader_kwargs) for name, dataset in sets.items()}
