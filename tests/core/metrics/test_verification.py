import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.core.metrics import Verification, score_trials
from motet.utils.errors import InputError

tied_scores = st.lists(st.integers(0, 6).map(float), min_size=1, max_size=12)


@given(tied_scores, tied_scores, st.sampled_from([0.01, 0.5, 0.9]))
def test_scores_equal_a_sweep_of_every_threshold(targets, nontargets, prior):
    misses = np.array([np.mean(np.less(targets, threshold)) for threshold in range(8)])
    alarms = np.array([np.mean(np.greater_equal(nontargets, threshold)) for threshold in range(8)])
    summary = score_trials(targets + nontargets, [1] * len(targets) + [0] * len(nontargets), prior)
    assert summary["EER"] == pytest.approx(100 * np.interp(0, misses - alarms, misses))
    cost = (prior * misses + (1 - prior) * alarms).min() / min(prior, 1 - prior)
    assert summary["minDCF"] == pytest.approx(cost)


def test_the_threshold_of_separable_trials_lies_midway():
    summary = score_trials([0.9, 0.8, 0.2, 0.1], [1, 1, 0, 0])
    assert (summary["EER"], summary["minDCF"], summary["threshold"]) == (0, 0, 0.5)


@pytest.mark.parametrize("trials", [([0.1, 0.2], [1, 1]), ([0.1, math.nan], [1, 0])])
def test_trials_that_allow_no_rate_give_nan(trials):
    assert math.isnan(score_trials(*trials)["EER"])


def test_all_pairs_are_compared_once():
    random = np.random.default_rng(0)
    speakers = random.integers(10, size=600)
    embeddings = random.normal(size=(10, 8))[speakers] + random.normal(size=(600, 8))
    metric = Verification()
    metric.append([f"u{number}" for number in range(600)], embeddings, speakers)

    units = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    left, right = np.triu_indices(600, 1)
    expected = score_trials((units @ units.T)[left, right], speakers[left] == speakers[right])
    assert metric.summarize() == pytest.approx(expected, rel=1e-4)


def test_listed_trials_are_the_only_ones():
    metric = Verification(trials=[("a", "b"), ("a", "c")])
    metric.append(["a", "b"], [[1, 0], [1, 1]], ["x", "x"])
    with pytest.raises(InputError, match="no embedding, such as 'c'"):
        metric.summarize()
    metric.append(["c", "d"], [[0, 1], [1, 0]], ["y", "y"])
    assert [metric.summarize(field) for field in ("EER", "targets", "nontargets")] == [0, 1, 1]
