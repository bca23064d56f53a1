"""`status` and `compare`."""

import json
import os
import subprocess
import sys

import pytest

from motet.core.cli import main
from motet.utils.locks import FolderLock
from tests.core.report.sample import write_lines, write_run, write_run_by_steps


@pytest.fixture
def motet(capsys):
    def call(*arguments):
        assert main(list(map(str, arguments))) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return call


def test_status_of_a_finished_run(tmp_path, motet):
    assert motet("status", write_run(tmp_path / "run"))[1:] == [
        "state finished",
        "progress epoch 3 of 3, 30 updates",
        "time 30.0 s spent",
        "best WER 12.50 at epoch 2",
        "last train loss 1.00",
        "last valid loss 2.00, WER 20.00",
        "last test loss 0.500, WER 14.00",
        "checkpoints ckpt-0000-000003 0.0 MB after epoch 3 WER 20.00",
    ]


def test_a_run_is_running_only_while_a_job_holds_it(tmp_path, motet):
    place = {"stage": "train", "epoch": 4, "epochs": 10, "step": 5, "steps": 10}
    run = write_run(tmp_path / "run", test_wer=None, state="running", **place)
    lock = FolderLock(run)
    assert lock.try_acquire() is None
    lines = motet("status", run)
    lock.release()
    assert lines[1].startswith("state running: process ")
    assert lines[2:4] == [
        "progress epoch 4 of 10, train step 5 of 10, 30 updates",
        "time 30.0 s spent, about 1 min 5 s to go",
    ]
    assert json.loads("".join(motet("status", run, "--json")))["state"] == "killed"


def test_status_copes_with_what_a_kill_leaves(tmp_path, motet):
    run = write_run(tmp_path / "run", state="failed", cause="No space\x1b[2J")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "tra')
    (run / "checkpoints/ckpt-0000-000003/weights").write_bytes(b"12")
    lines = motet("status", run)
    assert "cause No space\\x1b[2J" in lines
    assert lines[-1] == "checkpoints ckpt-0000-000003 damaged"


def test_compare_shows_only_what_differs(tmp_path, motet):
    write_run(tmp_path / "sweep/a", lr=0.1, test_wer=None, state="preempted")
    write_run(tmp_path / "sweep/b", lr=0.2, test_wer=30.0)
    write_run(tmp_path / "sweep/c", lr=0.3, test_wer=9.0)
    assert motet("compare", tmp_path / "sweep", "--sort", "test WER") == [
        "run lr best valid WER test loss test WER time state",
        "c 0.3 12.50 0.500 9.00 30.0 s finished",
        "b 0.2 12.50 0.500 30.00 30.0 s finished",
        "a 0.1 12.50 – – 30.0 s preempted",
    ]
    rows = json.loads("".join(motet("compare", tmp_path / "sweep", "--json")))
    assert [row["settings"] for row in rows] == [{"lr": 0.1}, {"lr": 0.2}, {"lr": 0.3}]


def test_folders_that_are_closed_to_the_user_are_passed_over(tmp_path):
    closed, run = tmp_path / "closed", write_run(tmp_path / "run")
    closed.mkdir(mode=0)
    write_lines(run / "predictions_test.jsonl", [{"reference": "a", "wav": str(closed / "a.wav")}])
    # Root may read anything, unless it gives that up.
    modest = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    command = [*modest, sys.executable, "-m", "motet.core.cli", "report", "-o", tmp_path]
    subprocess.run([*command, tmp_path], check=True)
    assert "audio not available" in (tmp_path / "report.html").read_text()
    assert b"no permission" in subprocess.run([*command, closed], capture_output=True).stderr
    closed.rmdir()


@pytest.mark.parametrize("verb", ["status", "compare", "report"])
def test_what_is_no_run_is_refused(tmp_path, capsys, monkeypatch, verb):
    monkeypatch.chdir(tmp_path)
    assert main([verb, "absent"]) == main([verb, "."]) == 2
    (tmp_path / "status.json").write_text("[")
    assert main([verb, "."]) == 2
    assert capsys.readouterr().err.splitlines() == [
        "motet: absent is not a folder. Give a run's output_folder.",
        "motet: . holds no run: there is no status.json in it or below it.",
        "motet: status.json is damaged: it should hold a JSON object.",
    ]


def test_status_follows_updates_and_named_sets(tmp_path, motet):
    run = write_run_by_steps(tmp_path / "run", state="preempted")
    lines = motet("status", run)
    assert lines[2:6] == [
        "progress epoch 1, 1,000 of 2,000 updates",
        "time about 4 min 10 s to go",
        "speed 4.00 updates a second, 90.00 s of audio a second, 2.0 GB of memory",
        "best valid clean WER 20.00 at epoch 1, update 1,000",
    ]
    assert lines[6].startswith("last update loss ") and lines[6].endswith("ctc 2.50")
    assert lines[8:12] == [
        "last valid clean WER 20.00",
        "last valid other WER 24.00",
        "last test clean WER 21.00",
        "last test other WER 25.00",
    ]


@pytest.mark.parametrize("place", ["run/save", "run/save/asr", "scratch", "run/previous/1"])
def test_status_finds_the_runs_checkpoints_anywhere(tmp_path, motet, place):
    run = write_run(tmp_path / "run")
    (tmp_path / place).parent.mkdir(exist_ok=True)
    (run / "checkpoints").rename(tmp_path / place)
    settings = {"output_folder": "run", "checkpointer.checkpoints_dir": "scratch"}
    write_lines(run / "env.json", [{"settings": settings}])
    expected = "checkpoints none" if "previous" in place else "checkpoints ckpt-0000-000003 0.0 MB"
    assert motet("status", run)[-1].startswith(expected)


def test_a_run_without_settings_makes_none_differ(tmp_path, motet):
    for name, lr in [("a", 0.1), ("b", 0.2), ("c", 0.3)]:
        run = write_run(tmp_path / name, lr=lr)
    (run / "env.json").unlink()
    rows = json.loads("".join(motet("compare", tmp_path, "--json")))
    assert [row["settings"] for row in rows] == [{"lr": 0.1}, {"lr": 0.2}, {"lr": None}]
