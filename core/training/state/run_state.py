"""All the state of a run, as one object. It decides what a checkpoint holds."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from motet.core.agreement import comparable_settings
from motet.core.checkpoint.catalog import Ranking
from motet.core.checkpoint.checkpointer import manager_of
from motet.core.checkpoint.contents import AVERAGE
from motet.core.checkpoint.origin import Origin
from motet.core.checkpoint.states import load_into, map_tensors, short_name, state_of
from motet.core.metrics import Mean
from motet.core.optim.averaging import MovingAverage
from motet.core.training.hooks import Hooks
from motet.core.training.position import EpochCounter, Progress
from motet.core.training.state.attributes import AddedAttributes, ChangedValues, UserState
from motet.core.training.state.discovery import Discovered
from motet.core.training.state.named_means import NamedMeans

CHANGED = "dials"  # The name under which checkpoints hold `ChangedValues`.


class RunState:
    """The trainer's `own` objects, and the user's, which are `found` on the Brain."""

    def __init__(
        self, brain: Hooks, progress: Progress, loss_scale: Any, ema_decay: float | None
    ) -> None:
        self._brain, self.progress = brain, progress
        self.manager = manager_of(brain.checkpointer) if brain.checkpointer else None
        self.stage_loss, self.skipped_audio, self.left_out = Mean(), Mean(), Mean()
        self.logged = NamedMeans()
        # The spaces keep these names apart from those of users' recoverables.
        self.stage_metrics: dict[str, Any] = {
            "stage_loss": self.stage_loss,
            "skipped_audio": self.skipped_audio,
            "left out": self.left_out,
            "logged values": self.logged,
        }
        self.own = {"progress": progress, "state": UserState(brain), "loss_scale": loss_scale}
        self.own |= self.stage_metrics
        self.average = MovingAverage(ema_decay, lambda: self.found.modules) if ema_decay else None
        if self.average:
            self.own[AVERAGE] = self.average

    @property
    def modules(self) -> Any:
        return self._brain.modules

    @cached_property
    def found(self) -> Discovered:
        """The one search for the user's objects. It stands until `forget_found`."""
        brain, searched = self._brain, ("modules", "hparams", "state")
        return Discovered.find(
            [
                ("modules", dict(brain.modules.items())),
                ("optimizers", brain.optimizers_dict),
                ("schedulers", brain.schedulers),
                ("", brain.checkpointer.recoverables if brain.checkpointer else {}),
                ("hparams", vars(brain.hparams)),
                ("self", {key: value for key, value in vars(brain).items() if key not in searched}),
            ]
        )

    def forget_found(self) -> None:
        """Call when the user's code has run, since it may have made or replaced objects."""
        vars(self).pop("found", None)

    def watch_attributes(self) -> None:
        """From now on, keep what hooks add to the Brain and change on it and its modules."""
        self.forget_found()
        self.own.setdefault("attributes", AddedAttributes(self._brain))
        added = {f"self.{name}" for name in self.own["attributes"].state_dict()}
        self.own[CHANGED] = ChangedValues(self._brain, added, earlier=self.own.get(CHANGED))

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Afterwards, all that a checkpoint would hold is as it was before."""
        objects, added = self.checkpointed(), self.own["attributes"].state_dict
        names, before = added().keys(), {name: state_of(each) for name, each in objects.items()}
        before = copy.deepcopy(map_tensors(before, lambda tensor: tensor.detach()))
        try:
            yield
        finally:
            for name in added().keys() - names:
                delattr(self._brain, name)
            for name, each in objects.items():
                load_into(each, before[name], name)
            self.forget_found()

    def origin(self) -> Origin:
        """What the model is built with now."""
        recipe = getattr(self._brain.hparams, "recipe", None)
        settings = comparable_settings(getattr(recipe, "settings", {}), None)
        return Origin(settings, self.found.fingerprints, self.found.vocabularies)

    def count_left_out(self) -> tuple[int, int]:
        """How many of the stage's utterances had no loss, and how many there were."""
        share, seen = map(self.left_out.summarize, ("mean", "weight"))
        return round(share * seen) if seen else 0, int(seen)

    def ranking(self) -> Ranking:
        return self.manager.ranking if self.manager else Ranking()

    def checkpointed(self) -> dict[str, Any]:
        """The objects that a checkpoint holds, by name. The saver adds the run's `Setup`."""
        return {**self.own, **self.users_objects()}

    def users_objects(self) -> dict[str, Any]:
        return self.without_excluded({**self.found.stateful, **self.found.metrics})

    def lasting_objects(self) -> dict[str, Any]:
        """The user's, without the metrics, which come and go with the stages."""
        return self.without_excluded(self.found.stateful)

    def learned_objects(self) -> dict[str, Any]:
        """Those that can go back to an earlier checkpoint without the run going back."""
        average = {AVERAGE: self.average} if self.average else {}
        objects = (self.lasting_objects() | average).items()
        return {name: value for name, value in objects if not isinstance(value, EpochCounter)}

    def changeable_by_hooks(self) -> dict[str, Any]:
        return self.found.stateful | {
            key: self.own[key] for key in ("state", "attributes", CHANGED)
        }

    def unsaved_attributes(self) -> set[str]:
        return set(self.without_excluded(dict.fromkeys(self.own[CHANGED].unsaved(), ())))

    def without_excluded(self, objects: dict[str, Any]) -> dict[str, Any]:
        exclude = self._brain.checkpointer.exclude if self._brain.checkpointer else []
        names = {entry for entry in exclude if isinstance(entry, str)}
        return {
            name: value
            for name, value in objects.items()
            if not names & {name, short_name(name)} and not any(entry is value for entry in exclude)
        }
