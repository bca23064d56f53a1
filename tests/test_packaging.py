"""The package as a user gets it, far from the checkout."""

import json
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.sources import ROOT

pytestmark = pytest.mark.long


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_runs_the_demo(source, tmp_path):
    target = f"git+file://{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", target, cwd=tmp_path)
        [target] = tmp_path.glob("motet-*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env/bin/python"
    run(python, "-m", "pip", "install", "--quiet", "--no-deps", target, cwd=tmp_path)
    # Borrow the dependencies. A path in a .pth file doesn't bring the editable install along.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])

    where = run(python, "-c", "import motet.core; print(motet.core.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(packages)
    assert not (packages / "core").exists() and (packages / "motet/core/py.typed").exists()
    assert "an4/ctc" in run(tmp_path / "env/bin/motet", "list", cwd=tmp_path)
    run(python, "-m", "motet.templates.asr.train", "--output_folder", "out", cwd=tmp_path)
    test = json.loads((tmp_path / "out/metrics.jsonl").read_text().splitlines()[-1])
    assert test["stage"] == "test" and test["WER"] < 10
