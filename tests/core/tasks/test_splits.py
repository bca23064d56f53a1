from motet.core.tasks import TaskBrain
from motet.core.tasks.splits import read_splits
from motet.templates.demo import FOLDER


def test_testing_on_training_recordings_gets_a_warning(caplog):
    names = {"train_data": "valid.csv", "valid_data": "test.csv", "test_data": "valid.csv"}
    splits = read_splits({key: FOLDER / name for key, name in names.items()}, TaskBrain.hold_out)
    assert f"{len(splits['train'])} training recordings are in test_data too" in caplog.text
    assert "valid_data" not in caplog.text
