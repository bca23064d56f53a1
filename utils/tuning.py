"""Process-wide settings that make training faster and that nobody should have to know of."""

import ctypes
import os
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tune_process() -> None:
    """Call it before torch computes anything, since new threads inherit the denormal mode."""
    import torch  # Launchers count cores without it.

    # Gradients and Adam's moments drift into denormal numbers, which are many times slower.
    torch.set_flush_denormal(True)
    if sys.platform == "linux":
        # glibc gives large blocks back to the system, and each step would fault them in again.
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 1 << 25)
            mallopt(_M_TRIM_THRESHOLD, 1 << 30)
