"""Takes the micro-batches of a share through a hook, and keeps what each yields."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from motet.core.data.loader import Loader, Share
from motet.core.nn.left_out import LeftOut, collecting_left_out
from motet.core.runtime import Runtime
from motet.core.training.hooks import Hooks
from motet.utils.errors import InputError, JobError, is_out_of_memory
from motet.utils.readback import deferring
from motet.utils.seeds import seed_device
from motet.utils.tuning import tuned_kernels

logger = logging.getLogger(__name__)
RESERVED_NAMES = ("stage", "split", "epoch", "optimizer_step", "loss", "lr", "grad_norm")
_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass
class MicroBatch:
    """One pass through the model, and what came of it."""

    ids: list[str]
    batch: Any = None
    is_last: bool = True
    left_out: LeftOut = field(default_factory=LeftOut)
    loss: Any = None  # A mean over the utterances that have one.
    weight: float = 1.0  # Of all its utterances.
    loss_weight: float = 0.0  # Of those that have a loss.
    logged: list[tuple[str, Any]] = field(default_factory=list)
    checks: list[Callable[[], None]] = field(default_factory=list)  # They wait for the device.

    @property
    def left_out_ids(self) -> dict[str, str]:
        """With the reasons. An augmentation may have appended copies of the rows."""
        return {self.ids[row % len(self.ids)]: why for row, why in self.left_out.reasons.items()}

    def log(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name in RESERVED_NAMES:
                raise InputError(f"Motet logs '{name}' itself. Give self.log another name.")
            if isinstance(value, Tensor) and value.numel() == 1:
                value = value.detach().clone().reshape(())
            elif not isinstance(value, Real):
                kind = f"shape {list(value.shape)}" if hasattr(value, "shape") else repr(value)
                raise InputError(f"self.log takes single numbers, but {name} is {kind:.60}.")
            self.logged.append((name, value))


class MicroBatches:
    """Seeds each micro-batch, sets its precision, and names its utterances in errors."""

    def __init__(self, runtime: Runtime, hooks: Hooks) -> None:
        self.hooks, (_, self.options, self.device, self.seed) = hooks, runtime
        self.current: MicroBatch | None = None  # The one that the hooks are working on.
        self._named: set[str] = set()

    def run(
        self, loader: Loader, share: Share, work: Callable[[int, Any], Any], *seed_keys: object
    ) -> list[MicroBatch]:
        dtype = _DTYPES[self.options.precision if loader.training else self.options.eval_precision]
        done, self.hooks.step = [], share.index + 1
        for number, (batch, ids) in enumerate(zip(share.batches, share.ids, strict=True)):
            seed_device(self.device, self.seed, "model", share.index, number, *seed_keys)
            with _naming_utterances(ids), tuned_kernels(self.device, loader.training):
                batch, is_last = loader.to_device(batch), number == len(share.batches) - 1
                autocast = torch.autocast(self.device.type, dtype, enabled=dtype is not None)
                with (
                    autocast,
                    deferring() as checks,
                    collecting_left_out() as left_out,
                    self.working_on(MicroBatch(ids, batch, is_last, left_out)) as micro,
                ):
                    loss = work(number, batch)
                    micro.weight = float(self.hooks.loss_weight(batch))
                micro.batch, micro.loss = None, loss.detach() if isinstance(loss, Tensor) else loss
            micro.checks = checks
            done.append(micro)
        return done

    def finish(self, micro_batches: list[MicroBatch]) -> None:
        """Make the checks that `run` has put off, and take what they leave out off the losses."""
        for micro in micro_batches:
            with _naming_utterances(micro.ids):
                while micro.checks:
                    micro.checks.pop(0)()
            self._account_for_left_out(micro)

    @contextmanager
    def working_on(self, micro: MicroBatch) -> Iterator[MicroBatch]:
        self.current = micro
        try:
            yield micro
        finally:
            self.current = None

    def _account_for_left_out(self, micro: MicroBatch) -> None:
        reasons, fraction = micro.left_out.reasons, micro.left_out.fraction
        kept = 1 - float(fraction) if reasons and fraction is not None else 1.0
        micro.loss_weight = micro.weight * kept
        if micro.loss is not None and 0 < kept < 1:
            micro.loss = micro.loss / kept
        for id, reason in micro.left_out_ids.items():
            if id not in self._named:
                self._named.add(id)
                logger.warning("Utterance '%s' is left out of the loss. %s", id, reason)


def some_ids(ids: list[str], most: int = 20) -> str:
    return ", ".join(ids[:most]) + f" and {len(ids) - most} more" * (len(ids) > most)


@contextmanager
def _naming_utterances(ids: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if rows := getattr(error, "rows", None):
            named = some_ids([ids[row] for row in rows if row < len(ids)])
            raise InputError(f"Utterance {named}: {error}") from None
        raise
    except Exception as error:
        if is_out_of_memory(error):
            advice = (
                "Pass --micro_batch_seconds, with a number or auto, or --micro_batch_size: the "
                "batch is then computed in pieces, and the training stays the same."
            )
            if len(ids) == 1:
                advice = (
                    "Cut it into shorter segments, or leave it out with the YAML's max_seconds."
                )
            batch = f"a batch of {len(ids)} utterances ({some_ids(ids, 5)})"
            raise JobError(f"Out of memory on {batch}. {advice}") from error
        if not getattr(error, "on_all_ranks", False):
            logger.warning("The batch that failed held %s.", some_ids(ids))
        raise
