"""`--profile`: a trace and a short table of a few training steps."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, schedule

from motet.utils.files import write_text

logger = logging.getLogger(__name__)
WARMUP_STEPS, STEPS, ROWS = 3, 5, 15


@contextmanager
def profiling(folder: Path, device: torch.device) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step."""
    on_cuda = device.type == "cuda"

    def report(profiler: profile) -> None:
        cost = "self_device_time_total" if on_cuda else "self_cpu_time_total"
        events = sorted(profiler.key_averages(), key=lambda event: -getattr(event, cost))
        total = sum(getattr(event, cost) for event in events) or 1
        lines = [f"{'share':>6} {'ms':>9} {'calls':>6}  operation"]
        for event in events[:ROWS]:
            spent = getattr(event, cost)
            lines.append(
                f"{spent / total:6.1%} {spent / 1e3:9.1f} {event.count:6}  {event.key:.60}"
            )
        write_text(folder / "profile.txt", "\n".join(lines) + "\n")
        profiler.export_chrome_trace(str(folder / "profile.json"))
        logger.info(
            "Where the time went (the trace is %s):\n%s", folder / "profile.json", "\n".join(lines)
        )

    with profile(
        activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_cuda],
        schedule=schedule(wait=0, warmup=WARMUP_STEPS, active=STEPS, repeat=1),
        on_trace_ready=report,
    ) as profiler:
        yield profiler.step
