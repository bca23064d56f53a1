"""What the contestants share: the task, and the way they take turns.

Each is a process that stays alive and runs one epoch whenever it is told to, so that their epochs
alternate and a machine that slows down slows all of them.
"""

import argparse
import sys
import time
from collections import namedtuple

import torch

from motet.utils.gpu_meter import GpuMeter

Size = namedtuple("Size", "n_mels width layers heads kernel")
SIZES = {
    "1M": Size(40, 96, 4, 4, 15),
    "18M": Size(80, 256, 12, 4, 31),
    "109M": Size(80, 512, 18, 8, 31),
}
DROPOUT, VOCABULARY, LR = 0.1, 100, 1e-3
EPOCHS = 1000  # The referee ends them.
REPORT = "report:"


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", help="holds train.csv, valid.csv and tokenizer/")
    parser.add_argument("--batch_seconds", type=float)
    parser.add_argument("--size", type=SIZES.get, default=SIZES["1M"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--attention")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--run_ahead", action="store_true")
    parser.add_argument("--cached", action="store_true", help="read features from a cache")
    return parser.parse_args()


def report(name, value):
    print(REPORT, name, value, flush=True)


def loading(device):
    """A DataLoader's settings that match Motet's defaults."""
    if device == "cpu":
        return {}
    return {"num_workers": 4, "persistent_workers": True, "pin_memory": device == "cuda"}


def wait_for(device):
    if device != "cpu":
        torch.accelerator.synchronize()


class Turns:
    def __init__(self, device):
        self.device, self.has_stepped = device, False

    def start(self, stage):
        if stage == "train" and not sys.stdin.readline():
            sys.exit()
        self.started, self.gpu = time.perf_counter(), GpuMeter(torch.device(self.device))

    def stepped(self):
        self.gpu.sample()
        if not self.has_stepped:
            self.has_stepped = True
            report("first_step", time.time())

    def end(self, stage, scale=1):
        wait_for(self.device)
        seconds = time.perf_counter() - self.started
        for name, figure in self.gpu.figures().items() if stage == "train" else ():
            report(name, figure)
        report(stage, seconds * scale)
