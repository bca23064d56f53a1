"""The private names of torch and Ray that Motet uses. Any release of theirs may change them."""

import pickle
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils import _pytree
from torch.utils.data import DataLoader

assert_async = torch._assert_async
foreach_copy_ = torch._foreach_copy_
foreach_lerp_ = torch._foreach_lerp_
foreach_mul_ = torch._foreach_mul_
foreach_norm = torch._foreach_norm
map_instances = _pytree.tree_map_only
without_subclass_overrides = torch._C.DisableTorchFunctionSubclass


def change_count(tensor: Tensor) -> int:
    """How often it was changed in place."""
    return tensor._version


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def cpu_has_amx() -> bool:
    return torch.cpu._is_amx_tile_supported()


def has_onednn_linear() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def uncompiled(module: Any) -> Any:
    """The module inside `torch.compile`'s wrapper, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def forward_hooks(module: nn.Module) -> list[Any]:
    """The hooks that run before a module's `forward`, then those that run after it."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def is_persistent_buffer(module: nn.Module, name: str) -> bool:
    return name not in module._non_persistent_buffers_set


def copy_module_versions(source: Any, target: Any) -> None:
    """Give one state dict the version numbers that `Module.state_dict` attached to another."""
    target._metadata = getattr(source, "_metadata", None)


def stop_workers(loader: DataLoader[Any] | None) -> None:
    """End a loader's persistent workers, even if something still refers to their iterator."""
    if (iterator := getattr(loader, "_iterator", None)) is not None:
        iterator._shutdown_workers()


def rendezvous_round(store: Any, run_id: str) -> int:
    """The number of an elastic job's present round, from the store where its agents meet."""
    from torch.distributed.elastic.rendezvous.c10d_rendezvous_backend import C10dRendezvousBackend

    state = C10dRendezvousBackend(store, run_id).get_state()
    return pickle.loads(state[0]).round if state else 0


def announce_store(store: Any, run_id: str, number: int, host: str, port: int) -> None:
    """Give the ranks' address to agents that join in that round, as the first agent would."""
    keys = [f"torch.rendezvous.{run_id}.{number}/MASTER_{part}" for part in ("ADDR", "PORT")]
    store.multi_set(keys, [host, str(port)])


def torchrun_signal_handler(handler: Any) -> AbstractContextManager[Any]:
    """Replace the handler that torchrun installs whenever it starts ranks."""
    api = "torch.distributed.elastic.multiprocessing.api"
    return patch(f"{api}._terminate_process_handler", handler)


def without_ray_api_server() -> AbstractContextManager[Any]:
    """Even with no dashboard and no statistics, that server calls cloud metadata services."""
    return patch("ray._private.node.Node.start_api_server")


def compiler_errors() -> tuple[type[Exception], ...]:
    """What `torch.compile` raises when it can't make one graph, or has made too many."""
    from torch._dynamo import exc

    return exc.TorchDynamoException, exc.FailOnRecompileLimitHit


@contextmanager
def compiler_settings() -> Iterator[None]:
    """Those under which one compilation serves all batches, and any use of `self.update`."""
    from torch._dynamo import config as dynamo
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor
    from torch.fx.experimental import _config as shapes

    # Without it, LayerNorm's backward pass on a GPU is compiled apart for large batches.
    for_all_sizes = "mix_order_reduction_non_strict_mode"
    triton = {f"triton.{for_all_sizes}": True} if hasattr(inductor.triton, for_all_sizes) else {}
    with (
        inductor.patch(triton),
        dynamo.patch(specialize_float=True),
        shapes.patch(use_duck_shape=False),  # type: ignore[attr-defined]
        autograd.patch(donated_buffer=False),
    ):
        yield
