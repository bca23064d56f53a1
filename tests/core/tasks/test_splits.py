import pytest

from motet.core.data import DynamicItemDataset
from motet.core.tasks import TaskBrain
from motet.core.tasks.splits import read_splits
from motet.templates.demo import FOLDER
from motet.utils.errors import InputError


def test_testing_on_training_recordings_gets_a_warning(caplog):
    names = {"train_data": "valid.csv", "valid_data": "test.csv", "test_data": "valid.csv"}
    splits = read_splits({key: FOLDER / name for key, name in names.items()}, TaskBrain.hold_out)
    assert f"{len(splits['train'])} training recordings are in test_data too" in caplog.text
    assert "valid_data" not in caplog.text


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({}, {"train": ["a", "d"], "valid": ["b"], "test": ["c"]}),
        ({"test_data": [{"id": "x"}]}, {"train": ["a", "d"], "valid": ["b"], "test": ["x"]}),
    ],
)
def test_rows_that_state_their_split_keep_it(tmp_path, others, expected):
    (sheet := tmp_path / "all.csv").write_text("id,split\na,train\nb,dev\nc,Test\nd,\n")
    given = {name: DynamicItemDataset(rows) for name, rows in others.items()}
    for valid in None, sheet:
        splits = read_splits({"train_data": sheet, "valid_data": valid, **given}, None)
        assert {name: part.column("id") for name, part in splits.items()} == expected


@pytest.mark.parametrize(
    ("sets", "words"),
    [(["a.csv", "b.csv"], "several by name"), ({"near:a.csv": None}, "a space after")],
)
def test_slips_in_naming_sets_are_shown_the_form(sets, words):
    with pytest.raises(InputError, match=f"test_data .*{words}.*clean: a.csv"):
        read_splits({"test_data": sets}, None)
