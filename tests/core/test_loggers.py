import pytest

from motet.core.loggers import TensorBoardLogger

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
