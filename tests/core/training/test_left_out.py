"""Promise 25: an utterance without a loss is left out, counted and named."""

import json

import pytest
import torch

from motet.utils.errors import JobError
from tests.core.training.speller import GOOD, spell


@pytest.mark.parametrize("options", [{}, {"micro_batch_size": 1}, {"micro_batch_size": 2}])
def test_training_is_that_of_the_other_utterances(options, tmp_path, caplog):
    expected, expected_loss = spell(GOOD)
    weights, loss = spell([*GOOD[:2], "aaaa", *GOOD[2:]], tmp_path, **options)
    torch.testing.assert_close(weights, expected)
    assert loss == pytest.approx(expected_loss)
    records = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [record["left_out"] for record in records] == [1] * 5
    assert caplog.text.count("Utterance 'aaaa' is left out of the loss. A transcript is too") == 1


def test_a_batch_without_any_loss_makes_no_update():
    expected, _ = spell(GOOD, batch_size=1)
    torch.testing.assert_close(spell(["aaaa", *GOOD], batch_size=1)[0], expected)


@pytest.mark.parametrize("good", [[], GOOD[:3]])
def test_a_large_share_ends_the_run(good):
    with pytest.raises(JobError, match=rf"^3 of {3 + len(good)} training utterances have no loss"):
        spell([*good, "aaaa", "bbbb", "abab"])


def test_it_does_so_however_short_the_stages_between_validations():
    with pytest.raises(JobError, match=r"^3 of 7 training utterances have no loss"):
        spell([*GOOD, "aaaa", "bbbb", "abab"], batch_size=1, valid_interval_steps=1)
