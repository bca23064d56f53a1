"""Shows how far a stage has come."""

import logging
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from motet.utils.gpu_meter import GpuMeter

logger = logging.getLogger(__name__)
LINE_SECONDS, STATUS_SECONDS = 60, 10


class ProgressBar:
    """One stage's progress, as a bar on a terminal and as a line a minute in the log."""

    def __init__(
        self,
        title: str,
        done: int,
        total: int,
        show: bool,
        update_status: Callable[..., None],
        gpu: GpuMeter,
    ) -> None:
        self.gpu = gpu
        self.title, self.first, self.total, self.update_status = title, done, total, update_status
        self.started = self._last_line = self._last_status = time.perf_counter()
        self.audio_seconds = self.data_seconds = 0.0
        self._bar = tqdm(
            desc=title,
            initial=done,
            total=total,
            leave=False,
            dynamic_ncols=True,
            disable=None if show else True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
        )

    def advance(self, done: int, audio_seconds: float, loss: float | None, **status: Any) -> None:
        self.audio_seconds += audio_seconds
        self.gpu.sample()
        now = time.perf_counter()
        if not self._bar.disable:
            self._bar.set_postfix_str(self._figures(loss, now), refresh=False)
            self._bar.update(done - self._bar.n)
        if now - self._last_status > STATUS_SECONDS:
            self._last_status = now
            self.update_status(step=done, **status)
        if now - self._last_line > LINE_SECONDS:
            self._last_line = now
            left = tqdm.format_interval(
                (now - self.started) / (done - self.first) * (self.total - done)
            )
            figures = self._figures(loss, now)
            logger.info("%s %d/%d, %s left, %s", self.title, done, self.total, left, figures)

    def close(self) -> None:
        self._bar.close()

    def _figures(self, loss: float | None, now: float) -> str:
        figures = [] if loss is None else [f"loss {loss:.4g}"]
        if self.audio_seconds:
            figures.append(f"{self.audio_seconds / (now - self.started):.0f} s of audio a second")
        return ", ".join(figures)
