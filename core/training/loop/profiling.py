"""`--profile`: a trace and a short table of a few training steps."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch.profiler import ProfilerActivity, profile, schedule

from motet.core.runtime import Runtime
from motet.utils.files import write_text

logger = logging.getLogger(__name__)
WARMUP_STEPS, STEPS, ROWS = 3, 5, 15


@contextmanager
def profiling(folder: Path | None, runtime: Runtime) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step."""
    if not runtime.options.profile or runtime.job.rank:
        yield lambda: None
        return
    on_cuda, trace = runtime.device.type == "cuda", Path(folder or "", "profile.json")

    def report(profiler: profile) -> None:
        cost = "self_device_time_total" if on_cuda else "self_cpu_time_total"
        table = profiler.key_averages().table(cost, row_limit=ROWS)
        write_text(trace.with_suffix(".txt"), table)
        profiler.export_chrome_trace(str(trace))
        logger.info("Where the time went (the trace is %s):\n%s", trace, table)

    with profile(
        activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_cuda],
        schedule=schedule(wait=0, warmup=WARMUP_STEPS, active=STEPS, repeat=1),
        on_trace_ready=report,
    ) as profiler:
        yield profiler.step
