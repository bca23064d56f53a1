import pytest
import torch

from motet.core.metrics import Classification


def test_scores_are_averaged_over_classes():
    metric = Classification()
    metric.append(list("abcd"), torch.tensor([0, 0, 1, 2]), torch.tensor([0, 0, 0, 2]))
    summary = metric.summarize()
    assert summary["accuracy"] == 75
    assert summary["F1"] == pytest.approx((80 + 0 + 100) / 3)
    assert summary["classes"][0] == pytest.approx(
        {"precision": 100, "recall": 200 / 3, "F1": 80, "utterances": 3}
    )
    assert summary["confusions"] == {0: {0: 2, 1: 1}, 2: {2: 1}}
