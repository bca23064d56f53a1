import pickle

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest
import torch

from motet.core.data import DynamicItemDataset, mix, provides, read_audio, takes, write_manifest
from motet.utils.errors import InputError
from tests.core.data.corpus import record

ROWS = {
    "a": {"wav": "/x/a.wav", "duration": 2.0, "wrd": "go on", "label": "cat"},
    "b": {"wav": "/x/b.wav", "duration": 1.0, "wrd": "no", "label": "dog"},
    "c": {"wav": "/x/c.wav", "duration": 3.0, "wrd": "", "label": "cat"},
}


def changed(**fields):
    return DynamicItemDataset(ROWS | {"b": ROWS["b"] | fields})


def test_steps_run_once_and_only_as_far_as_needed():
    calls = []

    @takes("wrd")
    @provides("words", "count", "never")
    def split(text):
        calls.append(text)
        yield text.split()
        yield len(text.split())
        raise AssertionError

    dataset = DynamicItemDataset(ROWS, output_keys=["id", "twice", "words"])
    dataset.add_dynamic_item(lambda count: 2 * count, takes="count", provides="twice")
    dataset.add_dynamic_item(split)
    assert dataset[np.int64(0)] == {"id": "a", "twice": 4, "words": ["go", "on"]}
    assert calls == ["go on"]
    with dataset.output_keys_as({"said": "text"}):
        assert list(dataset) == [{"said": "go on"}, {"said": "no"}, {"said": ""}]
    assert dataset.column("twice") == [4, 2, 0]
    assert pickle.loads(cloudpickle.dumps(dataset))[-2]["words"] == ["no"]


def test_a_step_may_refine_the_key_that_it_takes():
    steps = [
        {"func": str.upper, "takes": "text", "provides": "text"},
        {"func": lambda text: text.split(), "takes": ["text"], "provides": ["one", "two"]},
    ]
    assert DynamicItemDataset(ROWS, steps, ["text", "two"])[0] == {"text": "GO ON", "two": "ON"}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([(len, "txt", "x")], "'txt', which len takes.*Did you mean 'text'"),
        ([(len, "y", "x"), (abs, "x", "y")], "len -> abs -> len"),
        ([(len, "text", ["x", "y"])], "a value for each"),
        ([(lambda text: (c for c in text[:1]), "text", ["w", "x"])], "ended before it gave 'x'"),
        ([(len, "text", None)], "provides nothing"),
    ],
)
def test_mistakes_in_a_pipeline_are_named(steps, message):
    dataset = DynamicItemDataset(ROWS, output_keys=["x"])
    with pytest.raises(InputError, match=message):
        for step in steps:
            dataset.add_dynamic_item(*step)
        dataset[0]


def test_filters_and_sorting_leave_the_original_alone():
    dataset = DynamicItemDataset(ROWS)
    dataset.add_dynamic_item(lambda text: torch.tensor(len(text)), "text", "size")
    assert dataset.fingerprint and dataset.durations.tolist() == [2, 1, 3]

    def ids(**options):
        return "".join(dataset.filtered_sorted(**options).column("id"))

    assert ids(sort_key="duration") == "bac"
    assert ids(sort_key="size", reverse=True, select_n=2) == "ab"
    assert ids(key_min_value={"size": 2}, key_max_value={"duration": 1}) == "b"
    assert ids(key_test={"label": "cat".__eq__}) == "ac"
    assert ids(key_min_value={"duration": 9}, key_test={"text": bool}, sort_key="size") == ""
    short = dataset.filtered_by_duration(1.5, 2.5)
    assert (short.durations.tolist(), short.id_of(0), short[0]["size"]) == ([2], "a", 5)
    assert short.fingerprint != dataset.fingerprint
    short.add_dynamic_item(len, "id", "other")
    assert "other" not in dataset[0]


def test_the_fingerprint_ignores_paths_and_nothing_else():
    original = DynamicItemDataset(ROWS)
    chunked = pa.concat_tables([original.table[:1], original.table[1:]])
    assert changed(wav="/y/b.flac").fingerprint == original.fingerprint
    assert DynamicItemDataset(chunked).fingerprint == original.fingerprint
    assert changed(clean="/1/b.wav").fingerprint == changed(clean="/2/b.wav").fingerprint
    others = [
        original,
        original.balanced(),
        original.filtered_sorted(sort_key="duration"),
        changed(wrd="on"),
        changed(duration=1.01),
        changed(tags=["x", "y"]),
        changed(tags=["xy"]),
        changed(wav={"file": "/x/b.wav", "start": 1}),
        changed(wav={"file": "/x/b.wav", "start": 2}),
    ]
    assert len({dataset.fingerprint for dataset in others}) == len(others)


@pytest.mark.parametrize("name", ["data.csv", "data.json"])
def test_speechbrains_constructors(tmp_path, name):
    record(tmp_path / "audio/a.wav", 0.5)
    rows = [{"id": "a", "wav": "$corpus/a.wav", "duration": 0.5, "wrd": "$corpus"}]
    write_manifest(tmp_path / name, rows)
    read = DynamicItemDataset.from_csv if name.endswith("csv") else DynamicItemDataset.from_json
    dataset = read(tmp_path / name, {"corpus": tmp_path / "audio"})
    assert len(read_audio(dataset[0]["wav"])) == 8000
    assert dataset[0]["wrd"] == "$corpus"


def test_rows_in_memory_are_measured_if_they_are_files(tmp_path):
    assert DynamicItemDataset([{"wav": record(tmp_path / "a.wav", 0.5)}]).durations == [0.5]
    assert DynamicItemDataset([{"x": np.arange(2)}, {"x": [5]}]).column("x") == [[0, 1], [5]]
    assert DynamicItemDataset([{"wav": "made up"}]).durations == [1]


def test_balancing_classes():
    dataset = DynamicItemDataset(ROWS)
    assert dataset.weights is None
    assert dataset.balanced().weights.tolist() == [0.5, 1, 0.5]
    assert dataset.balanced(strength=0.5).weights == pytest.approx([0.5**0.5, 1, 0.5**0.5])
    with pytest.raises(InputError, match="Did you mean 'label'"):
        dataset.balanced("labl")


def test_mixing_corpora_of_different_forms():
    segment = {"file": "/y/long.wav", "offset": 1.0, "duration": 4.0}
    other = DynamicItemDataset([{"id": "a", "wav": segment, "wrd": 7, "accent": "x"}])
    mixed = mix({"one": DynamicItemDataset(ROWS).balanced(), "two": other}, {"two": 1, "one": 4})
    assert mixed.column("id") == ["one/a", "one/b", "one/c", "two/a"]
    assert mixed.weights.tolist() == [1, 2, 1, 1]
    assert mixed.durations.tolist() == [2, 1, 3, 4]
    assert (mixed[0]["wav"]["file"], mixed[3]["wav"], mixed[3]["text"]) == (
        "/x/a.wav",
        segment,
        "7",
    )
    assert mix([other, other]).weights is None


def test_mixing_refuses_what_it_would_lose():
    one, two = DynamicItemDataset(ROWS), DynamicItemDataset(ROWS)
    with pytest.raises(InputError, match="one weight for each"):
        mix([one, two], [1])
    with pytest.raises(InputError, match="none negative"):
        mix([one, two], [2, -1])
    two.add_dynamic_item(len, "text", "size")
    with pytest.raises(InputError, match="same steps"):
        mix([one, two])
