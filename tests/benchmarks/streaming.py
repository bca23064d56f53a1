"""A stream's peak memory over an hour and over a minute, and its speed on one core.

python -m tests.benchmarks.streaming
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from motet.core.inference import load_model
from tests.benchmarks.transcription import COMMAND, RATE
from tests.core.inference.streams import export_streaming, sound

SMALL = {"input_size": 80, "d_model": 32, "num_layers": 1, "num_heads": 2}
LARGE = {
    "input_size": 80,
    "d_model": 320,
    "num_layers": 12,
    "num_heads": 5,
    "kernel_size": 31,
    "subsampling_channels": 128,
}


def samples(seconds):
    return (sound(seconds) * 32768).short().numpy()


def peak_memory(model, minutes):
    """Megabytes, and the number of words, for raw samples that are piped into the command."""
    command = [sys.executable, "-c", COMMAND, "transcribe", model, "-", "--stream"]
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            [*command, "--device", "cpu"], stdin=subprocess.PIPE, stdout=output
        ) as child:
            child.stdin.writelines([samples(60).tobytes()] * minutes)
        assert child.returncode == 0
        output.seek(0)
        _, *words, kilobytes = output.read().split()
    return int(kilobytes) / 1024, len(words)


def real_time_factor(model, chunk_ms, seconds=16):
    """Processor time over the audio's, when it comes in pieces of 20 ms."""
    stream, pieces = model.stream(chunk_ms=chunk_ms), samples(seconds).reshape(-1, RATE // 50)
    started = time.process_time()
    for piece in pieces:
        stream.feed(piece)
    stream.finish()
    return (time.process_time() - started) / seconds


def main():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        large = load_model(export_streaming(Path(scratch, "large"), **LARGE), device="cpu")
        small = export_streaming(Path(scratch, "small"), **SMALL)
        peaks = {minutes: peak_memory(small, minutes) for minutes in (1, 60)}
    for minutes, (megabytes, words) in peaks.items():
        print(f"{minutes:2} minutes: peak {megabytes:.0f} MB, {words} words")
    print(f"peak memory, hour / minute: {peaks[60][0] / peaks[1][0]:.3f}")
    weights = sum(each.numel() for each in large.modules.parameters())
    for chunk_ms in (160, 320, 640):
        factor = real_time_factor(large, chunk_ms)
        print(f"{weights / 1e6:.0f}M weights, {chunk_ms} ms: {1 / factor:.1f} times real time")


if __name__ == "__main__":
    main()
