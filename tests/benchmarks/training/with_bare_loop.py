"""Brain beside a plain loop with no seeding, checks, timing or logging.

Two processes differ by more than Brain costs, so these share one and take turns by the step.
Brain logs every update, with two values of the user's, and the time that this takes is reported.
"""

import itertools
import time

import torch
from torch.utils.data import DataLoader

from motet.core import Stage, nn
from motet.core.data import PaddedBatch
from motet.core.data.plan import plan_epoch
from motet.core.training.loop.steps import Steps
from motet.core.training.loop.update_log import UpdateLog
from tests.benchmarks.training import contest, with_motet


def bare_steps(train):
    # Brain's batches, an epoch ahead: the same ones just after it would find its kernels compiled.
    plans = (
        plan_epoch(train.durations, batch_seconds=args.batch_seconds, shuffle=True, seed=0, epoch=e)
        for e in itertools.count(2)
    )
    batches = (rows.tolist() for plan in plans for rows in plan)
    loading = contest.loading(args.device)
    modules = torch.nn.ModuleDict(with_motet.build_modules(args.size)).to(args.device)
    parameters = list(modules.parameters())
    optimizer = with_motet.OPTIMIZER(parameters, fused=True)
    for batch in DataLoader(train, batch_sampler=batches, collate_fn=PaddedBatch, **loading):
        batch.to(args.device, non_blocking=True)
        nn.ctc_loss(*with_motet.forward(modules, batch), *batch.tokens, blank_id=0).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 5.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        yield


def timed(method):
    def wrapper(*args, **kwargs):
        started = time.perf_counter()
        method(*args, **kwargs)
        logging_seconds.append(time.perf_counter() - started)

    return wrapper


logging_seconds = []
Steps.log_update, UpdateLog.flush = timed(Steps.log_update), timed(UpdateLog.flush)


class Alternating(with_motet.Recognizer):
    log = timed(with_motet.Recognizer.log)

    def on_fit_start(self):
        self.bare_steps = bare_steps(self.hparams.train)

    def on_stage_start(self, stage, epoch=None):
        self.bare_seconds = 0.0
        logging_seconds.clear()
        super().on_stage_start(stage, epoch)

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.log(ctc=loss, frames=outputs[1][0])
        contest.wait_for(args.device)
        started = time.perf_counter()
        next(self.bare_steps)
        contest.wait_for(args.device)
        self.bare_seconds += time.perf_counter() - started

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is Stage.TRAIN:
            contest.report("bare", self.bare_seconds)
            contest.report("logging", sum(logging_seconds))
        super().on_stage_end(stage, stage_loss, epoch)


args = contest.arguments()
with_motet.fit(Alternating, args)
