import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.core.data import split_by_speaker
from motet.utils.errors import InputError


def corpus(*sizes):
    speakers = [f"s{number}" for number, size in enumerate(sizes) for _ in range(size)]
    return pa.table({"id": [f"u{row}" for row in range(len(speakers))], "speaker": speakers})


def values(parts, name):
    return [set(part[name].to_pylist()) for part in parts]


@given(st.lists(st.integers(1, 40), min_size=1).filter(lambda s: sum(s) > 2), st.integers(0, 9))
def test_every_row_is_in_one_part_and_no_part_is_empty(sizes, seed):
    parts = split_by_speaker(corpus(*sizes), [0.8, 0.1, 0.1], seed)
    assert all(map(len, parts))
    assert sum(map(len, parts)) == len(set.union(*values(parts, "id"))) == sum(sizes)


def test_speakers_stay_apart_whatever_the_order_of_rows():
    table = corpus(*[10] * 20)
    parts = split_by_speaker(table, {"train": 0.7, "valid": 0.1, "test": 0.2}, 1)
    assert {name: len(part) for name, part in parts.items()} == {
        "train": 140,
        "valid": 20,
        "test": 40,
    }
    speakers = values(parts.values(), "speaker")
    assert list(map(len, speakers)) == [14, 2, 4]
    assert values(split_by_speaker(table[::-1], [0.7, 0.1, 0.2], 1), "speaker") == speakers
    assert values(split_by_speaker(table, [0.7, 0.1, 0.2], 2), "speaker") != speakers


@pytest.mark.parametrize("seed", range(5))
def test_a_dominant_speaker_goes_to_training(seed):
    train, *_ = split_by_speaker(corpus(205, 5, 4, 3, 3, 2, 1, 1, 1), [0.8, 0.1, 0.1], seed)
    assert train["speaker"].to_pylist() == ["s0"] * 205


@pytest.mark.parametrize("table", [corpus(100), corpus(50, 50), corpus(100).select(["id"])])
def test_with_too_few_speakers_it_warns_and_splits_utterances(table, caplog):
    assert list(map(len, split_by_speaker(table, [0.9, 0.1]))) == [90, 10]
    assert "split by utterance" in caplog.text


def test_impossible_splits_are_refused():
    with pytest.raises(InputError, match="add up to 1"):
        split_by_speaker(corpus(9), [80, 20])
    with pytest.raises(InputError, match="1 utterances into 2"):
        split_by_speaker(corpus(1), [0.5, 0.5])
