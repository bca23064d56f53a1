"""SpeechBrain's modules, whose lengths are fractions of the batch's width, among ours."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from motet.core.nn.lengths import check_lengths, zero_padding
from motet.core.porting.lengths import LENGTH_ARGUMENTS, are_whole, taking_whole_lengths
from motet.core.porting.origin import is_speechbrains
from motet.utils.errors import InputError


class SpeechBrainAdapter(nn.Module):
    """Gives `module` relative lengths, and maps `(x, lengths)` to `(x, lengths)`.

    `lengths_argument` names the argument of its `forward` that takes them, where that is none of
    the usual ones. Of several outputs the first is kept, and lengths are scaled to its frames.

    Any other call, such as `decoder(tokens, encoded, lengths)`, is the module's own with whole
    numbers for lengths, and returns what the module does. So does a searcher's. The module's
    attributes and methods are the adapter's too.
    """

    def __init__(self, module: nn.Module, lengths_argument: str | None = None) -> None:
        super().__init__()
        for part in filter(has_global_statistics, module.modules()):
            raise InputError(
                f"SpeechBrain's {type(part).__name__} keeps its global statistics where no "
                "checkpoint sees them. Use motet.core.nn.GlobalNorm in its place."
            )
        self.module = module
        has_forward = type(module).__call__ is nn.Module.__call__
        parameters = inspect.signature(module.forward if has_forward else module).parameters
        self._arguments = list(parameters)
        usual = (name for name in LENGTH_ARGUMENTS if name in parameters)
        self.lengths_argument = lengths_argument or next(usual, None)
        self._is_searcher = is_speechbrains(module, "speechbrain.decoders")
        self._is_augmenter = is_speechbrains(module, "speechbrain.augment")

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "module":
                raise
        found = getattr(self.module, name)
        return taking_whole_lengths(found) if inspect.ismethod(found) else found

    def forward(self, x: Tensor, lengths: Any = None, *args: Any, **kwargs: Any) -> Any:
        if args or not (isinstance(lengths, Tensor) and lengths.dim() == 1):
            return self._call(
                x, *(() if lengths is None and not args else (lengths, *args)), **kwargs
            )
        steps, is_whole = x.shape[1], are_whole(lengths)
        # Fractions come from a module of SpeechBrain's that holds this one, such as an Augmenter.
        x, fractions = (zero_padding(x, lengths), lengths / steps) if is_whole else (x, lengths)
        if self.lengths_argument and self.lengths_argument not in kwargs:
            self._refuse_as_encoder_lengths()
            kwargs[self.lengths_argument] = fractions
        result = self._call(x, **kwargs)
        y = result if isinstance(result, Tensor) else result[0]
        if self._is_searcher or not isinstance(y, Tensor):
            return result
        if self._is_augmenter and y is not result:
            lengths = (result[1] * y.shape[1]).round().long() if is_whole else result[1]
        elif is_whole:
            lengths = (lengths * y.shape[1] + steps - 1) // steps
        if is_whole and len(y) != len(lengths):
            raise InputError(
                f"SpeechBrain's {type(self.module).__name__} returned {len(y)} rows for "
                f"{len(lengths)} lengths. Call the adapter's `module` itself, with fractions."
            )
        return y, lengths

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module, with its lengths as fractions of the tensor that they describe."""
        given = dict(zip(self._arguments, args, strict=False)) | kwargs
        name = self.lengths_argument
        if name and are_whole(lengths := given.get(name)):
            described = given.get("enc_states", args[0])
            check_lengths(described, lengths)  # type: ignore[arg-type]
            fractions = lengths / described.shape[1]
            if name in kwargs:
                kwargs[name] = fractions
            else:
                place = self._arguments.index(name)
                args = (*args[:place], fractions, *args[place + 1 :])
        return self.module(*args, **kwargs)

    def _refuse_as_encoder_lengths(self) -> None:
        if "enc_states" in self._arguments[1:]:
            raise InputError(
                f"'{self.lengths_argument}' of SpeechBrain's {type(self.module).__name__} takes "
                "the lengths of enc_states, not those of its first argument. Call it as "
                "decoder(embedded, enc_states, enc_lengths)."
            )


def has_global_statistics(module: nn.Module) -> bool:
    return getattr(module, "norm_type", None) == "global" and is_speechbrains(module)


def named_modules(objects: Mapping[str, Any]) -> Iterator[tuple[str, nn.Module]]:
    """The modules among the objects, with those inside them."""
    for name, root in objects.items():
        if isinstance(root, nn.Module):
            yield from root.named_modules(prefix=str(name))


def refuse_unadapted(objects: Mapping[str, Any] | nn.Module) -> None:
    """Raise if a SpeechBrain module, at any depth, is in no `SpeechBrainAdapter`."""
    roots = dict(objects.named_children()) if isinstance(objects, nn.Module) else objects
    modules = list(named_modules(roots))
    adapters = (module for _, module in modules if isinstance(module, SpeechBrainAdapter))
    adapted = {part for adapter in adapters for part in _parts(adapter)}
    bare = [(name, m) for name, m in modules if m not in adapted and is_speechbrains(m)]
    if bare:
        (name, module), *others = _outermost(bare)
        also = f" The same goes for {', '.join(name for name, _ in others)}." * bool(others)
        raise InputError(
            f"The module '{name}' is SpeechBrain's {type(module).__name__}, and SpeechBrain "
            "would misread Motet's whole-number lengths as fractions. "
            f"Wrap it in motet.core.nn.SpeechBrainAdapter.{also}"
        )


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    """An Augmenter keeps its parts in a plain dict, where `modules()` doesn't look."""
    for part in module.modules():
        yield part
        if is_speechbrains(part, "speechbrain.augment"):
            for inner in vars(part).get("augmentations", {}).values():
                yield from _parts(inner) if isinstance(inner, nn.Module) else ()


def _outermost(modules: list[tuple[str, nn.Module]]) -> list[tuple[str, nn.Module]]:
    inner = {part for _, module in modules for part in _parts(module) if part is not module}
    return [(name, module) for name, module in modules if module not in inner]
