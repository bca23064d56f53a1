"""Join AN4's training set into a long recording for each speaker, and segment those again.

python -m tests.benchmarks.an4_segmented MODEL AN4 FOLDER [flags of `motet segment`]
motet run an4/ctc --data_folder AN4 --train_data FOLDER/segmented.csv

The validation and test sets stay the recipe's own. Each transcript has a line for each utterance.
"""

import argparse
import io
from collections import defaultdict
from pathlib import Path

from motet.core import cli
from motet.core.data import read_manifest
from motet.recipes.an4.prepare import prepare_an4
from tests.benchmarks.joined import join


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("an4")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth speaker")
    args, flags = parser.parse_known_args()
    prepare_an4(args.an4, args.folder / "original")
    by_speaker, said = defaultdict(list), {}
    for row in read_manifest(args.folder / "original/train.csv").to_pylist():
        by_speaker[row["speaker"]].append(row)
    recordings, manifest = args.folder / f"long_{args.every}", args.folder / "segmented.csv"
    for speaker, rows in list(by_speaker.items())[:: args.every]:
        (audio := recordings / speaker / f"{speaker}.wav").parent.mkdir(parents=True, exist_ok=True)
        # A recording that is written again would be aligned again.
        said[speaker] = join(rows, io.BytesIO() if audio.exists() else audio)
        audio.with_suffix(".txt").write_text("".join(f"{row['text']}\n" for row in rows))
    assert not cli.main(["segment", str(recordings), str(manifest), "--model", args.model, *flags])

    rows, exact, words = read_manifest(manifest).to_pylist(), 0, 0
    for row in rows:
        start, end = row["wav"]["offset"], row["wav"]["offset"] + row["duration"]
        own = [each for each in said[row["speaker"]] if start < (each.start + each.end) / 2 < end]
        expected = " ".join(each.text for each in own).split()
        exact, words = exact + (expected == row["text"].split()), words + len(row["text"].split())
    total = sum(len(each.text.split()) for own in said.values() for each in own)
    print(f"{words} of {total} words kept; {exact} of {len(rows)} rows are whole utterances")


if __name__ == "__main__":
    main()
