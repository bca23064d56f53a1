import json
import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from motet.core.checkpoint.contents import Contents, Stored
from motet.core.metrics import Classification, Collector, ErrorRate, Mean, Metric, Verification
from motet.utils.errors import InputError


class NaiveSum(Metric):
    """A user's metric, with an order-dependent sum and no call of super().__init__()."""

    def __init__(self):
        pass

    def append(self, ids, values):
        self.record(ids, values)

    def summary(self):
        return {"sum": sum(value for _, value in self.records)}


ids = st.sampled_from("abcdef")
numbers = st.floats(-1e18, 1e18)
texts = st.text("ab ", max_size=8)
ROWS = {
    Mean: st.tuples(numbers, st.floats(0, 100)),
    NaiveSum: st.tuples(ids, numbers),
    Collector: st.tuples(st.uuids().map(str), numbers),
    ErrorRate: st.tuples(ids, texts, texts),
    Classification: st.tuples(ids, ids, ids),
    Verification: st.tuples(ids, st.tuples(numbers, numbers), st.sampled_from("xy")),
}


def filled(kind, rows):
    metric = kind()
    for row in rows:
        metric.append(*([value] for value in row))
    return metric


@pytest.mark.parametrize("kind", ROWS)
@given(data=st.data())
def test_any_split_in_any_order_gives_the_same_bits(kind, data):
    rows = data.draw(st.lists(ROWS[kind], max_size=10))
    shuffled = data.draw(st.permutations(rows))
    ranks = data.draw(st.integers(1, 4))
    merged = kind()
    for rank in range(ranks):
        state = filled(kind, shuffled[rank::ranks]).state_dict()
        merged.merge(json.loads(json.dumps(state, default=np.ndarray.tolist)))
    assert repr(merged.summarize()) == repr(filled(kind, rows).summarize())


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        (Mean, [(0.1, 3), (1e-300, 0.7)]),
        (Collector, [("a", torch.ones(2)), ("b", {"score": math.inf})]),
        (ErrorRate, [("a", "x y", ["x", " "]), ("a", "", "z")]),
        (Classification, [("a", 1, 0), ("b", 1, 1)]),
        (Verification, [("a", [1.0, 0], "x"), ("b", [1.0, 1], "x"), ("c", [0, 1.0], "y")]),
    ],
)
def test_a_state_survives_a_checkpoint(tmp_path, kind, rows):
    metric, restored = filled(kind, rows), kind()
    Contents({"metric": metric.state_dict()}).write(tmp_path)
    restored.load_state_dict(Stored(tmp_path).read("metric"))
    assert repr(restored.summarize()) == repr(metric.summarize())


def test_a_state_is_a_snapshot_and_loading_it_replaces():
    metric = filled(Collector, [("b", 2), ("a", 1)])
    state = metric.state_dict()
    metric.append(["c"], [3])
    metric.load_state_dict(state)
    assert list(metric.summarize().items()) == [("a", 1), ("b", 2)]


def test_tensors_are_copied_out_as_numbers_and_arrays():
    rows = torch.ones(2, 3, requires_grad=True)
    metric = Collector()
    metric.append(["a", "b"], rows)
    metric.append(["c"], torch.tensor([0.5], dtype=torch.bfloat16))
    rows.detach().zero_()
    assert metric.summarize("a").tolist() == [1, 1, 1]
    assert repr(metric.summarize("c")) == "0.5"


def test_mean_is_exact():
    mean = filled(Mean, [(1e16, 1), (1.0, 1), (-1e16, 1)])
    mean.append(torch.tensor([2.0, 4.0]), weight=torch.tensor([3, 1]))
    assert mean.summarize() == float(Fraction(11, 7))
    assert mean.summarize("weight") == 7


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], "nan"),
        ([(1, 1), (math.nan, 1)], "nan"),
        ([(1, 1), (math.inf, 2)], "inf"),
        ([(math.inf, 1), (-math.inf, 1)], "nan"),
        ([(1, 1), (math.nan, 0)], "1.0"),
    ],
)
def test_mean_passes_on_what_is_not_finite(rows, expected):
    mean = Mean()
    mean.merge(filled(Mean, rows).state_dict())
    assert repr(mean.summarize()) == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ErrorRate().append(["a", "b"], ["x"], ["x", "y"]), "2 ids with 1 and 2 values"),
        (lambda: ErrorRate().append("a", "x", "y"), "Put a single entry in a list"),
        (lambda: ErrorRate().append(["a"], ["x"], [None]), "got None for a transcript"),
        (lambda: ErrorRate().summarize("wer"), "Did you mean 'WER'"),
        (lambda: filled(Collector, [("a", 1), ("a", 2)]).summarize(), "more than one value"),
        (lambda: Mean().append([1, 2], [1, 2, 3]), "one for each value"),
        (lambda: Classification().append(["a"], [[0.1, 0.9]], [1]), "argmax"),
        (lambda: Classification().append(["a"], [1], ["yes"]), "names with names"),
        (lambda: Verification().append(["a"], np.ones((1, 1, 4)), ["x"]), r"got \[1, 1, 4\]"),
        (lambda: Verification(p_target=1), "between 0 and 1"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_metrics_do_without_torch():
    code = "from motet.core.metrics import *; import sys; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
