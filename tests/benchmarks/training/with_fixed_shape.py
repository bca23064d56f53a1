"""The limit: Motet's model on one batch that never changes, compiled and captured, with no loader.

Its epoch is as many steps as hold the corpus's audio.
"""

import torch

from motet.core import nn
from motet.core.data import PaddedBatch
from motet.utils.readback import deferring
from motet.utils.tuning import tune_process
from tests.benchmarks.training import contest, with_motet

args = contest.arguments()
tune_process()
torch.backends.cuda.matmul.allow_tf32 = True
_, train, _ = with_motet.read_data(args.folder)
typical = train[int(train.durations.argsort()[len(train) // 2])]
seconds = len(typical["sig"]) / 16000
batch = PaddedBatch([typical] * max(int(args.batch_seconds / seconds), 1)).to(args.device)
steps = train.durations.sum() / (seconds * len(batch))

modules = torch.nn.ModuleDict(with_motet.build_modules(args.size)).to(args.device)
del modules["masking"]  # It draws on the host.
for block in modules["encoder"].blocks:
    block.compile(dynamic=False, fullgraph=True)
on_gpu, parameters = args.device != "cpu", list(modules.parameters())
optimizer = with_motet.OPTIMIZER(parameters, fused=True, capturable=on_gpu)


def step():
    optimizer.zero_grad()
    half = torch.autocast(args.device, torch.bfloat16, args.precision == "bf16", False)
    with half, deferring():
        loss = nn.ctc_loss(*with_motet.forward(modules, batch), *batch.tokens, blank_id=0)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(parameters, 5.0, foreach=True)
    optimizer.step()


def captured():
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    return graph.replay


turns, run = contest.Turns(args.device), None
for _ in range(contest.EPOCHS):
    turns.start("train")
    run = run or (captured() if on_gpu else step)
    for _ in range(round(steps)):
        run()
        turns.stepped()
    turns.end("train", scale=steps / round(steps))
    contest.report("valid", 0)
