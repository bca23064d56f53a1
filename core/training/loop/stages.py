"""How a stage begins and ends: its hooks, its metrics, and its record."""

import operator
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from motet.core.agreement import require_same
from motet.core.runs.journal import Journal, title_of
from motet.core.runs.progress_bar import ProgressBar
from motet.core.runs.records import PLACE_KEYS, Record, as_json
from motet.core.runtime import Runtime
from motet.core.training.hooks import Hooks
from motet.core.training.position import Stage
from motet.core.training.state.run_state import RunState
from motet.core.training.state.saver import CheckpointSaver
from motet.core.training.step.requests import Requests
from motet.utils.errors import InputError
from motet.utils.gpu_meter import GpuMeter
from motet.utils.seeds import seed_device


@dataclass
class Stages:
    """Calls the hooks that run on every rank, and records what `on_stage_end` returns."""

    runtime: Runtime
    hooks: Hooks
    state: RunState
    journal: Journal
    requests: Requests
    saver: CheckpointSaver | None
    split: str | None = None  # The name of the stage's set, if it has one.
    show_bar: bool = True

    def call(self, hook: Callable[..., Any], *args: Any, key: object = None) -> Any:
        """Hooks draw the same numbers on every rank, and after a resume."""
        seed_device(self.runtime.device, self.runtime.seed, hook.__name__, key)
        result = hook(*args)
        self.state.forget_found()
        return result

    def start(
        self, stage: Stage, epoch: int | None, split: str | None = None, done: int = 0
    ) -> None:
        """`done` counts the epoch's batches that earlier training stages took."""
        self.hooks.modules.train(stage is Stage.TRAIN)
        self.hooks.step, self.split = done, split
        self.call(self.hooks.on_stage_start, stage, epoch, key=_seed_key(stage, epoch))
        for metric in self.state.stage_metrics.values():
            metric.clear()
        # A metric that outlives its stage holds everyone's data, and must count it only once.
        for metric in self.state.found.metrics.values() if self.runtime.job.rank else ():
            metric.clear()

    @contextmanager
    def bar(self, stage: Stage, epoch: int | None, done: int, total: int) -> Iterator[ProgressBar]:
        self._spent_before = self._spent()
        title = title_of(stage.value, epoch, self.split)
        show = self.show_bar and self.runtime.job.rank == 0
        self.journal.update_status(stage=stage.value, step=done, steps=total)
        gpu = GpuMeter(self.runtime.device)
        with closing(ProgressBar(title, done, total, show, self.journal.update_status, gpu)) as bar:
            yield bar

    def end(self, stage: Stage, epoch: int | None, bar: ProgressBar, place: Record) -> Record:
        """Merge the metrics, call the hook, and record the scores that it returns or saves."""
        timing = self._timing(bar)
        bar.close()
        self._merge_metrics()
        loss, key = self.state.stage_loss.summarize(), _seed_key(stage, epoch)
        returned = self.call(self.hooks.on_stage_end, stage, loss, epoch, key=key)
        if not isinstance(returned, Mapping | None):
            raise InputError(
                f"on_stage_end must return a dict of scores or None, not {returned!r}."
            )
        saved = [item for save in self.requests.saves for item in save.meta.items()]
        scores = self.state.logged.summarize()
        scores |= {key: value for key, value in saved if type(value) in (int, float, type(None))}
        scores = as_json({**scores, **(returned or {})}, "on_stage_end's result")
        advice = "Compute them from Metrics, which are merged, and from nothing of one rank's own."
        returned = {str(key): scores[str(key)] for key in returned or ()}
        require_same(self.runtime.job, "results of on_stage_end", returned, advice)
        # Ranks may differ in what they ask to save, and then rank 0's counts.
        scores = self.runtime.job.broadcast("recording the scores", scores)
        if skipped := int(self.state.skipped_audio.summarize("weight")):
            scores["skipped_audio"] = skipped
        if left_out := self.state.count_left_out()[0]:
            scores["left_out"] = left_out
        scores = {key: value for key, value in scores.items() if key not in PLACE_KEYS}
        place = place | ({"split": self.split} if self.split else {})
        record = {"stage": stage.value, **place, "loss": as_json(loss, "loss"), **scores}
        self.journal.record(record, timing, self.split)
        return record

    def _merge_metrics(self) -> None:
        state, job = self.state, self.runtime.job
        if job.size == 1:
            return
        metrics = state.stage_metrics | state.found.metrics
        advice = "Make metrics in on_stage_start, which runs on every rank."
        require_same(job, "metrics", {n: type(m).__name__ for n, m in metrics.items()}, advice)
        by_rank = job.gather("merging the metrics", {n: m.state_dict() for n, m in metrics.items()})
        for name, metric in metrics.items():
            metric.clear()
            for states in by_rank:
                metric.merge(states[name])

    def _spent(self) -> tuple[float, float]:
        return self.runtime.job.seconds_waited, self.saver.seconds_saving if self.saver else 0.0

    def _timing(self, bar: ProgressBar) -> Record:
        seconds = time.perf_counter() - bar.started
        waited, saving = map(operator.sub, self._spent(), self._spent_before)
        optimizers = self.state.found.optimizers.values()
        return {
            "seconds": seconds,
            "audio_seconds": bar.audio_seconds,
            "lr": next((float(o.param_groups[0]["lr"]) for o in optimizers), None),
            "data": bar.data_seconds,
            "compute": max(0.0, seconds - bar.data_seconds - waited - saving),
            "communication": waited,
            "saving": saving,
            **bar.gpu.figures(),
        }


def _seed_key(stage: Stage, epoch: int | None) -> object:
    """Evaluation draws the same numbers in every epoch."""
    return (stage.value, epoch) if stage is Stage.TRAIN else stage.value
