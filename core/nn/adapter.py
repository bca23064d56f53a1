"""SpeechBrain's modules, whose lengths are fractions of the batch's width, among ours."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from motet.core.nn.lengths import zero_padding
from motet.utils.errors import InputError

LENGTH_ARGUMENTS = ("lengths", "wav_lens", "wav_len", "lens", "length")


class SpeechBrainAdapter(nn.Module):
    """Gives `module` relative lengths, and maps `(x, lengths)` to `(x, lengths)`.

    `lengths_argument` names the argument of its `forward` that takes them, where that is none of
    the usual ones. Of several outputs the first is kept, and lengths are scaled to its frames.
    """

    def __init__(self, module: nn.Module, lengths_argument: str | None = None) -> None:
        super().__init__()
        for part in module.modules():
            if _is_speechbrains(part) and getattr(part, "norm_type", None) == "global":
                raise InputError(
                    f"SpeechBrain's {type(part).__name__} keeps its global statistics where no "
                    "checkpoint sees them. Use motet.core.nn.GlobalNorm in its place."
                )
        self.module = module
        arguments = inspect.signature(module.forward).parameters
        usual = (name for name in LENGTH_ARGUMENTS if name in arguments)
        self.lengths_argument = lengths_argument or next(usual, None)

    def forward(self, x: Tensor, lengths: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        x, steps = zero_padding(x, lengths), x.shape[1]
        if self.lengths_argument:
            kwargs[self.lengths_argument] = lengths / steps
        result = self.module(x, **kwargs)
        y = result if isinstance(result, Tensor) else result[0]
        return y, (lengths * y.shape[1] + steps - 1) // steps


def refuse_unadapted(objects: Mapping[str, Any] | nn.Module) -> None:
    """Raise if a SpeechBrain module, at any depth, is in no `SpeechBrainAdapter`."""
    roots = objects.named_children() if isinstance(objects, nn.Module) else objects.items()
    modules = [
        entry
        for name, root in roots
        if isinstance(root, nn.Module)
        for entry in root.named_modules(prefix=str(name))
    ]
    adapters = (module for _, module in modules if isinstance(module, SpeechBrainAdapter))
    adapted = {part for adapter in adapters for part in adapter.modules()}
    for name, module in modules:
        if _is_speechbrains(module) and module not in adapted:
            raise InputError(
                f"The module '{name}' is SpeechBrain's {type(module).__name__}, and SpeechBrain "
                "would misread Motet's whole-number lengths as fractions. "
                "Wrap it in motet.core.nn.SpeechBrainAdapter."
            )


def _is_speechbrains(module: nn.Module) -> bool:
    return any(kind.__module__.partition(".")[0] == "speechbrain" for kind in type(module).__mro__)
