"""A rank without data gets what the hooks changed on the others, and nothing else."""

import torch
from torch import nn

from motet.utils.distributed.job import Job
from motet.utils.distributed.packing import pack
from tests.harness import toy


class Hooked(toy.Toy):
    steps = 0

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.steps += 1
        self.modules.queue.data.copy_(self.modules.queue.data.roll(1))
        self.modules.net[-1].bias.data *= 0.5
        self.optimizer.param_groups[0]["lr"] *= 0.9


def train():
    sizes, broadcast = [], Job.broadcast

    def measured(job, name, value, source=0):
        sizes.append(len(pack(received := broadcast(job, name, value, source))))
        return received

    Job.broadcast = measured
    torch.manual_seed(0)
    queue = nn.Module()
    queue.data = nn.Parameter(torch.arange(5.0), requires_grad=False)
    brain = Hooked({"net": toy.network(20_000, 0, False), "queue": queue}, torch.optim.AdamW)
    brain.fit(1, toy.dataset("train", 3))
    net = brain.modules.net
    rate = brain.optimizer.param_groups[0]["lr"]
    return max(sizes), (brain.steps, queue.data.tolist(), net[-1].bias.item(), rate)


def test_only_what_the_hooks_changed_is_sent(cluster_of):
    (largest, busy), (_, idle) = cluster_of([2]).run(train).results
    assert idle == busy
    assert busy[:2] == (3, [2, 3, 4, 0, 1])
    assert largest < 10_000  # The smallest layer has 80,000 bytes.
