"""Time and peak memory of `motet align`, on a recording and on one of ten times its length.

python -m tests.benchmarks.alignment_scale --minutes 30               # a model of tones
python -m tests.benchmarks.alignment_scale MODEL DATA --minutes 3     # speech, repeated if need be
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from tests.benchmarks.transcription import RATE, spoken_utterances, tone_utterances
from tests.core.inference.tones import export_tones

# The start-up is left out of the time, since it would flatter the ratio.
COMMAND = """
import sys, time
from motet.core.cli import align, main
def open_model(*arguments, open_model=align.open_model):
    global began
    model, began = open_model(*arguments), time.process_time()
    return model
align.open_model = open_model
assert not main(sys.argv[1:])
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time() - began, int(peak) / 1024)
"""


def measure(model, utterances, minutes, folder):
    audio, text = folder / "recording.wav", folder / "recording.txt"
    with soundfile.SoundFile(audio, "w", RATE, 1) as file, text.open("w") as lines:
        for samples, said in itertools.cycle(utterances):
            if not (room := round(minutes * 60 * RATE) - file.tell()):
                break
            file.write(samples[:room])
            print(said, file=lines)
    arguments = ["align", model, audio, text, "--device", "cpu", "-o", folder / "words.ctm"]
    output = subprocess.check_output([sys.executable, "-c", COMMAND, *arguments])
    seconds, megabytes = map(float, output.split())
    print(f"{minutes:g} minutes: {seconds:.1f} s of CPU time, peak {megabytes:.0f} MB", flush=True)
    return seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("data", nargs="?")
    parser.add_argument("--minutes", type=float, default=6, help="of the shorter recording")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = args.model or export_tones(folder, folder / "model")
        utterances = spoken_utterances(args.data) if args.data else tone_utterances()
        short, long = (measure(model, utterances, n * args.minutes, folder) for n in (1, 10))
    print(f"time x {long[0] / short[0]:.1f}, memory x {long[1] / short[1]:.2f}")


if __name__ == "__main__":
    main()
