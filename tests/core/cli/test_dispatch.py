import importlib
import os
import subprocess
import sys

import pytest

from motet.core.cli import VERBS, main
from tests.core.report.sample import write_predictions, write_run

MOTET = [sys.executable, "-m", "motet.core.cli"]


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help(verb, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["help", verb])
    assert f"usage: motet {verb}" in capsys.readouterr().out
    assert callable(importlib.import_module(f"motet.core.cli.{verb}").run)


def test_a_misspelt_verb_gets_one_line(capsys):
    assert main(["scoer"]) == 2
    assert capsys.readouterr().err == "motet: There is no command 'scoer'. Did you mean 'score'?\n"


def test_the_daily_verbs_never_import_torch(tmp_path):
    write_predictions(write_run(tmp_path / "run"), [("u1", "a b", "a")])
    (tmp_path / "ref.csv").write_text("id,wav,text\nu1,absent.wav,a b\n")
    (tmp_path / "hyp.txt").write_text("u1 a\n")
    commands = "--help", "list", "status run", "compare run", "report run", "score ref.csv hyp.txt"
    code = f"""
import sys
from motet.core.cli import main
assert not any(main(command.split()) for command in {commands})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*MOTET, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_text_that_the_terminal_lacks_is_escaped(tmp_path):
    (tmp_path / "ref").write_text("u1 猫\n", encoding="utf-8")
    done = subprocess.run(
        [*MOTET, "score", tmp_path / "ref", "-"],
        input=b"u1 cat\n",
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
        capture_output=True,
        check=True,
    )
    assert rb"REF  \u732b" in done.stdout
