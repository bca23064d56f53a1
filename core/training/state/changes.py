"""What has changed between a checkpoint and the run that resumes it."""

import logging
import warnings
from collections.abc import Collection, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from motet.core.agreement import PATH
from motet.core.checkpoint.origin import changed_settings
from motet.core.checkpoint.pretrainer import MODULES
from motet.core.checkpoint.states import require_same_shapes
from motet.core.optim.schedules import advance
from motet.core.runtime import Runtime
from motet.core.training.state.setup import Settings, Setup, are_same, settings_of
from motet.utils.errors import JobError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
# These choose a kernel, and follow the machine.
KERNEL_FLAGS = ("fused", "foreach", "capturable")
MOST_CONFLICTS_SHOWN = 8


class Changes:
    """Sorts changes into `edits` to apply to the stored state, and `conflicts` to stop at."""

    def __init__(self, before: Setup, now: Setup) -> None:
        self.before, self.now = before, now
        self.edits: dict[str, Settings] = {}
        self.conflicts: list[str] = []
        self.replaced: set[str] = set()  # Objects that the stored state is of no use to.
        self.model_conflicts: list[str] = []  # Those that make the weights compute something else.
        self._optimizer_edits: list[str] = []

    def log_settings(self) -> None:
        before, now = self.before.settings, self.now.settings
        for key in _differing(before, now):
            if PATH not in (both := (before.get(key), now.get(key))):
                logger.info("Changed since the checkpoint: %s was %s and is %s.", key, *both)

    def compare_model(self) -> None:
        """Compare the modules' arguments, the tokenizers and the labels."""
        self.model_conflicts += changed_settings(self.before.settings, self.now.settings)
        self.model_conflicts += [
            f"{name} has changed, so the model's ids mean other things "
            "(are the training data and its flags as before?)"
            for name in self.changed_tokenizers()
        ]

    def changed_tokenizers(self) -> list[str]:
        before, now = self.before.fingerprints, self.now.fingerprints
        return [name for name in before if now.get(name, before[name]) != before[name]]

    def carry_layers(self, layers: Mapping[str, Tensor]) -> None:
        """Load these in place of stored weights, by their full names, and drop their moments."""
        for full_name, tensor in layers.items():
            module, _, key = full_name.partition(".")
            self.edits.setdefault(MODULES + module, {})[key] = tensor
        carried = {MODULES + name for name in layers}
        for group in chain(*self.before.parameters.values()):
            group[:] = [f"old {name}" if name in carried else name for name in group]

    def compare_data(self, split: str, must_keep_batches: bool) -> bool:
        """Returns whether the split's batches are others now."""
        was, now = self.before.data.get(split), self.now.data.get(split)
        if was != now:
            self.conflicts.append(
                f"the {split} data has changed: it was {_data_text(was)}, and is {_data_text(now)}"
            )
            return True
        was, now = self.before.batching.get(split, {}), self.now.batching.get(split, {})
        for key in _differing(was, now) if must_keep_batches else ():
            self.conflicts.append(
                f"{key} was {was.get(key)} and is {now.get(key)}, "
                "which changes the batches of an epoch that is half done"
            )
        return bool(was != now)

    def compare_plan(self) -> bool:
        """Returns whether the epoch that is half done has another custom plan now."""
        if differs := self.before.plan != self.now.plan:
            self.conflicts.append(
                "the plan of an epoch that is half done has changed (are the loader's plan, "
                "weights and limits on duration as before, and pure functions of seed and epoch?)"
            )
        return differs

    def compare_names(self, before: Collection[str], now: Collection[str]) -> None:
        changes = [f"{name} is gone" for name in before if name not in now]
        changes += [f"{name} is new" for name in now if name not in before]
        for change in changes:
            (self.model_conflicts if change.startswith(MODULES) else self.conflicts).append(change)
        self.replaced |= set(now) - set(before)

    def compare_object(self, name: str, target: Any, state: Any) -> None:
        if difference := self._other_kind(name):
            self.conflicts.append(difference)
            self.replaced.add(name)
            return
        if isinstance(target, nn.Module) and not self.changed_tokenizers():
            # No flag helps with that.
            require_same_shapes(name, state, target.state_dict(keep_vars=True))
        was, now = self.before.when_new[name], self.now.when_new[name]
        stored = settings_of(name, target, state)
        for key in (key for key in was if key in now and key in stored):
            if are_same(now[key], was[key]) or not _is_edit(target, key, now, stored):
                continue
            label = key[1] if isinstance(target, Optimizer) else key
            change = f"{name}'s {label} was {was[key]} and is {now[key]}"
            is_untouched, value = are_same(stored[key], was[key]), now[key]
            if isinstance(target, nn.Module):
                if not is_untouched:
                    continue  # It was only a first guess at something that is learned.
                self.model_conflicts.append(f"{name} computes {key} otherwise")
                value = target.get_buffer(key).clone()
            elif isinstance(target, Optimizer):
                self._optimizer_edits.append(change)
            elif not is_untouched and not isinstance(target, LRScheduler):
                self.conflicts.append(f"{change}, but training had moved it to {stored[key]}")
            self.edits.setdefault(name, {})[key] = value

    def replay_schedule(self, name: str, optimizer_name: str, scheduler: Any, steps: int) -> None:
        """Bring an edited schedule to where it would be if it had been so from the start."""
        is_edited = {name, optimizer_name} & (self.edits.keys() | self.replaced)
        if not is_edited or isinstance(scheduler, ReduceLROnPlateau):
            return
        if "total_steps" in self.edits.get(name, ()):
            # With another batch size, the same point of the run is another step.
            steps = steps * self.now.schedule_steps_an_epoch // self.before.schedule_steps_an_epoch
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the optimizer hasn't stepped.
            for _ in range(steps - scheduler.last_epoch):
                advance(scheduler)
        for key, target in (name, scheduler), (optimizer_name, scheduler.optimizer):
            self.edits[key] = settings_of(key, target, target.state_dict())

    def stop_unless_accepted(
        self, runtime: Runtime, checkpoint: Path, has_training_left: bool = True
    ) -> None:
        """A change of the model can only be accepted if training will adapt the weights to it."""
        if self._optimizer_edits and not has_training_left:
            self.conflicts.append(f"{self._optimizer_edits[0]}, but no training is left for it")
        conflicts = self.model_conflicts + self.conflicts
        is_acceptable = has_training_left or not self.model_conflicts
        if conflicts and not (is_acceptable and runtime.options.accept_changes):
            lines = "".join(f"\n  {line}" for line in conflicts[:MOST_CONFLICTS_SHOWN])
            how = "go on" if is_acceptable else "train it for more epochs"
            message = (
                f"The run has changed since {checkpoint} was saved:{lines}\n"
                f"Undo the change; or {how} with --accept_changes; or begin again with --restart "
                "or another --output_folder, where --init_from can take over the weights."
            )
            runtime.job.raise_together(JobError(message))
        for conflict in conflicts:
            logger.warning("Going on although %s.", conflict, extra=ON_ALL_RANKS)
        for edit in self._optimizer_edits:
            logger.info("From here on, %s.", edit)

    def applied_to(self, name: str, target: Any, state: Any) -> Any:
        """The stored state of an object, with the user's edits."""
        edits = self.edits.get(name, {})
        if not isinstance(target, Optimizer):
            return {**state, **edits} if edits else state
        for group, own in zip(state["param_groups"], target.param_groups, strict=True):
            group.update({flag: own[flag] for flag in KERNEL_FLAGS if flag in own})
        for (index, key), value in edits.items():
            state["param_groups"][index][key] = value
        before, now = self.before.parameters[name], self.now.parameters[name]
        return state if before == now else _rearranged(state, before, now)

    def _other_kind(self, name: str) -> str | None:
        was, now = self.before.classes.get(name), self.now.classes.get(name)
        if was != now:
            return f"{name} was {was} and is {now}"
        groups = [len(setup.parameters.get(name, ())) for setup in (self.before, self.now)]
        if groups[0] != groups[1]:
            return f"{name} had {groups[0]} parameter groups and has {groups[1]}"
        return None


def _is_edit(target: Any, key: Any, now: Settings, stored: Settings) -> bool:
    if isinstance(target, Optimizer):
        # Under a scheduler, "lr" is only the schedule's first value.
        is_scheduled = key[1] == "lr" and (key[0], "initial_lr") in now
        return key[1] not in KERNEL_FLAGS and not is_scheduled
    # An object that has trained in this very process is as the checkpoint has it.
    return isinstance(target, LRScheduler) or not are_same(now[key], stored[key])


def _rearranged(state: Any, before: list[list[str]], now: list[list[str]]) -> Any:
    """An optimizer's state, for parameters in another order. New ones start without moments."""
    moments = {name: state["state"].get(index) for index, name in enumerate(chain(*before))}
    indices = count()
    for group, names in zip(state["param_groups"], now, strict=True):
        group["params"] = [next(indices) for _ in names]
        group.pop("param_names", None)
    by_index = {index: moments.get(name) for index, name in enumerate(chain(*now))}
    return {**state, "state": {index: entry for index, entry in by_index.items() if entry}}


def _differing(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]


def _data_text(identity: Mapping[str, Any] | None) -> str:
    if identity is None:
        return "absent"
    seconds = f" of {identity['seconds']} s" if identity["seconds"] else ""
    fingerprint = f" ({identity['fingerprint'][:8]})" if identity["fingerprint"] else ""
    return f"{identity['utterances']} utterances{seconds}{fingerprint}"
