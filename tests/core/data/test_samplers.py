from collections import Counter

import numpy as np
import pytest

from motet.core.data import DynamicItemDataset, GroupWeights, SpeakerBatches, mix
from motet.utils.errors import InputError


def test_every_batch_has_so_many_utterances_of_so_many_speakers():
    random = np.random.default_rng(0)
    for seed in range(200):
        speakers, each = random.integers(1, 6, 2).tolist()
        sizes = random.geometric(0.1, speakers + random.integers(6))
        owners = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
        batches = SpeakerBatches(speakers, each)([{"speaker": s} for s in owners], seed, 1)
        assert len(batches)
        for batch in batches:
            counts = Counter(owners[batch])
            assert list(counts.values()) == [each] * speakers
            assert len(set(batch)) == sum(min(each, sizes[speaker]) for speaker in counts)


def test_even_speakers_are_heard_once_an_epoch_and_meet_others_in_the_next():
    rows, plan = [{"speaker": row % 8} for row in range(96)], SpeakerBatches(4, 3)
    assert sorted(plan(rows, 0, 1).flat) == list(range(96))
    assert len({frozenset(batch % 8) for epoch in range(9) for batch in plan(rows, 0, epoch)}) > 30


def corpora():
    return {name: DynamicItemDataset([{"text": "a"}] * n) for name, n in [("a", 4), ("b", 36)]}


def share_of_first(weights):
    return weights[:4].sum() / weights.sum()


@pytest.mark.parametrize(
    ("weights", "temperature", "share"),
    [(None, 2, 1 / 4), (None, np.inf, 1 / 2), ([16, 1], 4, 2 / 3), ([0, 1], np.inf, 0)],
)
def test_a_temperature_evens_out_the_corpora(weights, temperature, share):
    assert share_of_first(mix(corpora(), weights, temperature).weights) == pytest.approx(share)


def test_a_temperature_may_follow_the_epoch_and_start_from_a_mixtures_weights():
    mixed, weights = mix(corpora(), [9, 1]), GroupWeights(temperature={1: 2, 5: 1})
    shares = [share_of_first(weights(mixed, epoch) * mixed.weights) for epoch in (4, 5)]
    assert shares == pytest.approx([0.75, 0.9])


def test_a_temperature_of_zero_is_refused():
    with pytest.raises(InputError, match="temperature must be a number above 0"):
        mix(corpora(), temperature=0)
