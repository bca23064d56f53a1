"""Which checkpoints stay, which are evaluated, and how a run begins again."""

import pytest
import torch

from motet.core import Stage
from motet.core.checkpoint import catalog
from motet.utils.errors import InputError, JobError
from tests.core.checkpoint.small import Small, crash, fit, kept_epochs, make, points, weights

ERRORS = {"errors": [5, 1, 4, 2, 6, 7, 8]}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("keeping", "epochs"),
    [
        ({"min_keys": "error"}, [2, 6, 7]),
        ({"min_keys": "error", "keep_best": 3}, [2, 3, 4, 6, 7]),
        ({"min_keys": ["error"], "max_keys": ["accuracy"]}, [2, 5, 6, 7]),
        ({"min_keys": "error", "keep_every": 3}, [2, 3, 6, 7]),
    ],
)
def test_the_newest_the_best_and_every_nth_stay_across_resumes(tmp_path, keeping, epochs):
    fit(make(tmp_path, hparams=ERRORS, keeping=keeping), 4)
    assert kept_epochs(fit(make(tmp_path, hparams=ERRORS, keeping=keeping), 7)) == epochs
    visible = [path for path in (tmp_path / "checkpoints").iterdir() if "ckpt" in path.name]
    assert len(visible) == len(epochs)


@pytest.mark.parametrize("keeping", [{}, {"min_keys": "eror"}])
def test_without_a_usable_key_the_best_loss_stays(tmp_path, caplog, keeping):
    class Scripted(Small):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            return {"loss": ERRORS["errors"][epoch - 1], "error": 0}

    assert kept_epochs(fit(make(tmp_path, Scripted, keeping=keeping), 5)) == [2, 4, 5]
    assert ("Did you mean 'error'?" in caplog.text) == bool(keeping)


def test_a_hook_that_saves_names_the_keys_for_good(tmp_path, caplog):
    class Ported(Small):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            if stage is Stage.VALID:
                meta = {"WER": torch.tensor(ERRORS["errors"][epoch - 1])}
                self.checkpointer.save_and_keep_only(meta=meta, min_keys=["WER"])

    fit(make(tmp_path, Ported), 3)
    brain = fit(make(tmp_path, Ported, ckpt_interval_steps=1), 5)
    brain.evaluate(points())
    assert (kept_epochs(brain), brain.test_record["epoch"]) == ([2, 5, 5], 2)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_evaluation_takes_the_best_or_the_mean_of_the_best(tmp_path):
    second, fourth = (weights(fit(make(tmp_path / "plain"), epochs)) for epochs in (2, 4))
    settings = {"hparams": ERRORS, "keeping": {"min_keys": "error", "keep_best": 2}}
    fit(make(tmp_path, **settings), 7)
    brain = make(tmp_path, **settings, test_only=True)
    brain.evaluate(points())
    assert weights(brain) == second
    brain.evaluate(points(), average=2)
    for name, tensor in brain.modules.state_dict().items():
        torch.testing.assert_close(tensor, torch.tensor([second[name], fourth[name]]).mean(0))


def test_evaluation_says_when_the_best_were_not_kept(tmp_path, caplog):
    brain = fit(make(tmp_path, hparams=ERRORS, keeping={"min_keys": "error"}), 7)
    brain.evaluate(points())
    assert "Not all" not in caplog.text
    brain.evaluate(points(), average=2)
    assert "Not all of the best 2 by error were kept" in caplog.text
    with pytest.raises(InputError, match=r"a score 'eror'\. Did you mean 'error'"):
        brain.evaluate(points(), min_key="eror")


def test_test_only_without_a_checkpoint_is_an_error(tmp_path):
    with pytest.raises(InputError, match="--test_only found no checkpoint"):
        make(tmp_path, test_only=True).evaluate(points())


def test_saves_after_fit_do_not_displace_the_place_in_training(tmp_path):
    unbroken = fit(make(tmp_path / "unbroken"), 3)
    brain = fit(make(tmp_path), 2)
    for _ in range(3):
        brain.checkpointer.save_checkpoint()
    assert weights(fit(make(tmp_path), 3)) == weights(unbroken)


def test_restart_begins_again_and_keeps_the_old_checkpoints(tmp_path):
    crash(make(tmp_path), 9, 3)
    brain = make(tmp_path, restart=True, lr=0.5)
    assert fit(brain, 1).rates == [0.5] * 4
    assert len(fit(brain, 2).rates) == 8
    [old, *_] = catalog.readable_in(tmp_path / "checkpoints/previous/1")
    old.verify()
    assert old.run_id != brain.checkpointer.list_checkpoints()[0].run_id


def test_debug_leaves_the_real_run_alone(tmp_path):
    fit(make(tmp_path), 1)
    before = files_in(tmp_path)
    for _ in range(2):
        assert len(fit(make(tmp_path, debug=True), 5).rates) == 4
    assert before.items() <= files_in(tmp_path).items()
    assert len(fit(make(tmp_path)).rates) == 4


def test_init_from_takes_the_best_weights_and_nothing_else(tmp_path):
    best = weights(fit(make(tmp_path / "plain"), 2))
    fit(make(tmp_path / "source", hparams=ERRORS, keeping={"min_keys": "error"}), 4)
    brain = fit(make(tmp_path, init_from=str(tmp_path / "source"), lr=0.0), 1)
    assert (weights(brain), brain.optimizer_step) == (best, 4)


def test_a_resumed_run_no_longer_needs_its_init_from(tmp_path):
    fit(make(tmp_path / "source"), 1)
    fit(make(tmp_path, init_from=str(tmp_path / "source")), 1)
    assert fit(make(tmp_path, init_from=str(tmp_path / "gone"))).optimizer_step == 8


@pytest.mark.parametrize(("later", "epochs"), [(None, [2, 4, 6, 7]), (5, [2, 4, 5, 6, 7])])
def test_milestones_outlast_a_resume_with_another_interval_or_none(tmp_path, later, epochs):
    errors = {"hparams": {"errors": [7, 6, 5, 4, 3, 2, 1]}}
    fit(make(tmp_path, keeping={"min_keys": "error", "keep_every": 2}, **errors), 4)
    assert kept_epochs(fit(make(tmp_path, keeping={"keep_every": later}, **errors), 7)) == epochs


def test_a_checkpoint_that_holds_a_users_file_is_not_pruned(tmp_path):
    settings = {"hparams": ERRORS, "keeping": {"min_keys": "error"}}
    [first] = fit(make(tmp_path, **settings), 1).checkpointer.list_checkpoints()
    (first.path / "notes.txt").write_text("mine")
    assert kept_epochs(fit(make(tmp_path, **settings), 5)) == [1, 2, 4, 5]
    assert (first.path / "notes.txt").read_text() == "mine"


def test_a_brain_does_not_write_over_a_users_scores(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"mine": 1}\n')
    with pytest.raises(JobError, match=r"metrics\.jsonl is not part of a run"):
        fit(make(tmp_path), 1)
    assert (tmp_path / "metrics.jsonl").read_text() == '{"mine": 1}\n'
