"""Train the same Conformer-CTC with Motet, SpeechBrain and a bare loop, epoch about.

MOTET_TEST_DATA=... python -m tests.benchmarks.training [--device cuda] [--repeats 5]
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from motet.core.data import read_manifest, write_manifest
from motet.core.data.plan import plan_epoch
from motet.core.text import SentencePiece
from motet.recipes.an4.prepare import prepare_an4
from motet.utils.tuning import usable_cores
from tests.benchmarks.training import contest

ATTENTIONS = ("regularMHA", "RoPEMHA", "RelPosMHAXL")
# SpeechBrain's limit counts padding and leaves batches part empty. Motet's is then set to match.
SPEECHBRAIN_BATCH_SECONDS = {"an4": 60, "librispeech": 100}
EXTRAS = ("bare", "ranks", "bf16", "compile", "rival_compile", "limit", "cached")
FRAMES_A_SECOND = 25
BESIDE_BARE = "Motet and a bare loop in turn"


class Contestant:
    def __init__(self, name, flags, threads, ranks=1, copies=1):
        self.figures = defaultdict(list)
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.launched = time.time()
        with socket.create_server(("127.0.0.1", 0)) as free:
            job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
        self.processes = []
        for rank in range(ranks * copies):
            env = {"OMP_NUM_THREADS": threads}
            if ranks > 1:
                env |= job | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks}
            self.processes.append(
                subprocess.Popen(
                    [sys.executable, "-m", f"{__package__}.with_{name}", *map(str, flags)],
                    env=os.environ | {key: str(value) for key, value in env.items()},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self.log,
                    text=True,
                )
            )
        self.warm_up()
        self.seconds_to_warm = time.time() - self.launched

    def warm_up(self):
        """An epoch that is not counted."""
        self.run_epoch()
        self.warming = self.figures["train"][0]
        for name in "train", "valid", "bare", "logging", "gpu_busy":
            self.figures.pop(name, None)

    def run_epoch(self):
        for process in self.processes:
            print(file=process.stdin, flush=True)
        reports = [self._read_epoch(process) for process in self.processes]
        for name in reports[0]:
            self.figures[name].append(max(report[name] for report in reports))

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def _read_epoch(self, process):
        report = {}
        for line in process.stdout:
            if line.startswith(contest.REPORT):
                _, name, value = line.split()
                report[name] = float(value)
                if name == "valid":
                    return report
        self.log.seek(0)
        sys.exit(f"{process.args} ended early:\n{self.log.read()}")


def prepare(corpus, data, folder, scale, every):
    """Returns the training durations. A quarter as much again is evaluated."""
    if corpus == "an4":
        prepare_an4(data / "an4", folder)
        rows = read_manifest(folder / "train.csv").to_pylist()
    else:
        rows = read_manifest(data / "manifests/speechbrain_librispeech.json", data).to_pylist()
    rows = [
        {"id": f"{row['id']}-{copy}", **{key: row[key] for key in ("wav", "duration", "text")}}
        for copy in range(scale)
        for row in rows[::every]
    ]
    for split, chosen in ("train", rows), ("valid", rows[::4]):
        write_manifest(folder / f"{split}.csv", chosen)
        by_id = {row["id"]: {k: v for k, v in row.items() if k != "id"} for row in chosen}
        (folder / f"speechbrain_{split}.json").write_text(json.dumps(by_id))
    SentencePiece(folder / "tokenizer", contest.VOCABULARY, folder / "train.csv")
    return np.array([row["duration"] for row in rows])


def seconds_for(batches, durations):
    """The batch_seconds with which Motet makes no fewer batches than that."""
    seconds = 2 * durations.sum() / batches
    while (
        len(plan_epoch(durations, batch_seconds=seconds, shuffle=True, seed=0, epoch=1)) < batches
    ):
        seconds *= 0.995
    return round(seconds, 1)


def ratio(label, slower, faster, stage="train", factor=1):
    pairs = zip(slower.figures[stage], faster.figures[stage], strict=True)
    spread(label, [factor * a / b for a, b in pairs])


def spread(label, ratios):
    print(f"  {label:58} {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def compare(corpus, args, folder, stack):
    durations = prepare(corpus, Path(args.data), folder, args.scale, args.every)
    cores = args.threads
    common = [folder, "--device", args.device, "--size", args.size, "--precision", args.precision]

    def enter(*arguments, **settings):
        return stack.enter_context(closing(Contestant(*arguments, **settings)))

    limit = args.batch_seconds or SPEECHBRAIN_BATCH_SECONDS[corpus] * args.scale
    flags = [*common, "--batch_seconds", limit]
    rivals = {a: enter("speechbrain", [*flags, "--attention", a], cores) for a in args.attentions}
    for rival in rivals.values() if len(rivals) > 1 else ():
        rival.warm_up()
    attention = min(rivals, key=lambda name: rivals[name].warming)
    batches = int(rivals[attention].figures["batches"][0])
    best = [*flags, "--attention", attention]
    flags = [*common, "--batch_seconds", seconds_for(batches, durations)]
    field = {
        "SpeechBrain": rivals[attention],
        "Motet": enter("motet", flags, cores),
    }
    if "bare" in args.also:
        field[BESIDE_BARE] = enter("bare_loop", flags, cores)
    if "bf16" in args.also:
        field["SpeechBrain, bf16"] = enter("speechbrain", [*best, "--precision", "bf16"], cores)
        field["Motet, bf16"] = enter("motet", [*flags, "--precision", "bf16"], cores)
    if "compile" in args.also:
        field["Motet, compiled"] = enter("motet", [*flags, "--compile", "--run_ahead"], cores)
    if "rival_compile" in args.also:
        field["SpeechBrain, compiled"] = enter("speechbrain", [*best, "--compile"], cores)
    if "limit" in args.also:
        field["The limit"] = enter("fixed_shape", flags, cores)
    if "cached" in args.also:
        field["Motet, cached features"] = enter("motet", [*flags, "--cached"], cores)
    if "ranks" in args.also:
        field["1 rank, 1 thread"] = enter("motet", flags, 1)
        field["2 ranks, 1 thread each"] = enter("motet", flags, 1, ranks=2)
        if args.device == "cpu":
            halves = [*common, "--batch_seconds", flags[-1] / 2]
            field["2 unconnected, half batches"] = enter("motet", halves, 1, copies=2)

    for repeat in range(args.repeats):
        for contestant in list(field.values())[:: -1 if repeat % 2 else 1]:
            contestant.run_epoch()
    print(f"{corpus}: {durations.sum():.0f} s in {batches} batches; SpeechBrain with {attention}")
    show(field, durations.sum(), args.peak_tflops)


def show(field, audio_seconds, peak_tflops):
    for name, contestant in field.items():
        size = "".join(f", {count:,.0f} parameters" for count in contestant.figures["parameters"])
        speed = audio_seconds / statistics.median(contestant.figures["train"])
        print(f"  {name:30} {speed:6.0f} s of audio a second{size}")
        notes = [f"first epoch done {contestant.seconds_to_warm:.0f} s after the start"]
        if peak_tflops:  # Of the weights' products alone, forward and backward.
            flops = 6 * field["Motet"].figures["parameters"][0] * FRAMES_A_SECOND * speed
            notes.append(f"{flops / peak_tflops / 1e12:.0%} of peak arithmetic")
        notes += [f"{peak / 1e9:.1f} GB" for peak in contestant.figures["gpu_bytes"][-1:]]
        if busy := contestant.figures["gpu_busy"]:
            notes.append(f"busy {statistics.fmean(busy):.0%}")
        print(f"  {'':30} {', '.join(notes)}")
    rival, motet = field["SpeechBrain"], field["Motet"]
    ratio("Training speed, Motet / SpeechBrain", rival, motet)
    ratio("Evaluation speed, Motet / SpeechBrain", rival, motet, "valid")
    waits = [each.figures["first_step"][0] - each.launched for each in (motet, rival)]
    print(f"  {'Time to the first step, Motet / SpeechBrain':58} {waits[0] / waits[1]:.2f}")
    if both := field.get(BESIDE_BARE):
        pairs = zip(both.figures["train"], both.figures["bare"], strict=True)
        spread("Time of an epoch, Brain / bare loop", [total / bare - 1 for total, bare in pairs])
        pairs = zip(both.figures["logging"], both.figures["bare"], strict=True)
        spread("Logging every update, in percent of a bare step", [100 * a / b for a, b in pairs])
    if "Motet, bf16" in field:
        ratio(
            "Training speed in bf16, Motet / SpeechBrain",
            field["SpeechBrain, bf16"],
            field["Motet, bf16"],
        )
        ratio("Motet's speed, bf16 / fp32", motet, field["Motet, bf16"])
    if compiled := field.get("Motet, compiled"):
        ratio("Motet's speed, compiled / not", motet, compiled)
        for name in "SpeechBrain", "SpeechBrain, compiled", "The limit":
            if name in field:
                ratio(f"Training speed, compiled Motet / {name}", field[name], compiled)
    if "Motet, cached features" in field:
        ratio("Motet's speed, cached features / not", motet, field["Motet, cached features"])
    if single := field.get("1 rank, 1 thread"):
        ratio("Motet's speed, all threads / 1 thread", single, motet)
        ratio("Speed, 2 ranks / 1 rank", single, field["2 ranks, 1 thread each"])
        if limit := field.get("2 unconnected, half batches"):
            ratio("Its limit: 2 processes that never talk / 1 rank", single, limit, factor=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("MOTET_TEST_DATA"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--corpora", nargs="+", default=list(SPEECHBRAIN_BATCH_SECONDS))
    parser.add_argument("--attentions", nargs="+", default=ATTENTIONS)
    parser.add_argument("--scale", type=int, default=1, help="multiply the corpus and its batches")
    parser.add_argument("--every", type=int, default=1, help="take only every so many utterances")
    parser.add_argument("--batch_seconds", type=float, help="SpeechBrain's, which Motet's match")
    parser.add_argument("--size", choices=contest.SIZES, default="1M")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--peak_tflops", type=float, help="the device's, such as an H100's 989")
    parser.add_argument("--also", nargs="*", choices=EXTRAS)
    args = parser.parse_args()
    if args.also is None:
        args.also = ["bare", "ranks" if args.device == "cpu" else "bf16"]
    if not args.data:
        parser.error("set MOTET_TEST_DATA to a folder with an4/, LibriSpeech/ and manifests/")
    for corpus in args.corpora:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            compare(corpus, args, Path(folder), stack)


if __name__ == "__main__":
    main()
