"""`list`, `new` and `run`."""

import json
import subprocess
import sys

import pytest

from motet.core.cli import catalog, main
from motet.utils.errors import InputError

ECHO = "import json, os, sys; print(json.dumps([os.getpid(), *sys.argv])); sys.exit(75)"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my project"
    (folder / "hparams").mkdir(parents=True)
    (folder / "hparams/one.yaml").write_text("# The first.\n")
    (folder / "hparams/two.yaml").write_text("# Other.\n# Run: python other.py hparams/two.yaml\n")
    for script in "train.py", "other.py":
        (folder / script).write_text(ECHO)
    return folder


def test_all_that_ships_is_listed_described_and_runnable(capsys):
    assert main(["list"]) == 0
    listing = capsys.readouterr().out
    for entry in catalog.templates() + catalog.recipes():
        assert entry.description
        assert entry.description in listing
        assert catalog.find(entry.name) == entry
        assert entry.script.is_file()
    assert "demo" not in [entry.name for entry in catalog.templates()]


@pytest.mark.parametrize(
    ("name", "meant"), [("asr", "asr"), ("an4", "an4/ctc"), ("recipes/an4/", "an4/ctc")]
)
def test_short_names_are_not_shadowed_by_a_folder_of_data(project, name, meant):
    (project.parent / "an4").mkdir()
    assert catalog.find(name).name == meant


@pytest.mark.parametrize(
    ("words", "script", "yaml", "flags"),
    [
        (["my project/hparams/one.yaml", "--help"], "train.py", "one", ["--help"]),
        (["my project", "two.yaml", "--a", "b c"], "other.py", "two", ["--a", "b c"]),
        (["my project", "one.yaml", "--nproc", "2"], "train.py", "one", ["--nproc", "2"]),
        (["--nproc", "2", "my project", "hparams/one.yaml"], "train.py", "one", ["--nproc", "2"]),
    ],
)
def test_run_becomes_the_script(project, words, script, yaml, flags):
    command = [sys.executable, "-m", "motet.core.cli", "run", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        seen = json.load(process.stdout)
    assert seen == [process.pid, f"{project}/{script}", f"{project}/hparams/{yaml}.yaml", *flags]
    assert process.returncode == 75


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["my project"], "Name one of these: my project/hparams/one.yaml, "),
        (["my project", "three.yaml"], "There is no three.yaml"),
        (["an4/cct"], "Did you mean 'an4/ctc'"),
    ],
)
def test_an_unclear_name_is_explained(project, words, message):
    with pytest.raises(InputError, match=message):
        catalog.find(*words)


def test_new_copies_a_template_and_overwrites_nothing(project, capsys):
    assert main(["new", "asr", "mine/deep"]) == 0
    copy = catalog.find("mine/deep")
    assert copy.script.read_bytes() == catalog.find("asr").script.read_bytes()
    assert not (copy.folder / "__init__.py").exists()

    assert main(["new", "asr", str(project)]) == 2
    assert "train.py exists already" in capsys.readouterr().err
    assert (project / "train.py").read_text() == ECHO
    assert not (project / "train.yaml").exists()
