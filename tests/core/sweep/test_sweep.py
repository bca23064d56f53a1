"""`motet sweep` in this process, with trials that are real processes."""

import json
import shutil
from pathlib import Path

import pytest

from motet.core.cli import main
from motet.utils.locks import FolderLock
from tests.core.sweep import curves
from tests.harness import toy


@pytest.fixture
def sweep(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("curves.yaml").write_text(curves.YAML)

    def call(flags, status=0, recipe=(curves.__file__, "curves.yaml", "--minimize", "error")):
        arguments = ["sweep", *map(str, recipe), "--output_folder", "s", *flags.split()]
        code = main(arguments)
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return call


def record():
    return json.loads(Path("s/sweep.json").read_text())


def states():
    return [json.loads(p.read_text())["state"] for p in sorted(Path("s").glob("*/status.json"))]


def starts():
    return [int(name[-3:]) for name in Path("s/starts.txt").read_text().split()]


def test_the_first_validation_set_names_the_best_and_a_failure_ends_nothing(sweep):
    printed = sweep("--vary level=-1,3,2,4 --parallel 2")
    assert states() == ["failed", "finished", "finished", "finished"]
    assert "trial-001 failed: It can't start." in printed.err
    *table, _, verdict = printed.out.splitlines()
    assert [row.split()[0][-1] for row in table[1:]] == ["3", "2", "4", "1"]
    assert verdict == "The best trial is s/trial-003, with valid first error 2.33: level=2"
    assert record()["best"] == {"trial": "trial-003", "key": "error", "value": 2 + 1 / 3}
    assert main(["compare", "s"]) == main(["report", "s"]) == main(["status", "s"]) == 0


@pytest.mark.long
def test_the_recipes_own_ranking_decides(sweep, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(toy.__file__).parents[2]), prepend=":")
    ranking = "--checkpointer.min_keys [] --checkpointer.max_keys [error]"
    flags = f"--vary lr=0.05 --epochs 3 --device cpu {ranking}"
    sweep(flags, recipe=(toy.__file__, toy.RECIPE))
    records = map(json.loads, Path("s/trial-001/metrics.jsonl").read_text().splitlines())
    errors = [each["error"] for each in records if each["stage"] == "valid"]
    assert record()["best"]["value"] == max(errors) > min(errors)


def test_a_sweep_grows_and_runs_again_only_what_failed(sweep):
    sweep("--vary level=2,-1,-2 --parallel 1")
    assert "level=1" in sweep("--vary level=1,2,-1 --parallel 1").out
    assert starts() == [1, 2, 3, 4, 2]
    shutil.rmtree("s/trial-001")
    sweep("--vary level=1,2")
    assert starts()[5:] == [1]


def test_a_trial_behind_the_median_is_pruned_for_good(sweep):
    flags = "--vary level=0,0.001,9,0.0002 --pace 100 --parallel 1 --prune 1"
    printed = sweep(flags)
    assert states() == ["finished", "finished", "pruned", "finished"]
    assert "its best error was 10.00, and the median of 2 other trials was 1.00" in printed.err
    assert sweep(flags).out == printed.out and starts() == [1, 2, 3, 4]


def test_optuna_draws_fractions_for_a_key_that_has_one(sweep):
    pytest.importorskip("optuna")
    sweep("--vary level=0:1 epochs=1:3 --trials 3")
    trials = record()["trials"].values()
    assert len(trials) == 3 and all(0 < float(each["level"]) < 1 for each in trials)
    assert {each["epochs"] for each in trials} <= {"1", "2", "3"}


def test_a_fault_of_all_trials_ends_the_sweep_and_can_be_fixed(sweep):
    flags = "--vary level=1,2,3,4,5 --parallel 1"
    assert "3 trials failed alike" in sweep(f"{flags} --data_folder absent", status=1).err
    sweep(flags)
    assert starts() == [1, 2, 3, 4, 5, 1, 2, 3] and set(states()) == {"finished"}


def test_one_bad_value_is_not_taken_for_such_a_fault(sweep):
    sweep("--vary level=-1,1 kind=a,b,c --parallel 1")
    assert states() == ["failed"] * 3 + ["finished"] * 3


def test_the_time_limit_is_the_whole_sweeps(sweep):
    printed = sweep("--vary level=1,2 --pace 600 --parallel 1 --max_minutes 0.005", status=75)
    assert "same command resumes" in printed.err and list(record()["trials"]) == ["trial-001"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary lrr=1,2", "Did you mean '--lr'"),
        ("--vary lr=1,2 --epoch 3", "Did you mean '--epochs'"),
        ("--vary opt_class.weight_deacy=0,1", "Did you mean 'weight_decay'"),
        ("--vary precision=fp32,fp32,bf61", "must be one of"),
        ("--vary lr=0.1:1", "Add --trials"),
        ("--vary lr=1,2 --lr 3", "both varied and set"),
        ("--vary nproc=1,2", "can't vary"),
        ("--vary lr=1,2 --restart", "can't take --restart"),
        ("--vary lr=1,2 --checkpoint_mirror s3://b", "can't take --checkpoint_mirror"),
        ("--vary lr=1,2 --parallel 0", "a count"),
        ("--vary lr=1,2 --checkpointer.checkpoints_dir saved", "each other's checkpoints"),
    ],
)
def test_a_mistake_fails_once_before_anything_is_written(sweep, flags, message):
    assert message in sweep(flags, status=2, recipe=(toy.__file__, toy.RECIPE)).err
    assert not Path("s").exists()


def test_a_mistyped_score_stops_the_sweep_at_the_first_validation(sweep):
    recipe = curves.__file__, "curves.yaml", "--maximize", "eror"
    printed = sweep("--vary level=1,2 --pace 600 --parallel 1", status=2, recipe=recipe)
    assert "Did you mean 'error'" in printed.err and starts() == [1]


def test_old_scores_never_pass_for_those_of_other_flags(sweep):
    sweep("--vary level=1")
    assert "holds another sweep" in sweep("--vary kind=a", status=2).err
    assert "began with epochs 3, not 4" in sweep("--vary level=1 --epochs 4", status=2).err
    assert "keep their scores" in sweep("--vary level=1 --data_folder /").err
    assert "keep their scores" not in sweep("--vary level=1 --data_folder / --device cpu").err


@pytest.mark.parametrize("name", ["sweep.json", "status.json", "trial-001/notes.txt"])
def test_what_is_not_the_sweeps_is_left_alone(sweep, name):
    Path("s", name).parent.mkdir(parents=True)
    Path("s", name).write_text("{}")
    assert "another --output_folder" in sweep("--vary level=1", status=2).err
    assert Path("s", name).read_text() == "{}" and not Path("s/starts.txt").exists()


def test_a_launcher_of_ranks_is_refused(sweep, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "Start a sweep once" in sweep("--vary level=1", status=2).err


def test_a_folder_serves_one_sweep_at_a_time(sweep):
    lock = FolderLock("s", "sweep")
    assert lock.try_acquire() is None
    assert "in use by another sweep" in sweep("--vary level=1", status=1).err
    lock.release()
