"""Saves a run's checkpoints, and checks that its state can be saved and resumed."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.optim import Optimizer

from motet.core.checkpoint import states
from motet.core.checkpoint.contents import Contents, Stored
from motet.core.checkpoint.manager import SaveRequest
from motet.core.checkpoint.mirror import Mirror
from motet.core.checkpoint.origin import SETUP
from motet.core.data.loader import Loader
from motet.core.runs.folder import RunFolder, holding
from motet.core.runtime import Runtime
from motet.core.training.state.resuming import Resuming
from motet.core.training.state.run_state import RunState
from motet.core.training.state.setup import Setup
from motet.core.training.step.parallelism import Parallelism
from motet.core.training.step.requests import Requests
from motet.utils.distributed.disks import find_disks
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)


class CheckpointSaver:
    """Hands the run's state to the checkpoint manager, with the `setup` that it began with."""

    def __init__(
        self, runtime: Runtime, state: RunState, parallelism: Parallelism, requests: Requests
    ) -> None:
        assert state.manager
        self.runtime, self.state, self.parallelism = runtime, state, parallelism
        self.manager, self.requests, self.setup = state.manager, requests, Setup()
        manager, options = self.manager, runtime.options
        caution = ", without --restart," * options.restart
        self.advice_on_resuming = f" Run the same command{caution} to go on." * (not options.debug)
        self.is_training = False
        self.seconds_saving = 0.0
        self._recorded: dict[str, Any] = {}
        self._at_first_step: dict[str, object] | None = None
        self._metrics_at_start: set[str] = set()
        self._warned_of: set[str] = set()
        if manager.saver is None:
            if options.debug and not RunFolder.covers(manager.folder):
                manager.folder /= "debug"
            manager.begins_anew = options.restart or options.debug
            if options.debug:
                manager.mirror = None
            elif options.checkpoint_mirror and not manager.mirror:
                run = RunFolder.active.path if RunFolder.active else None
                manager.mirror = Mirror.within(options.checkpoint_mirror, manager.folder, run)
        manager.saver = self
        # Now, before pretrained weights or a checkpoint hide what the constructors made.
        self._record_new({f"modules.{name}": module for name, module in state.modules.items()})

    @contextmanager
    def training(self) -> Iterator[Resuming | None]:
        """Opens the checkpoints for `fit`, and yields the resume from the newest, if any."""
        with ExitStack() as stack:
            if not RunFolder.covers(self.manager.folder):
                stack.enter_context(holding(find_disks(self.manager.folder)))
            store = self.manager.open(to_train=True)
            stack.callback(store.wait_for_threads)
            self.requests.is_writing = lambda: store.is_writing
            self.is_training, self._at_first_step = True, None
            stack.callback(setattr, self, "is_training", False)
            newest = self.manager.find_resume_point()
            parts = self.runtime, self.state, self.parallelism, self.setup
            yield Resuming(*parts, Stored(newest.path)) if newest else None
            self.finish()

    def record_run(self, train: Loader, valid: dict[Any, Loader], schedule_steps: int) -> None:
        setup, origin, loaders = self.setup, self.state.origin(), {"training": train}
        setup.settings, setup.fingerprints = origin.settings, origin.fingerprints
        setup.vocabularies = json.dumps(origin.vocabularies)
        for number, (name, loader) in enumerate(valid.items()):
            # The first set may be renamed without being other data.
            loaders[f"{name} validation" if number else "validation"] = loader
        setup.data = {split: loader.identity for split, loader in loaders.items()}
        setup.batching = {split: loader.batching for split, loader in loaders.items()}
        setup.schedule_steps_an_epoch = schedule_steps
        self.record_objects()

    def record_plan(self, fingerprint: str) -> None:
        self.setup.plan = fingerprint

    def record_objects(self) -> None:
        self._record_new(objects := self.state.lasting_objects())
        self._recorded = objects
        self.setup.keep_only(objects)

    def after_stage_start(self) -> None:
        self._metrics_at_start = set(self.state.found.metrics)
        if self._at_first_step is None:
            objects = self.state.lasting_objects()
            self._record_new({key: objects[key] for key in objects if key not in self._recorded})
            self._at_first_step = {name: _build_of(value) for name, value in objects.items()}
            self.check_state()
            names = ", ".join(self.state.users_objects())
            logger.info("Checkpoints hold %s and self.state.", names)

    def check_state(self) -> None:
        """Raises if there is state that can't be stored, or that a resumed run wouldn't have."""
        state = self.state
        for name, value in state.without_excluded(state.found.unreachable).items():
            raise InputError(
                f"{name} is SpeechBrain's {type(value).__name__}, which keeps its state where no "
                "checkpoint sees it. Use Motet's or torch's counterpart, or name it in the "
                "Checkpointer's `exclude`."
            )
        for name in state.users_objects().keys() & {SETUP, *state.own}:
            raise InputError(f"Brain needs the name '{name}' itself. Rename that recoverable.")
        Contents({name: states.state_of(value) for name, value in state.checkpointed().items()})
        self._refuse_late_objects()
        if unsaved := sorted(state.unsaved_attributes() - self._warned_of):
            self._warned_of.update(unsaved)
            logger.warning(
                "%s changed in training, but no checkpoint holds that, so a resumed run begins it "
                "anew. If training depends on it, keep it in self.state or in a buffer; if not, "
                "name it in the Checkpointer's `exclude`.",
                ", ".join(unsaved[:5]),
            )

    def learned_objects(self) -> dict[str, Any]:
        """For the Checkpointer, which a hook may call at any time."""
        self.state.forget_found()
        return self.state.learned_objects()

    def save_after_hook(self, request: SaveRequest) -> None:
        self.requests.saves.append(request)
        self.manager.ranking |= request.ranking

    def save(self, meta: dict[str, Any], requests: tuple[SaveRequest, ...] = ()) -> None:
        """Returns once the state is copied. A later `commit` makes the checkpoint count."""
        self.commit()
        for request in requests:
            meta = {**meta, **request.meta}
            self.manager.ranking |= request.ranking
        with self._timed():
            self._refuse_late_objects()
            self.manager.start_save(self._capture(), meta)
        self.requests.last_save = time.monotonic()

    def commit(self) -> None:
        with self._timed():
            self.manager.commit()

    def finish(self) -> None:
        """Commit the last save, and see it into the mirror."""
        self.commit()
        self.manager.store.wait_for_mirror()

    def _record_new(self, objects: dict[str, Any]) -> None:
        """Record how they look before training or a checkpoint has changed them."""
        for name, value in objects.items():
            if self._recorded.get(name) is not value:
                self._recorded[name] = value
                self.setup.record_new(name, value)

    def _capture(self) -> Contents:
        objects, found = self.state.checkpointed(), self.state.found
        is_mid_stage = self.state.progress.begun
        unmerged = [name for name in objects if is_mid_stage and states.is_metric(objects[name])]
        self.setup.record_parameters(found.optimizers, found.modules)
        self.setup.late_metrics = [
            name for name in unmerged if name in found.metrics.keys() - self._metrics_at_start
        ]
        return self.parallelism.capture({**objects, SETUP: self.setup}, unmerged)

    def _refuse_late_objects(self) -> None:
        if self._at_first_step is None:
            return
        for name, value in self.state.lasting_objects().items():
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
