import logging
import os
import runpy
from pathlib import Path

import pytest

from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError
from motet.utils.files import write_text

SCRIPT = """
def prepare(source, folder, runs, **settings):
    with open(runs + ".txt", "a") as file:
        file.write("x")
    (folder / "out.txt").write_text(source.read_text())
    return {1: (folder / "out.txt", float("inf"))}
"""


class Preparation:
    def __init__(self, root):
        self.script, self.source, self.folder = root / "s.py", root / "in.txt", root / "out"
        self.extra, self.runs, self.settings = root / "extra", root / "runs.txt", {"size": 1}
        self.extra.mkdir()
        for path, text in (self.script, SCRIPT), (self.source, "one"), (self.extra / "a", "a"):
            path.write_text(text)

    def run(self):
        """Returns how often the work has been done."""
        prepare = runpy.run_path(str(self.script))["prepare"]
        arguments = [self.source, self.folder, str(self.runs.with_suffix(""))]
        result = run_on_main(
            prepare, arguments, self.settings, output=self.folder, inputs=[self.extra]
        )
        assert result == {1: (self.folder / "out.txt", float("inf"))}
        return len(self.runs.read_text())


CHANGES = {
    "an argument": lambda p: p.settings.update(size=2),
    "the code": lambda p: p.script.write_text(SCRIPT + "# Edited.\n"),
    "a file among the arguments": lambda p: p.source.write_text("three"),
    "a new input": lambda p: (p.extra / "b").touch(),
    "a lost input": lambda p: (p.extra / "a").unlink(),
    "a lost output": lambda p: (p.folder / "out.txt").unlink(),
    "a torn marker": lambda p: next(p.folder.glob(".motet-done*")).write_text("{"),
}
NO_CHANGES = {
    "nothing": lambda p: None,
    "an edited output": lambda p: (p.folder / "out.txt").write_text("mine"),
    "a time alone": lambda p: [os.utime(path, (1, 1)) for path in (p.source, p.folder / "out.txt")],
    "another's file in the folder": lambda p: (p.folder / "notes.txt").touch(),
}


@pytest.mark.parametrize("change", [*CHANGES, *NO_CHANGES])
def test_work_is_redone_once_after_a_change_and_only_then(tmp_path, change):
    preparation = Preparation(tmp_path)
    assert preparation.run() == 1
    (CHANGES | NO_CHANGES)[change](preparation)
    assert [preparation.run(), preparation.run()] == [1 + (change in CHANGES)] * 2


@pytest.mark.parametrize("write", [write_text, Path.write_text])
def test_an_edited_output_outlasts_new_work_or_stops_it(tmp_path, write):
    path = tmp_path / "train.csv"

    def prepare(text, attempt):
        write(path, text)

    run_on_main(prepare, ["first", 1], output=tmp_path)
    run_on_main(prepare, ["second", 1], output=tmp_path)
    path.write_text("corrected")
    for attempt in 2, 3:
        run_on_main(prepare, ["second", attempt], output=tmp_path)
        with pytest.raises(InputError, match=r"train\.csv is yours or was edited"):
            run_on_main(prepare, ["third", attempt], output=tmp_path)
        assert path.read_text() == "corrected"
    path.unlink()
    run_on_main(prepare, ["third", 1], output=tmp_path)
    assert path.read_text() == "third"


@pytest.mark.parametrize("name", ["train.csv", "elsewhere.csv"])
def test_a_users_file_in_the_folder_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    path = tmp_path / "train.csv"
    if not path.exists():
        path.symlink_to(name)
    for _ in range(2):
        with pytest.raises(InputError, match="is yours or was edited"):
            run_on_main(write_text, [path, "prepared"], output=tmp_path)
    assert path.read_text() == "mine"


def test_a_skip_is_told(tmp_path, caplog):
    caplog.set_level(logging.INFO, "motet")
    preparation = Preparation(tmp_path)
    preparation.run()
    preparation.run()
    assert f"Skipping prepare: {preparation.folder} is up to date." in caplog.text


def test_what_a_lambda_encloses_counts_as_an_argument(tmp_path):
    def run(value):
        return run_on_main(lambda: value, output=tmp_path)

    values = [1, 2, "a", Path("b"), Path("c")]
    assert [run(value) for value in values] == values


def test_work_that_failed_is_redone(tmp_path):
    def divide():
        return 1 / len(list(tmp_path.glob("*.txt")))

    with pytest.raises(ZeroDivisionError):
        run_on_main(divide, output=tmp_path)
    (tmp_path / "one.txt").touch()
    assert run_on_main(divide, output=tmp_path) == 1


def test_a_result_that_cannot_be_stored_is_returned_with_a_warning(tmp_path, caplog):
    assert run_on_main(lambda: range(2), output=tmp_path) == range(2)
    assert "will run at every start" in caplog.text
