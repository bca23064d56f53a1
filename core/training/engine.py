"""What `fit` and `evaluate` share: the job, the run's state, and how a stage begins and ends."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from motet.core.agreement import require_same
from motet.core.data.loader import Loader, Share
from motet.core.metrics import Mean
from motet.core.runs.folder import RunFolder
from motet.core.runs.journal import Journal, Meter
from motet.core.runs.records import PLACE_KEYS, Record, as_json
from motet.core.training.attributes import UserState
from motet.core.training.holdings import Holdings
from motet.core.training.keeper import Keeper
from motet.core.training.lockstep import Lockstep
from motet.core.training.position import Progress, Stage
from motet.core.training.replicas import Replicas
from motet.core.training.requests import Requests
from motet.core.training.updater import Updater
from motet.utils.distributed.job import Job
from motet.utils.ending import JobVerdict, ending
from motet.utils.errors import InputError, JobError
from motet.utils.readback import deferring
from motet.utils.seeds import seed_device
from motet.utils.tuning import tuned_kernels
from motet.utils.watchdog.stall import stall_watch

if TYPE_CHECKING:
    from motet.core.brain import Brain

logger = logging.getLogger(__name__)
_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


class Engine:
    def __init__(self, brain: "Brain", job: Job) -> None:
        self.brain, self.job, self.options, self.device = brain, job, brain.run_opts, brain.device
        self.seed: int = getattr(brain.hparams, "seed", 0)
        self.progress = Progress()
        run = RunFolder.active
        self.requests = Requests(job, self.options, run.opened if run else time.monotonic())
        self.updater = Updater(
            Lockstep(job, self.requests), self.progress, self.options, self.device
        )
        self.replicas = Replicas(job, {})
        self.stage_loss, self.skipped_audio = Mean(), Mean()
        self.own_state: dict[str, Any] = {
            "progress": self.progress,
            "state": UserState(brain),
            "stage_loss": self.stage_loss,
            "skipped_audio": self.skipped_audio,
            "loss_scale": self.updater.loss_scale,
        }
        folder = run.path if run else getattr(brain.hparams, "output_folder", None)
        if folder and not run and self.options.debug:
            folder = Path(folder, "debug")
        loggers = getattr(brain.hparams, "loggers", None) or ()
        self.journal = Journal(job, Path(folder) if folder else None, loggers)
        self.keeper = Keeper(self, brain.checkpointer) if brain.checkpointer else None
        self.has_trained = self.is_busy = False
        self.show_bar = True
        self.batch: Any = None  # The one that the hooks are working on.
        self.batch_size = 0

    def holdings(self) -> Holdings:
        brain = self.brain
        own = ("modules", "hparams", "state")
        return Holdings.find(
            [
                ("modules", dict(brain.modules.items())),
                ("optimizers", brain.optimizers_dict),
                ("schedulers", brain.schedulers),
                ("", brain.checkpointer.recoverables if brain.checkpointer else {}),
                ("hparams", vars(brain.hparams)),
                ("self", {name: value for name, value in vars(brain).items() if name not in own}),
            ]
        )

    def loader(self, dataset: Any, settings: Mapping[str, Any] | None, stage: Stage) -> Loader:
        loader = Loader(
            dataset,
            settings,
            training=stage is Stage.TRAIN,
            job=self.job,
            options=self.options,
            device=self.device,
            seed=self.seed,
        )
        facts = {**loader.identity, **loader.batching}
        require_same(self.job, f"{stage.value} data", facts)
        return loader

    @contextmanager
    def running(self, call: str, progressbar: bool | None) -> Iterator[None]:
        if self.is_busy:
            raise InputError(f"{call} can't be called from a hook. Call it after fit has returned.")
        self.job.agree(call)
        require_same(self.job, "tokenizers or labels", self.holdings().fingerprints)
        self.show_bar = not self.options.noprogressbar and progressbar is not False
        self.is_busy, ending.expected = True, JobVerdict("finished")
        try:
            yield
        except SystemExit as exit:
            if exit.code and ending.expected.state == "finished":
                ending.expected = JobVerdict(
                    "failed", f"sys.exit({exit.code!r}) was called in {call}."
                )
            raise
        finally:
            self.is_busy = False

    def call_hook(self, hook: Callable[..., Any], *args: Any, key: object = None) -> Any:
        """Hooks draw the same numbers on every rank, and after a resume."""
        seed_device(self.device, self.seed, hook.__name__, key)
        return hook(*args)

    def start_stage(self, stage: Stage, epoch: int | None) -> None:
        self.brain.modules.train(stage is Stage.TRAIN)
        self.brain.step = 0
        self.call_hook(self.brain.on_stage_start, stage, epoch, key=_key(stage, epoch))
        self.stage_loss.clear()
        self.skipped_audio.clear()
        # A metric that outlives its stage holds everyone's data, and must count it only once.
        for metric in self.holdings().metrics.values() if self.job.rank else ():
            metric.clear()

    @contextmanager
    def metering(self, stage: Stage, epoch: int | None, done: int, total: int) -> Iterator[Meter]:
        title = self.journal.title(stage.value, epoch)
        self.journal.update_status(stage=stage.value, step=done, steps=total)
        self._spent_before = self._spent()
        with closing(Meter(self.journal, title, done, total, self.show_bar)) as meter:
            yield meter

    def watched(self, shares: Iterator[Share], name: str) -> Iterator[Share]:
        """Waiting for data counts toward --stall_timeout too."""
        while True:
            with stall_watch.limit(f"Loading data for {name}", self.options.stall_timeout):
                share = next(shares, None)
            if share is None:
                return
            if share.skipped:
                self.skipped_audio.append(1, len(share.skipped))
            yield share

    def run_share(
        self, loader: Loader, share: Share, work: Callable[[int, Any], Any], *seed_keys: object
    ) -> list[tuple[Any, float]]:
        """Do `work` on each micro-batch, and return the losses with their weights."""
        dtype = _DTYPES[self.options.precision if loader.training else self.options.eval_precision]
        losses, checks = [], []
        for number, (batch, ids) in enumerate(zip(share.batches, share.ids, strict=True)):
            seed_device(self.device, self.seed, "model", share.task.index, number, *seed_keys)
            with _naming_utterances(ids), tuned_kernels(self.device, loader.training):
                self.batch, self.batch_size = loader.to_device(batch), len(ids)
                autocast = torch.autocast(self.device.type, dtype, enabled=dtype is not None)
                with autocast, deferring() as deferred:
                    loss = work(number, self.batch)
                losses.append((loss, float(self.brain.loss_weight(self.batch))))
            checks += [(ids, check) for check in deferred]
        for ids, check in checks:
            with _naming_utterances(ids):
                check()
        self.batch = None
        return losses

    def evaluation_steps(
        self, loader: Loader, stage: Stage, start: int, meter: Meter
    ) -> Iterator[int]:
        """Each rank takes one whole batch a step. Yields how many are done."""
        total, done = loader.count(0), start
        for share in meter.waiting_for(self.watched(loader.shares(0, start), "evaluation")):
            self.brain.step = share.task.index + 1
            with stall_watch.limit("An evaluation step", self.options.stall_timeout):
                with torch.no_grad():
                    losses = self.run_share(
                        loader, share, lambda _, batch: self.brain.evaluate_batch(batch, stage)
                    )
                for loss, weight in losses:
                    if loss is not None:
                        self.stage_loss.append(loss, weight)
                self.requests.meet("an evaluation step", bool(share.batches), in_step=True)
            done = min(done + self.job.size, total)
            meter.advance(done, share.task.seconds, None)
            yield done

    def end_stage(self, stage: Stage, epoch: int | None, meter: Meter, place: Record) -> Record:
        """Merge the metrics, call the hook, and record what it returns."""
        timing = self._timing(meter)
        meter.close()
        self._merge_metrics()
        loss = self.stage_loss.summarize()
        returned = self.call_hook(
            self.brain.on_stage_end, stage, loss, epoch, key=_key(stage, epoch)
        )
        if not isinstance(returned, Mapping | None):
            raise InputError(
                f"on_stage_end must return a dict of scores or None, not {returned!r}."
            )
        scores = as_json(returned or {}, "on_stage_end's result")
        advice = "Compute them from Metrics, which are merged, and from nothing of one rank's own."
        require_same(self.job, "results of on_stage_end", scores, advice)
        if skipped := int(self.skipped_audio.summarize("weight")):
            scores["skipped_audio"] = skipped
        scores = {key: value for key, value in scores.items() if key not in PLACE_KEYS}
        record = {"stage": stage.value, **place, "loss": as_json(loss, "loss"), **scores}
        self.journal.record(record, timing)
        return record

    def _merge_metrics(self) -> None:
        metrics = {
            "loss": self.stage_loss,
            "skipped": self.skipped_audio,
            **self.holdings().metrics,
        }
        if self.job.size == 1:
            return
        advice = "Make metrics in on_stage_start, which runs on every rank."
        require_same(self.job, "metrics", {n: type(m).__name__ for n, m in metrics.items()}, advice)
        own = {name: metric.state_dict() for name, metric in metrics.items()}
        by_rank = self.job.gather("merging the metrics", own)
        for name, metric in metrics.items():
            metric.clear()
            for states in by_rank:
                metric.merge(states[name])

    def _spent(self) -> tuple[float, float]:
        return self.job.seconds_waited, self.keeper.seconds_saving if self.keeper else 0.0

    def _timing(self, meter: Meter) -> Record:
        seconds = time.perf_counter() - meter.started
        waited, saving = (
            now - then for now, then in zip(self._spent(), self._spent_before, strict=True)
        )
        optimizers = self.updater.optimizers.values()
        return {
            "seconds": seconds,
            "audio_seconds": meter.audio_seconds,
            "lr": next((float(o.param_groups[0]["lr"]) for o in optimizers), None),
            "data": meter.data_seconds,
            "compute": max(0.0, seconds - meter.data_seconds - waited - saving),
            "communication": waited,
            "saving": saving,
        }


def _key(stage: Stage, epoch: int | None) -> object:
    """Evaluation draws the same numbers in every epoch."""
    return (stage.value, epoch) if stage is Stage.TRAIN else stage.value


def some_ids(ids: list[str], most: int = 20) -> str:
    return ", ".join(ids[:most]) + f" and {len(ids) - most} more" * (len(ids) > most)


@contextmanager
def _naming_utterances(ids: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if rows := getattr(error, "rows", None):
            named = some_ids([ids[row] for row in rows if row < len(ids)])
            raise InputError(f"Utterance {named}: {error}") from None
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or re.search("out of memory|allocate memory", str(error)):
            raise JobError(
                f"Out of memory on a batch of {len(ids)} utterances ({some_ids(ids, 5)}). Pass "
                "--micro_batch_seconds or --micro_batch_size: the batch is then computed in "
                "pieces, and the training stays the same."
            ) from error
        logger.warning("The batch that failed held %s.", some_ids(ids))
        raise
