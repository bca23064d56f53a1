"""Knows what a Brain's checkpoints hold, and saves them."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from torch.optim import Optimizer

from motet.core.checkpoint import states
from motet.core.checkpoint.checkpointer import Checkpointer, manager_of
from motet.core.checkpoint.contents import Contents
from motet.core.checkpoint.manager import SaveRequest
from motet.core.runs.folder import RunFolder, holding
from motet.core.training.holdings import short_name
from motet.core.training.position import EpochCounter
from motet.core.training.setup import SETUP, Setup
from motet.utils.distributed.disks import find_disks
from motet.utils.errors import InputError

if TYPE_CHECKING:
    from motet.core.training.engine import Engine

logger = logging.getLogger(__name__)


class Keeper:
    def __init__(self, engine: "Engine", checkpointer: Checkpointer) -> None:
        self.engine, self.job, self.exclude = engine, engine.job, checkpointer.exclude
        self.manager = manager = manager_of(checkpointer)
        self.setup = Setup()
        self.is_training = False
        self.seconds_saving = 0.0
        self._noted: dict[str, Any] = {}
        self._at_first_step: dict[str, object] | None = None
        self._metrics_at_start: set[str] = set()
        if manager.trainer is None:
            if engine.options.debug and not RunFolder.covers(manager.folder):
                manager.folder /= "debug"
            manager.begins_anew = engine.options.restart or engine.options.debug
        manager.trainer = self
        # Now, before pretrained weights or a checkpoint hide what the constructors made.
        self._note({f"modules.{name}": module for name, module in engine.brain.modules.items()})

    def objects(self) -> dict[str, Any]:
        """All that a checkpoint holds, by name."""
        return {**self.engine.own_state, **self.users_objects()}

    def users_objects(self) -> dict[str, Any]:
        holdings = self.engine.holdings()
        return self._without_excluded({**holdings.stateful, **holdings.metrics})

    def lasting_objects(self) -> dict[str, Any]:
        """Without the metrics, which come and go with the stages."""
        return self._without_excluded(self.engine.holdings().stateful)

    def learned_objects(self) -> dict[str, Any]:
        """Those that can go back to an earlier checkpoint without the run going back."""
        objects = self.lasting_objects().items()
        return {name: value for name, value in objects if not isinstance(value, EpochCounter)}

    @contextmanager
    def training(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not RunFolder.covers(self.manager.folder):
                stack.enter_context(holding(find_disks(self.manager.folder)))
            store = self.manager.open(to_train=True)
            stack.callback(store.wait_for_threads)
            self.engine.requests.is_writing = lambda: store.is_writing
            self.is_training, self._at_first_step = True, None
            stack.callback(setattr, self, "is_training", False)
            yield
            self.commit()

    def note_new_objects(self) -> None:
        """Record how they look before training or a checkpoint has changed them."""
        objects = self.lasting_objects()
        self._note(objects)
        self._noted = objects
        self.setup.keep_only(objects)

    def after_stage_start(self) -> None:
        self._metrics_at_start = set(self.engine.holdings().metrics)
        if self._at_first_step is None:
            objects = self.lasting_objects()
            self._note({name: objects[name] for name in objects if name not in self._noted})
            self._at_first_step = {name: _build_of(value) for name, value in objects.items()}
            self.check_state()
            logger.info("Checkpoints hold %s and self.state.", ", ".join(self.users_objects()))

    def check_state(self) -> None:
        """Raises if there is state that can't be stored, or that a resumed run wouldn't have."""
        for name, value in self._without_excluded(self.engine.holdings().unreachable).items():
            raise InputError(
                f"{name} is SpeechBrain's {type(value).__name__}, which keeps its state where no "
                "checkpoint sees it. Use Motet's or torch's counterpart, or name it in the "
                "Checkpointer's `exclude`."
            )
        for name in self.users_objects().keys() & {SETUP, *self.engine.own_state}:
            raise InputError(f"Brain needs the name '{name}' itself. Rename that recoverable.")
        Contents({name: states.state_of(value) for name, value in self.objects().items()})
        self._refuse_latecomers()

    def save_after_hook(self, request: SaveRequest) -> None:
        self.engine.requests.saves.append(request)

    def save(self, meta: dict[str, Any], requests: tuple[SaveRequest, ...] = ()) -> None:
        """Returns once the state is copied. A later `commit` makes the checkpoint count."""
        self.commit()
        for request in requests:
            meta = {**meta, **request.meta}
            self.manager.ranking |= request.ranking
        with self._timed():
            self._refuse_latecomers()
            self.engine.replicas.check_equal()
            self.manager.start_save(self._capture(), meta)
        self.engine.requests.last_save = time.monotonic()

    def commit(self) -> None:
        with self._timed():
            self.manager.commit()

    def _capture(self) -> Contents:
        objects, holdings = self.objects(), self.engine.holdings()
        is_mid_stage = self.engine.progress.begun
        unmerged = [name for name in objects if is_mid_stage and states.is_metric(objects[name])]
        self.setup.note_parameters(holdings.optimizers, holdings.modules)
        self.setup.late_metrics = [
            name
            for name in unmerged
            if name in holdings.metrics and name not in self._metrics_at_start
        ]
        return states.capture(self.job, {**objects, SETUP: self.setup}, unmerged)

    def _note(self, objects: dict[str, Any]) -> None:
        for name, value in objects.items():
            if self._noted.get(name) is not value:
                self._noted[name] = value
                self.setup.note_new(name, value)

    def _without_excluded(self, objects: dict[str, Any]) -> dict[str, Any]:
        names = {entry for entry in self.exclude if isinstance(entry, str)}
        return {
            name: value
            for name, value in objects.items()
            if not names & {name, short_name(name)}
            and not any(entry is value for entry in self.exclude)
        }

    def _refuse_latecomers(self) -> None:
        if self._at_first_step is None:
            return
        for name, value in self.lasting_objects().items():
            if self._at_first_step.get(name) == _build_of(value):
                continue
            advice = "Make it in __init__ or on_fit_start"
            if isinstance(value, Optimizer):
                advice += ", with all its weights (requires_grad freezes and thaws them)"
            raise InputError(
                f"{name} ({type(value).__name__}) has state, but turned up or was rebuilt after "
                f"the first step, so a resumed run wouldn't have it to load into. {advice}, or "
                "name it in the Checkpointer's `exclude`."
            )

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds_saving += time.perf_counter() - started


def _build_of(value: Any) -> object:
    """An object may be replaced by another of the same build, since its state will fit."""
    groups = value.param_groups if isinstance(value, Optimizer) else []
    return type(value), [[id(parameter) for parameter in group["params"]] for group in groups]
