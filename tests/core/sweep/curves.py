"""A trial that starts at once: it trains nothing, and writes a run's records for a made-up curve.

Its validation `error` is `level + 1 / epoch`. Its other validation set and its test prefer the
opposite levels. A negative level crashes it, and each epoch takes `level * pace` seconds.
"""

import json
import sys
import time
from pathlib import Path

YAML = "output_folder: run\nlevel: 1.0\npace: 0\nepochs: 3\ndata_folder: .\nkind: a\n"


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def main():
    words = [part for word in sys.argv[2:] for part in word.split("=", 1)]
    flags = {key[2:]: value for key, value in zip(words[::2], words[1::2], strict=True)}
    folder, level = Path(flags["output_folder"]), float(flags.get("level", 1))
    with (folder.parent / "starts.txt").open("a") as starts:
        print(folder.name, file=starts)
    if level < 0 or not Path(flags.get("data_folder", ".")).exists():
        sys.exit("It can't start.")
    replace(folder / "env.json", json.dumps({"settings": {"level": level}}))
    records = []

    def record(stage, **fields):
        records.append({"stage": stage, **fields})
        replace(folder / "metrics.jsonl", "".join(json.dumps(each) + "\n" for each in records))

    for epoch in range(1, int(flags.get("epochs", 3)) + 1):
        record("valid", epoch=epoch, split="first", error=level + 1 / epoch)
        record("valid", epoch=epoch, split="second", error=-level)
        time.sleep(level * float(flags.get("pace", 0)))
    record("test", error=-level)
    replace(folder / "status.json", json.dumps({"state": "finished"}))


if __name__ == "__main__":
    main()
