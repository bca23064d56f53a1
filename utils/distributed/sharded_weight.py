"""A parameter that one rank holds, and that every rank can use as if it held it too."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.utils.internals import change_count, map_instances, without_subclass_overrides

# What needs no values, by the name of the function or, for a property, not being in `_VIEWS`.
_NEEDS_NO_VALUES = frozenset(
    """size dim ndimension numel nelement element_size stride storage_offset is_contiguous data_ptr
    untyped_storage get_device is_floating_point is_complex is_inference requires_grad_ __len__
    __hash__ __dir__ register_hook register_post_accumulate_grad_hook backward grad new_empty
    new_zeros new_ones new_full new_tensor empty_like zeros_like ones_like full_like""".split()  # noqa: SIM905
)
_VIEWS = ("data", "T", "mT", "H", "mH", "real", "imag")
_AUTOCAST = (F.linear, F.conv1d, F.conv2d, F.conv_transpose1d, F.conv_transpose2d, torch.matmul)
# The weight that a piece of memory is a copy of, and the copy's type.
_originals: "WeakKeyDictionary[Any, tuple[ShardedWeight, torch.dtype]]" = WeakKeyDictionary()


class Exchange(Protocol):
    """What brings a weight's values from the rank that holds them."""

    position: int  # This rank's, among those that share one copy of the model.

    def fetch(self, weight: "ShardedWeight", backward: bool) -> Tensor: ...

    def note_change(self, weight: "ShardedWeight", values: Tensor) -> None: ...


class ShardedWeight(nn.Parameter):
    """Any operation on it gets the values first. Ranks that don't hold it store a single NaN.

    It is the very object that the module was built with, so optimizers and ties still refer to it.
    """

    exchange: Exchange
    holder: int  # A position among the ranks that share one copy of the model.
    strides: tuple[int, ...]

    @classmethod
    def make(cls, parameter: nn.Parameter, exchange: Exchange, holder: int) -> "ShardedWeight":
        values, weight = parameter.data, parameter
        weight.__class__ = cls
        assert isinstance(weight, cls)
        weight.exchange, weight.holder = exchange, holder
        weight.store(values)
        return weight

    def make_whole(self) -> None:
        """Become a plain parameter again. Every rank calls this."""
        values = self.exchange.fetch(self, backward=False)
        _originals.pop(values.untyped_storage(), None)
        del self.exchange, self.holder, self.strides
        self.__class__ = nn.Parameter  # type: ignore[assignment]
        self.data = values

    def store(self, values: Tensor, device: torch.device | None = None) -> None:
        self.strides = torch.empty_like(values, device="meta").stride()
        if not is_held_here(self):
            kept = values.new_full((), math.nan, device=device).expand(values.shape)
        else:
            kept = values.to(device)
            # Its memory must be its own, to be sent as it lies and to be known by.
            if kept.untyped_storage().nbytes() != kept.nbytes or kept.stride() != self.strides:
                kept = kept.clone()
        with without_subclass_overrides():
            self.data = kept

    def blank(self) -> Tensor:
        """Room for its values."""
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def __repr__(self) -> str:  # type: ignore[override]
        """Without values, since debuggers and tracers print at any instant, even in an update."""
        return f"ShardedWeight(shape={list(self.shape)}, holder={self.holder})"

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Parameter:
        return memo.setdefault(id(self), nn.Parameter(self.detach().clone(), self.requires_grad))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return nn.Parameter(self.detach(), self.requires_grad).__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_property = name in ("__get__", "__set__", "__delete__")
        if name in _NEEDS_NO_VALUES or (is_property and func.__self__.__name__ not in _VIEWS):  # type: ignore[attr-defined]
            with without_subclass_overrides():
                return func(*args, **kwargs)
        first = args[0] if args and isinstance(args[0], cls) else None
        if first is not None and name in ("__set__", "copy_"):
            return first._overwrite(args[1], is_new_memory=is_property)
        if first is not None and name == "to" and "memory_format" not in kwargs:
            probe = first.new_empty(0)
            if probe.to(*args[1:], **kwargs) is probe:
                return first
        args, kwargs = map_instances(cls, lambda weight: weight._values_for(func), (args, kwargs))
        if is_property and func.__self__.__name__ == "data":  # type: ignore[attr-defined]
            return args[0].detach()  # Unlike `data`, this lets a change in place be noticed.
        result = func(*args, **kwargs)
        is_in_place = first is not None and result is args[0] and name.endswith("_")
        return first if is_in_place else result

    def _overwrite(self, values: Tensor, is_new_memory: bool) -> "ShardedWeight":
        """The old values aren't fetched, and only the holder reads the new ones."""
        if values is not self:
            values = values.detach()
            if is_new_memory:
                self.store(values)
            elif is_held_here(self):
                own_values(self).copy_(values)
            self.exchange.note_change(self, values)
        return self

    def _values_for(self, func: Callable[..., Any]) -> Tensor:
        values = self.exchange.fetch(self, backward=False)
        _originals[values.untyped_storage()] = self, values.dtype
        if self.requires_grad and torch.is_grad_enabled():
            values = _StandIn.apply(self, [values])
        kind = values.device.type
        # Autocast's own copy would be kept for the backward pass, which is half the model.
        if func in _AUTOCAST and values.dtype == torch.float32 and torch.is_autocast_enabled(kind):
            values = values.to(torch.get_autocast_dtype(kind))
            _originals[values.untyped_storage()] = self, values.dtype
        return values


class _StandIn(torch.autograd.Function):
    """Gives the fetched values, and passes their gradient to the parameter."""

    @staticmethod
    def forward(ctx: Any, weight: ShardedWeight, values: list[Tensor]) -> Tensor:
        return values[0].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def is_sharded(value: object) -> bool:
    return isinstance(value, ShardedWeight)


def is_held_here(value: object) -> bool:
    """True too of whatever isn't sharded."""
    return not isinstance(value, ShardedWeight) or value.holder == value.exchange.position


def own_values(tensor: Tensor) -> Tensor:
    """The memory of a tensor that this rank holds, without a word to the other ranks."""
    with without_subclass_overrides():
        return tensor.detach()


class _View(NamedTuple):
    """Stands for a part of a weight that the backward pass needs."""

    weight: ShardedWeight
    dtype: torch.dtype
    geometry: tuple[Any, ...]


def fetching_again_in_backward() -> torch.autograd.graph.saved_tensors_hooks:
    """In this context, the forward pass keeps no weight for the backward pass."""
    return torch.autograd.graph.saved_tensors_hooks(_pack, _unpack)


def _pack(tensor: Tensor) -> Any:
    if isinstance(tensor, ShardedWeight):
        return _View(tensor, tensor.dtype, (tensor.shape, tensor.strides, 0))
    original = _originals.get(tensor.untyped_storage()) if tensor.layout == torch.strided else None
    if original and original[1] == tensor.dtype:
        return _View(*original, (tensor.shape, tensor.stride(), tensor.storage_offset()))
    return tensor.detach(), change_count(tensor)


def _unpack(packed: Any) -> Tensor:
    if isinstance(packed, _View):
        values = packed.weight.exchange.fetch(packed.weight, backward=True)
        return values.to(packed.dtype).as_strided(*packed.geometry)
    tensor, version = packed
    if change_count(tensor) != version:  # torch leaves this check to the hooks.
        raise RuntimeError(
            f"A tensor of shape {list(tensor.shape)} that the backward pass needs was changed in "
            "place. To find it, run with torch.autograd.set_detect_anomaly(True)."
        )
    return tensor
