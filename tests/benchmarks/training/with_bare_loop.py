"""Motet's model and batches in a plain loop, with no seeding, checks, timing or logging."""

import torch

from motet.core import nn
from motet.core.data import PaddedBatch
from motet.core.data.plan import plan_epoch
from motet.utils.tuning import tune_process
from tests.benchmarks.training import contest
from tests.benchmarks.training.with_motet import OPTIMIZER, build_modules, forward, read_data

args = contest.arguments()
tune_process()
_, train, _ = read_data(args.folder)
modules = torch.nn.ModuleDict(build_modules()).to(args.device)
parameters = list(modules.parameters())
optimizer, turns = OPTIMIZER(parameters, fused=True), contest.Turns(args.device)
for epoch in range(1, contest.EPOCHS):
    turns.start("train")
    settings = {"batch_seconds": args.batch_seconds, "shuffle": True, "seed": 0, "epoch": epoch}
    for rows in plan_epoch(train.durations, **settings):
        batch = PaddedBatch([train[row] for row in rows.tolist()]).to(args.device)
        nn.ctc_loss(*forward(modules, batch), *batch.tokens, blank_id=0).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 5.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    turns.end("train")
    contest.report("valid", "nan")
