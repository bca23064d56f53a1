"""How long a save of 1 GB stalls the training, and how much memory it takes.

python -m tests.benchmarks.checkpoints [--gigabytes 1] [--folder DIR]

A stall is all the time between steps, from the request until the checkpoint is committed. It is
compared with a plain copy of the same tensors, made just before. The peak of memory needs Linux.
"""

import argparse
import ctypes
import logging
import re
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from motet.core import Brain, Checkpointer

REPEATS = 5
WIDTH = 1024
STEP_SECONDS = 0.05


def tensors_of(brain):
    moments = [value for state in brain.optimizer.state.values() for value in state.values()]
    return [*brain.modules.state_dict().values(), *moments]


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


class Trial:
    """Making one times the copy, and begins to watch the memory."""

    def __init__(self, tensors):
        started = time.perf_counter()
        copies = [tensor.clone() for tensor in tensors]
        self.copy_seconds, self.stall_seconds = time.perf_counter() - started, 0.0
        self.state_bytes = sum(tensor.nbytes for tensor in copies)
        del copies
        release_free_memory()
        Path("/proc/self/clear_refs").write_text("5")
        self.bytes_before = memory("VmRSS")

    def finish(self):
        self.growth = (memory("VmHWM") - self.bytes_before) / self.state_bytes
        release_free_memory()
        return self


def release_free_memory():
    """Or a copy would land in pages that the last one left, and seem fast and free."""
    ctypes.CDLL(None).malloc_trim(0)


class Saving(Brain):
    """Its steps sleep, as a host does while its accelerator computes."""

    trial = None

    def fit_batch(self, batch):
        if self.step == 1:
            self.trials = []
            self.update(sum(weights.sum() for weights in self.modules.parameters()))
        elif self.trial:
            self.trial.stall_seconds += time.perf_counter() - self.step_ended
            time.sleep(STEP_SECONDS)
            if any(c.number > len(self.trials) for c in self.checkpointer.list_checkpoints()):
                self.trials.append(self.trial.finish())
                self.trial = None
        elif len(self.trials) < REPEATS:
            self.trial = Trial(tensors_of(self))
            self.checkpointer.save_checkpoint()
        else:
            self.request_stop()
        self.step_ended = time.perf_counter()


def with_speechbrain(brain, folder):
    from speechbrain.utils.checkpoints import Checkpointer

    checkpointer = Checkpointer(folder, {"model": brain.modules, "optimizer": brain.optimizer})
    for _ in range(REPEATS):
        trial, started = Trial(tensors_of(brain)), time.perf_counter()
        checkpointer.save_and_keep_only(num_to_keep=2)
        trial.stall_seconds = time.perf_counter() - started
        yield trial.finish()


def report(name, trials):
    ratios = [trial.stall_seconds / trial.copy_seconds for trial in trials]
    stall = statistics.median(trial.stall_seconds for trial in trials)
    copy = statistics.median(trial.copy_seconds for trial in trials)
    print(
        f"{name}: stalls {stall:.2f} s where a copy takes {copy:.2f} s, or "
        f"{statistics.median(ratios):.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f}). "
        f"Memory grows by at most {max(trial.growth for trial in trials):.2f} times the state."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--folder", help="on the disk to measure; a temporary one by default")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    # Each weight has four bytes, and so has each of its two moments.
    layers = [
        nn.Linear(WIDTH, WIDTH) for _ in range(round(arguments.gigabytes * 1e9 / 12 / WIDTH**2))
    ]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        modules, checkpointer = (
            {"model": nn.Sequential(*layers)},
            Checkpointer(Path(folder, "motet")),
        )
        brain = Saving(modules, torch.optim.AdamW, {}, {"device": "cpu"}, checkpointer)
        brain.fit(1, [{"x": 0.0}] * 50_000, progressbar=False)
        print(f"{brain.trials[0].state_bytes / 1e9:.2f} GB of state; medians of {REPEATS} saves.")
        report("Motet", brain.trials)
        if find_spec("speechbrain"):
            report("SpeechBrain", list(with_speechbrain(brain, Path(folder, "speechbrain"))))


if __name__ == "__main__":
    main()
