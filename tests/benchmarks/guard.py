"""What the guard costs: its share of a step, the store's traffic, and how soon a job stops."""

import argparse
import socket
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial

import psutil
import torch
import torch.distributed as dist

from motet.core import Brain
from motet.core.data import DynamicItemDataset
from motet.core.nn import Conformer, Fbank, ctc_loss
from motet.utils.distributed import barrier
from motet.utils.distributed.job import current_job
from motet.utils.distributed.place import Place
from motet.utils.distributed.rendezvous import Attempt
from motet.utils.watchdog import heartbeats
from motet.utils.watchdog.stall import stall_watch
from motet.utils.watchdog.status import Heartbeat
from tests.harness import TOY, Cluster, Fault, reach, toy

ROUNDS = 2000
PEER_TIMEOUT = 5


class Recognizer(Brain):
    """The size of a small AN4 recipe, whose steps are about as short as real ones get."""

    def compute_forward(self, batch, stage):
        encoded, lengths = self.modules.encoder(*self.modules.features(*batch.sig))
        return self.modules.output(encoded).log_softmax(-1), lengths

    def compute_objectives(self, predictions, batch, stage):
        return ctc_loss(*predictions, *batch.tokens, blank_id=0)

    def on_fit_batch_start(self, batch, should_step):
        monitor_seconds = sum(self.monitor.cpu_times()[:2])
        self.marks.append((time.perf_counter(), current_job().guard.number, monitor_seconds))


def measure_steps(steps):
    modules = {
        "features": Fbank(sample_rate=16000, n_mels=40),
        "encoder": Conformer(input_size=40, d_model=96, num_layers=2, num_heads=4, dropout=0.1),
        "output": torch.nn.Linear(96, 100),
    }
    data = DynamicItemDataset([{"id": f"u{n}", "duration": 3.0} for n in range(8 * steps)])
    data.add_dynamic_item(
        lambda id: (torch.randn(48000), torch.randint(1, 100, [10])), "id", ["sig", "tokens"]
    )
    data.set_output_keys(["sig", "tokens"])
    brain = Recognizer(modules, partial(torch.optim.AdamW, lr=2e-3))
    brain.marks, [brain.monitor] = [], psutil.Process().children()
    brain.fit(1, data, train_loader_kwargs={"batch_seconds": 24})
    marks = brain.marks[5:]
    step, exchanges, monitor = (
        (last - first) / (len(marks) - 1) for first, last in zip(marks[0], marks[-1], strict=True)
    )

    # Timed alone, because in a step they also hold the wait for the slower rank.
    job = current_job()
    barrier()
    started = time.perf_counter()
    for _ in range(ROUNDS):
        with stall_watch.limit("A step", 600), job.guard.waiting():
            pass
        job.agree("an exchange", *range(10))
    exchange = (time.perf_counter() - started) / ROUNDS
    return step, exchanges, exchange, monitor


def report_share(cluster, steps):
    step, exchanges, exchange, monitor = max(
        cluster.run(measure_steps, steps).results, key=lambda figures: figures[-1]
    )
    print(f"A step on 2 ranks takes {step * 1e3:.1f} ms. Of that:")
    print(
        f"  {exchanges:.1f} exchanges of {exchange * 1e6:.0f} µs: {exchanges * exchange / step:.2%}"
    )
    print(f"  the busier monitor's processor time: {monitor / step:.2%}")
    print(f"  the guard in all: {(exchanges * exchange + monitor) / step:.2%}")


class CountingRelay:
    """Passes connections on to a port on loopback, and counts their bytes."""

    def __init__(self, port):
        self._target, self._counts = port, []
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def bytes(self):
        return sum(self._counts)

    def _accept(self):
        while True:
            near, _ = self._server.accept()
            far = socket.create_connection(("127.0.0.1", self._target))
            for ends in (near, far), (far, near):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                self._counts.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def traffic(ranks):
    """The bytes to and from a real store when each of so many ranks, 8 to a node, beats once."""
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    relay = CountingRelay(server.port)
    clients = [dist.TCPStore("127.0.0.1", relay.port) for _ in range(ranks)]
    places = [Place(rank, rank % 8, rank // 8, ranks) for rank in range(ranks)]
    reviewer = heartbeats.Reviewer(clients[0], Attempt("nonce", places), peer_timeout=600)
    for count in 1, 2:
        before = relay.bytes
        for rank, client in enumerate(clients):
            beat = Heartbeat(count, 1000, True, False, "in a training step at train.py:100")
            heartbeats.exchange(client, rank, beat, reviewer if rank == 0 else None)
    return relay.bytes - before


def report_traffic(cluster):
    print("The store's traffic in a second:")
    for ranks in 32, 64, 128, 256:
        [total] = cluster.run(traffic, ranks, nodes=[1]).results
        print(f"  {ranks:3} ranks: {total / 1e3:6.1f} kB, {total / ranks:.0f} bytes a rank")


def go_astray():
    brain = toy.start()
    reach("astray")
    barrier() if current_job().rank else toy.fit(brain)


def report_stops(cluster):
    print(f"Seconds until the other ranks have exited, with --peer_timeout {PEER_TIMEOUT}:")
    flags = "--peer_timeout", PEER_TIMEOUT, "--restart"
    cases = {
        "preparation raises": ([TOY, *flags], "prepare", ["raise"], lambda job: job.resume()),
        "ranks make different calls": ([go_astray], "astray", [], lambda job: job.resume()),
        "a rank is killed": ([TOY, *flags], "step 3", [], lambda job: job.kill(rank=1)),
        "a node is killed": ([TOY, *flags], "step 3", [], lambda job: job.kill(node=1)),
        "a node freezes": ([TOY, *flags], "step 3", [], lambda job: job.freeze(node=1)),
        "the store's node freezes": ([TOY, *flags], "step 3", [], lambda job: job.freeze(node=0)),
    }
    for name, (command, point, actions, strike) in cases.items():
        job = cluster.start(*command, faults=[Fault(a, point, 1) for a in ["pause", *actions]])
        job.wait_until_paused()
        started = time.perf_counter()
        strike(job)
        job.wait(but=[0 if "store" in name else 1])
        print(f"  {name}: {time.perf_counter() - started:.1f}")
        job.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, [1, 1]) as cluster:
        report_share(cluster, parser.parse_args().steps)
        report_traffic(cluster)
        report_stops(cluster)


if __name__ == "__main__":
    main()
