"""The transducer loss beside torchaudio's: time and memory of one pass forward and backward.

Each loss runs in a process of its own, with the same joiner and the same random inputs.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import psutil
import torch
from torchaudio.functional import rnnt_loss

from motet.core.nn import Joiner, transducer_loss

# Utterances of 12 s, at 25 frames and 5 word pieces a second.
FRAMES, TOKENS, VOCABULARY, WIDTH = 300, 60, 500, 512
KINDS = {
    "torchaudio": {"prune_range": None},
    "pruned": {},
    "pruned TDT": {"durations": [0, 1, 2, 3, 4]},
    "not pruned": {"prune_range": None},
}


def one_pass(kind, batch, frame_count, device):
    torch.manual_seed(0)
    frames = torch.randn(batch, frame_count, WIDTH, device=device, requires_grad=True)
    predictions = torch.randn(batch, TOKENS + 1, WIDTH, device=device, requires_grad=True)
    targets = torch.randint(1, VOCABULARY, (batch, TOKENS), device=device).int()
    lengths, counts = targets.new_full((batch,), frame_count), targets.new_full((batch,), TOKENS)
    joiner = Joiner(WIDTH, WIDTH, size=VOCABULARY, **KINDS[kind]).to(device)
    projected = joiner.project(frames)
    if kind == "torchaudio":
        logits = joiner.join(projected[:, :, None], predictions[:, None])
        loss = rnnt_loss(logits, targets, lengths, counts, blank=0)
        del logits
    else:
        loss = transducer_loss(
            projected,
            lengths,
            predictions,
            targets,
            counts,
            joiner.join,
            blank_id=0,
            durations=joiner.durations,
            simple_logits=joiner.simple_logits(frames, predictions),
        )
    loss.backward()
    return loss.item()


def measure(kind, batch, device):
    """Seconds, the most bytes beyond those of a process at rest, and the loss."""
    import_module("torch._dynamo")  # A training has it already, from making its optimizer.
    # torchaudio's gradients hold subnormal numbers, which would slow its joiner several times.
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    on_gpu = device == "cuda"
    one_pass(kind, *((batch, FRAMES) if on_gpu else (1, 16)), device)
    clock = time.perf_counter if on_gpu else time.process_time
    resting, start = psutil.Process().memory_info().rss, clock()
    loss = one_pass(kind, batch, FRAMES, device)
    seconds = clock() - start
    if on_gpu:
        return seconds, torch.cuda.max_memory_allocated(), loss
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - resting, loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=30)
    parser.add_argument("--unpruned", action="store_true", help="measure that slow loss too")
    arguments = parser.parse_args()
    results = {}
    for kind in [each for each in KINDS if arguments.unpruned or each != "not pruned"]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[kind] = pool.submit(measure, kind, arguments.batch, arguments.device).result()
        (seconds, memory, loss), theirs = results[kind], results["torchaudio"]
        print(
            f"{kind:11} {seconds:7.3f} s ({seconds / theirs[0]:.3f} of torchaudio's)  "
            f"{memory / 1e6:6.0f} MB ({memory / theirs[1]:.3f})  loss {loss:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
