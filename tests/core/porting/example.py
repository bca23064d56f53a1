"""The worked port of docs/speechbrain.md, whose `diff` blocks are applied as they stand."""

import re

from tests.sources import ROOT

PAGE = (ROOT / "docs/speechbrain.md").read_text()
ORIGINAL = ROOT / "docs/examples/speechbrain"
DEMO = ROOT / "templates/demo"
BASE_CLASS, SCRIPT_EDITS, YAML_EDITS = re.findall(r"```diff\n(.*?)```", PAGE, re.DOTALL)


def patched(text, diff):
    for hunk in diff.split(" ...\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def write_port(folder, is_finished=True):
    """An unfinished port has only its new base class."""
    script = patched((ORIGINAL / "train.py").read_text(), BASE_CLASS)
    yaml = (ORIGINAL / "train.yaml").read_text()
    if is_finished:
        script, yaml = patched(script, SCRIPT_EDITS), patched(yaml, YAML_EDITS)
    (folder / "train.py").write_text(script)
    (folder / "train.yaml").write_text(yaml)
