"""A Brain for scripts that keep SpeechBrain's modules, losses and relative lengths."""

from collections.abc import Mapping
from typing import Any

from motet.core.brain import Brain
from motet.core.nn.adapter import named_modules
from motet.core.porting.origin import is_speechbrains
from motet.core.porting.review import review_start
from motet.core.porting.state import SavedByHooks, saves_by_hooks

LoaderKwargs = Mapping[str, Any] | None


class PortedBrain(Brain):
    """Takes the place of SpeechBrain's Brain, and takes Brain's arguments.

    Its batches are SpeechBrain's, whose lengths are fractions, so SpeechBrain's modules need no
    adapter. Checkpoints also hold its schedulers and the statistics of `InputNormalization`.
    """

    _has_relative_lengths = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        review_start(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for module in self.modules.values():
            module.to(self.device)  # InputNormalization moves its statistics only in its own `to`.
        given = {"modules": dict(self.modules.items()), "hparams": vars(self.hparams)}
        objects = {f"{kind}.{key}": v for kind, group in given.items() for key, v in group.items()}
        objects |= dict(named_modules(objects))
        if self.checkpointer:
            self._keep_state_of(objects, self.checkpointer)

    def fit(
        self,
        epoch_counter: Any,
        train_set: Any,
        valid_set: Any = None,
        progressbar: bool | None = None,
        train_loader_kwargs: LoaderKwargs = None,
        valid_loader_kwargs: LoaderKwargs = None,
    ) -> None:
        loaders = map(_with_relative_lengths, (train_loader_kwargs, valid_loader_kwargs))
        super().fit(epoch_counter, train_set, valid_set, progressbar, *loaders)

    def evaluate(
        self,
        test_set: Any,
        max_key: str | None = None,
        min_key: str | None = None,
        progressbar: bool | None = None,
        test_loader_kwargs: LoaderKwargs = None,
        *,
        average: int = 1,
    ) -> float:
        loader = _with_relative_lengths(test_loader_kwargs)
        return super().evaluate(test_set, max_key, min_key, progressbar, loader, average=average)

    def _keep_state_of(self, objects: Mapping[str, Any], checkpointer: Any) -> None:
        """Save through SpeechBrain's hooks, and leave the objects themselves out."""
        kept: set[int] = set()
        for name, value in objects.items():
            if not saves_by_hooks(value) or is_speechbrains(value, "speechbrain.utils.epoch_loop"):
                continue
            checkpointer.exclude += [name, *(f"{name}.{key}" for key in vars(value))]
            if id(value) not in kept:
                kept.add(id(value))
                # What follows a dot would count as a short name, and so as excluded too.
                checkpointer.add_recoverable(
                    f"speechbrain:{name.replace('.', ':')}", SavedByHooks(value)
                )


def _with_relative_lengths(loader_kwargs: LoaderKwargs) -> dict[str, Any]:
    from speechbrain.dataio.batch import PaddedBatch

    return {"collate_fn": PaddedBatch, **(loader_kwargs or {})}
