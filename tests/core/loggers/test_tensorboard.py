import pytest

from motet.core.loggers import Logger, TensorBoardLogger
from motet.core.runs.contents import set_run_aside
from tests.core.loggers.attempts import begin, train, unbroken

reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def record(step, loss, stage="train", **stats):
    return {"stage": stage, "epoch": step // 10, "optimizer_step": step, "loss": loss, **stats}


def points(accumulator):
    accumulator.Reload()
    return {
        tag: [(point.step, point.value) for point in accumulator.Scalars(tag)]
        for tag in accumulator.Tags()["scalars"]
    }


def test_building_the_logger_writes_nothing(tmp_path):
    TensorBoardLogger(tmp_path / "board").close()
    assert not list(tmp_path.iterdir())


def test_only_scores_are_plotted(tmp_path):
    logger = TensorBoardLogger(tmp_path)
    logger.start([])
    logger.log(record(10, None, "valid", WER=25.0, note="text"))
    assert points(reader.EventAccumulator(str(tmp_path))) == {"WER/valid": [(10, 25.0)]}


def test_a_resumed_run_leaves_no_doubled_points(tmp_path):
    killed = TensorBoardLogger(tmp_path)
    killed.start([])
    for step, loss in [(10, 4.0), (20, 3.0), (30, 2.0)]:
        killed.log(record(step, loss))
    watching = reader.EventAccumulator(str(tmp_path))
    assert len(points(watching)["loss/train"]) == 3

    resumed = TensorBoardLogger(tmp_path)
    resumed.start([record(10, 4.0)])
    resumed.log(record(20, 3.5))
    resumed.close()

    expected = {"loss/train": [(10, 4.0), (20, 3.5)]}
    assert points(reader.EventAccumulator(str(tmp_path), purge_orphaned_data=False)) == expected
    assert points(watching) == expected


def test_updates_are_cut_back_and_filled_in_on_a_resume(tmp_path):
    board = tmp_path / "board"
    train(begin(TensorBoardLogger(board), tmp_path, 0), tmp_path, 1, 9)
    train(begin(TensorBoardLogger(board), tmp_path, 5), tmp_path, 6, 7)
    newest = max(board.iterdir())
    newest.write_bytes(newest.read_bytes()[:-3])
    train(Logger(), tmp_path, 8, 10)  # On a node whose disk has no event file.
    train(begin(TensorBoardLogger(board), tmp_path, 10), tmp_path, 11, 12)
    assert points(reader.EventAccumulator(str(board), purge_orphaned_data=False)) == unbroken(12)


def test_speed_and_each_test_set_have_curves(tmp_path):
    logger = begin(TensorBoardLogger(tmp_path), tmp_path, 0)
    logger.log_updates([], {"optimizer_step": 3, "updates_per_second": 2.5})
    for split, loss in [("clean", 1.0), ("other", 2.0), ("valid", 3.0)]:
        logger.log(record(3, loss, "test", split=split))
    assert points(reader.EventAccumulator(str(tmp_path))) == {
        "updates_per_second/speed": [(3, 2.5)],
        "loss/test_clean": [(3, 1.0)],
        "loss/test_other": [(3, 2.0)],
        "loss/test": [(3, 3.0)],
    }


@pytest.mark.parametrize("board", [".", "board", "logs/board"])
def test_a_restart_keeps_the_earlier_runs_curves(tmp_path, board):
    for loss in (4.0, 3.0, 2.0):
        set_run_aside(tmp_path, None)
        (tmp_path / "status.json").write_text("{}")
        logger = TensorBoardLogger(tmp_path / board)
        logger.start([])
        logger.log(record(10, loss))
    for run, loss in {"previous/1": 4.0, "previous/2": 3.0, ".": 2.0}.items():
        curves = points(reader.EventAccumulator(str(tmp_path / run / board)))
        assert curves == {"loss/train": [(10, loss)]}
    assert len(list(tmp_path.glob("previous/2/**/events.*"))) == 1
