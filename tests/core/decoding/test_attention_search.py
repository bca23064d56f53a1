"""The joint search and its CTC prefix scores, against sums over every path."""

import math
from collections import defaultdict
from itertools import groupby, product

import pytest
import torch

from motet.core.decoding.attention import CTCPrefixScorer, joint_search
from motet.core.nn import TransformerDecoder

LENGTHS = torch.tensor([5, 3, 1, 0])


def transcripts(log_probs, blank):
    """The probability of every transcript that the frames can spell."""
    found, frames = defaultdict(float), log_probs.tolist()
    for path in product(range(log_probs.shape[1]), repeat=len(frames)):
        text = tuple(token for token, _ in groupby(path) if token != blank)
        found[text] += math.exp(
            sum(frame[token] for frame, token in zip(frames, path, strict=True))
        )
    return dict(found)


def begins_with(found, prefix):
    return sum(p for text, p in found.items() if text[: len(prefix)] == prefix)


def random_case(seed, size=3, lengths=LENGTHS):
    torch.manual_seed(seed)
    decoder = TransformerDecoder(6, 8, num_layers=2, num_heads=2, size=size).eval()
    encoded = torch.randn(len(lengths), int(lengths.max()), 6)
    return decoder.requires_grad_(False), encoded, (2 * encoded[..., :size]).log_softmax(-1)


@pytest.mark.parametrize(("blank", "sharpness"), [(0, 1), (2, 1), (0, 30)])
def test_prefix_scores_are_sums_over_paths(blank, sharpness):
    torch.manual_seed(blank)
    log_probs = (sharpness * torch.randn(4, 5, 3, dtype=torch.float64)).log_softmax(-1)
    found = [transcripts(row[:n], blank) for row, n in zip(log_probs, LENGTHS, strict=True)]
    log_probs[1, 3:] = math.nan
    scorer, prefixes = CTCPrefixScorer(log_probs, LENGTHS, blank), [()]
    for _ in range(6):
        expected = [
            each.get(prefix, 0) if token == blank else begins_with(each, (*prefix, token))
            for each, prefix, token in product(found, prefixes, range(3))
        ]
        assert scorer.scores().exp().flatten().tolist() == pytest.approx(expected, rel=1e-9, abs=0)
        pairs = list(product(range(len(prefixes)), sorted({0, 1, 2} - {blank})))
        scorer.advance(*torch.tensor(pairs).T[:, None].expand(2, 4, -1))
        prefixes = [(*prefixes[parent], token) for parent, token in pairs]


def test_prefix_scores_stay_exact_over_a_long_recording():
    torch.manual_seed(0)
    log_probs, text = (8 * torch.randn(1, 1500, 20)).log_softmax(-1), torch.randint(1, 20, (200,))
    scorer = CTCPrefixScorer(log_probs, torch.tensor([1500]), 0)
    for token in text:
        scorer.advance(torch.tensor([[0]]), token.view(1, 1))
    loss = torch.nn.functional.ctc_loss(log_probs[0].double(), text, [1500], [200], 0, "sum")
    assert float(scorer.scores()[0, 0, 0]) == pytest.approx(-float(loss), abs=1e-6)


@pytest.mark.parametrize(("seed", "weight"), list(enumerate([0, 0.2, 0.5, 0.8, 1])))
def test_a_wide_beam_finds_the_best_of_all_transcripts(seed, weight):
    decoder, encoded, log_probs = random_case(seed)
    results = joint_search(
        decoder, encoded, log_probs, LENGTHS, blank_id=0, beam_size=100, ctc_weight=weight
    )
    for row, (result, frames) in enumerate(zip(results, LENGTHS, strict=True)):
        found, steps = transcripts(log_probs[row, :frames], 0), {}
        for text in found:
            logits = decoder(torch.tensor([[0, *text]]), encoded[row, None], frames[None])[0]
            steps[text] = logits.softmax(-1)[range(len(text) + 1), [*text, 0]]
        best = max(found, key=lambda t: steps[t].prod() ** (1 - weight) * found[t] ** weight)
        assert tuple(token for token, _ in result) == best
        for place, (_, probability) in enumerate(result):
            by_ctc = begins_with(found, best[: place + 1]) / begins_with(found, best[:place])
            expected = float(steps[best][place]) ** (1 - weight) * by_ctc**weight
            assert probability == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("beam_size", [1, 4])
def test_a_batch_gives_what_each_utterance_gives_alone(beam_size):
    lengths = torch.tensor([30, 4, 17, 23])
    decoder, encoded, log_probs = random_case(7, 6, lengths)

    def search(*batch):
        found = joint_search(decoder, *batch, blank_id=0, beam_size=beam_size, ctc_weight=0.7)
        return [[token for token, _ in each] for each in found]

    together = search(encoded, log_probs, lengths)
    assert len(together[0]) > 10
    for row, n in enumerate(lengths):
        assert search(encoded[row, None, :n], log_probs[row, None, :n], n[None]) == [together[row]]


def test_a_model_that_gives_nan_hears_nothing():
    decoder, encoded, log_probs = random_case(0)
    broken = encoded * math.nan, log_probs * math.nan
    assert (
        joint_search(decoder, *broken, LENGTHS, blank_id=0, beam_size=2, ctc_weight=0.5) == [[]] * 4
    )
