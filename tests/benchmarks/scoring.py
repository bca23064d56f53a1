"""Score LibriSpeech test-clean with Motet and with SpeechBrain, and time the command's start.

MOTET_TEST_DATA=... python -m tests.benchmarks.scoring
"""

import contextlib
import io
import os
import subprocess
import sys
import time
from pathlib import Path

REPEATS = 3


def read_batch(reference, hypothesis):
    references, hypotheses = (
        {id: words for id, *words in map(str.split, path.read_text().splitlines())}
        for path in (reference, hypothesis)
    )
    return list(references), [hypotheses[id] for id in references], list(references.values())


def with_speechbrain(batch):
    """Words only. Motet counts errors of characters too."""
    from speechbrain.utils.metric_stats import ErrorRateStats

    return score(ErrorRateStats(), batch, "num_edits")


def with_motet(batch):
    from motet.core.metrics import ErrorRate

    return score(ErrorRate(), batch, "errors")


def score(metric, batch, field):
    metric.append(*batch)
    metric.write_stats(io.StringIO())
    return metric.summarize(field)


def with_command(reference, hypothesis):
    from motet.core.cli import main

    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["score", str(reference), str(hypothesis)]) == 0


def process(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def compare(title, theirs, ours):
    seconds = [[], []]
    for _ in range(REPEATS):
        for times, function in zip(seconds, (theirs, ours), strict=True):
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
    slow, fast = map(min, seconds)
    print(f"{title:<62}{slow:7.3f} s {fast:7.3f} s {slow / fast:6.1f} times")


def main():
    folder = Path(os.environ["MOTET_TEST_DATA"]) / "scoring"
    files = folder / "test-clean.ref.txt", folder / "test-clean.hyp.txt"
    batch = read_batch(*files)
    if sys.argv[1:] == ["speechbrain"]:
        with_speechbrain(batch)
        return
    errors = with_speechbrain(batch), with_motet(batch)
    print("Errors found by SpeechBrain and by Motet:", *errors)
    print(f"{f'Best of {REPEATS}':<62}{'other':>9} {'Motet':>9}")
    compare(
        "ErrorRateStats against ErrorRate, alignments written",
        lambda: with_speechbrain(batch),
        lambda: with_motet(batch),
    )
    compare(
        "ErrorRateStats against `motet score`, without imports",
        lambda: with_speechbrain(read_batch(*files)),
        lambda: with_command(*files),
    )
    compare(
        "The same as whole processes",
        process("-m", "tests.benchmarks.scoring", "speechbrain"),
        process("-m", "motet.core.cli", "score", *files),
    )
    compare(
        "`import torch` against `motet --help`",
        process("-c", "import torch"),
        process("-m", "motet.core.cli", "--help"),
    )


if __name__ == "__main__":
    main()
