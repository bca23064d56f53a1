"""Settings of torch and the memory allocator that make training and inference faster."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
PRECISIONS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tune_process() -> None:
    """Tune the CPU's arithmetic and `malloc`. Call it first, as new threads inherit the mode."""
    import torch  # Launchers count cores without it.

    # Gradients and Adam's moments drift into denormal numbers, which are many times slower.
    torch.set_flush_denormal(True)
    # glibc gives large blocks back to the system, and each step would fault them in again.
    keep_freed_blocks(under=1 << 25)


def keep_freed_blocks(under: int) -> None:
    """Have glibc reuse freed memory of up to so many bytes, and give back larger blocks."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, under)
            mallopt(_M_TRIM_THRESHOLD, 32 * under)


def quickest_precision(device: "torch.device") -> str:
    """bfloat16 on a GPU that has it. Never float16, in which a model may overflow unnoticed."""
    import torch

    has_bf16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return "bf16" if has_bf16 else "fp32"


def multiplies_bfloat16_faster(device: "torch.device") -> bool:
    """Of CPUs only those with AMX do. Others with instructions for it train more slowly in it."""
    from motet.utils.internals import cpu_has_amx

    return cpu_has_amx() if device.type == "cpu" else quickest_precision(device) == "bf16"


@contextmanager
def tuned_kernels(device: "torch.device", training: bool) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    from torch.backends import cuda

    # Not in evaluation, whose scores an exported model must reproduce. If the script has asked
    # for it by torch's newer setting, the older one can't even be read.
    add_tf32 = training and not (
        getattr(cuda.matmul, "fp32_precision", None) == "tf32" or cuda.matmul.allow_tf32
    )
    with ExitStack() as undo:
        if add_tf32:
            cuda.matmul.allow_tf32 = True
            undo.callback(setattr, cuda.matmul, "allow_tf32", False)
        # It is compiled for each new shape, and batches of speech seldom repeat one.
        undo.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        yield
