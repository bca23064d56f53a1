from pathlib import Path
from textwrap import dedent

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write YAML into the current folder, so that messages hold short names."""
    monkeypatch.chdir(tmp_path)

    def write(text, name="r.yaml"):
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    return write
