"""How full and how busy a GPU is."""

import statistics
import time
from contextlib import suppress

import torch

SAMPLE_SECONDS = 0.5


class GpuMeter:
    """Measures from its making on, without waiting for the GPU. On other devices it is idle."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._sampled = device, time.monotonic()
        self._busy: list[float] = []
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def sample(self) -> None:
        """Ask the driver in what share of the last moments a kernel was running."""
        if self.device.type == "cuda" and time.monotonic() > self._sampled + SAMPLE_SECONDS:
            self._sampled = time.monotonic()
            with suppress(Exception):  # NVML has its own errors, and no answer for a MIG slice.
                self._busy.append(torch.cuda.utilization(self.device) / 100)

    def figures(self) -> dict[str, float]:
        """The peak `gpu_bytes`, and the mean `gpu_busy` if the driver tells it."""
        if self.device.type != "cuda":
            return {}
        busy = {"gpu_busy": statistics.fmean(self._busy)} if self._busy else {}
        return {"gpu_bytes": torch.cuda.max_memory_allocated(self.device), **busy}
