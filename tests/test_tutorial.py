import json
import os
import re
import subprocess
import sys
from pathlib import Path

import soundfile

from motet.core.data import read_audio, read_manifest
from motet.templates import demo
from tests.surface import ROOT


def test_the_tutorials_commands_lead_to_a_model_that_transcribes(tmp_path):
    rows = read_manifest(demo.FOLDER / "train.csv").to_pylist()[:30]
    for number, row in enumerate(rows):
        stem = tmp_path / "recordings" / ("anna", "ben")[number % 2] / f"{number // 2:03}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(stem.with_suffix(".wav"), read_audio(row["wav"], 22050).numpy(), 22050)
        stem.with_suffix(".txt").write_text(row["text"])

    page = (ROOT / "docs/tutorial.md").read_text()
    [program] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "use.py").write_text(program)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)) + "python use.py"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    test = json.loads((tmp_path / "results/first/metrics.jsonl").read_text().splitlines()[-1])
    assert f"{test['WER']:.2f}" in done.stdout.rpartition("Exported")[2]
    assert (tmp_path / "report.html").exists()
    assert done.stdout.splitlines()[-1] == rows[2]["text"]
