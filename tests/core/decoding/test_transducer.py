import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch

from motet.core.decoding.hotwords import Hotwords
from motet.core.decoding.transducer.beam import TransducerBeamSearch
from motet.core.decoding.transducer.greedy import GreedySearch
from motet.core.decoding.transducer.networks import Transducer
from motet.core.nn import Joiner, StatelessPredictor

KINDS = [((), 1), ((), 3), ((0, 1, 2, 5), 2)]
LENGTHS = torch.tensor([37, 0, 12, 1, 30])


class RecurrentPredictor:
    def __init__(self, size):
        self.embedding, self.cell = torch.nn.Embedding(size, 8), torch.nn.GRUCell(8, 8)

    def initial_state(self, count):
        return torch.zeros(count, 8)

    def step(self, tokens, state):
        state = self.cell(self.embedding(tokens), state)
        return state, state


def random_transducer(durations, most, size=5, recurrent=False, blank_bias=2.0):
    torch.manual_seed(most)
    predictor = RecurrentPredictor(size) if recurrent else StatelessPredictor(8, size=size).eval()
    joiner, blank_id = Joiner(8, 8, durations, size=size), size - 1 if recurrent else 0
    joiner.output.weight.data *= 4
    joiner.output.bias.data[blank_id] += blank_bias
    return Transducer(predictor, joiner, blank_id, durations, most)


@torch.no_grad()
def frame_by_frame(transducer, frames):
    """Greedy search as textbooks give it."""
    (prediction, state), tokens, t, written = transducer.begin(1), [], 0, 0
    while t < len(frames):
        logits = transducer.join(frames[t], prediction[0])
        size = len(logits) - len(transducer.durations)
        probability, id = logits[:size].softmax(0).max(0)
        skip = transducer.durations[logits[size:].argmax()] if transducer.durations else 0
        if id != transducer.blank_id:
            tokens.append((int(id), t, t + max(skip, 1), pytest.approx(float(probability), 1e-4)))
            prediction, state = transducer.predictor.step(id[None], state)
            written += 1
        if skip or id == transducer.blank_id or written == transducer.max_tokens_per_frame:
            t, written = t + max(skip, 1), 0
    return tokens


def beam_search(transducer, frames, lengths, beam_size, hotwords=None):
    search = TransducerBeamSearch(transducer, len(frames), beam_size, hotwords)
    search.feed(frames, lengths)
    return search.best()


def ids_of(results):
    return [[token.id for token in tokens] for tokens in results]


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_batch_is_searched_as_each_utterance_is_frame_by_frame(kind, recurrent):
    transducer, frames = random_transducer(*kind, recurrent=recurrent), 2 * torch.randn(5, 37, 8)
    expected = [frame_by_frame(transducer, x[:n]) for x, n in zip(frames, LENGTHS, strict=True)]
    assert 3 < len(expected[0]) < 37 * kind[1]
    for results in (
        GreedySearch(transducer, 5).feed(frames, LENGTHS),
        beam_search(transducer, frames, LENGTHS, 1),
    ):
        assert [list(map(tuple, tokens)) for tokens in results] == expected


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_frames_may_come_in_pieces(kind):
    transducer, frames = random_transducer(*kind), 2 * torch.randn(5, 37, 8)
    greedy, beam = GreedySearch(transducer, 5), TransducerBeamSearch(transducer, 5, 3)
    found = [[] for _ in frames]
    for start, end in pairwise([0, 1, 1, 2, 4, 15, 16, 17, 37]):
        piece = frames[:, start:end], (LENGTHS - start).clamp(0, end - start)
        beam.feed(*piece)
        found = [old + new for old, new in zip(found, greedy.feed(*piece), strict=True)]
    for ours, whole in [
        (found, GreedySearch(transducer, 5).feed(frames, LENGTHS)),
        (beam.best(), beam_search(transducer, frames, LENGTHS, 3)),
    ]:
        assert [[t[:3] for t in row] for row in ours] == [[t[:3] for t in row] for row in whole]


@torch.no_grad()
def all_texts(transducer, frames):
    """The probability of each text, from every path that a search may take."""
    totals = defaultdict(float)

    def follow(t, written, ids, probability, prediction, state):
        if t >= len(frames):
            totals[ids] += probability
            return
        tokens, moves = transducer.log_probs(frames[t], prediction[0])
        for id, chance in enumerate(tokens.exp().tolist()):
            after, text = (prediction, state), ids
            if id != transducer.blank_id:
                after, text = transducer.predictor.step(torch.tensor([id]), state), (*ids, id)
            for move, share in enumerate(moves.exp().tolist()):
                moved = transducer.frames_moved(id, move, written)
                count = 0 if moved else written + 1
                follow(t + moved, count, text, probability * chance * share, *after)

    follow(0, 0, (), 1.0, *transducer.begin(1))
    assert sum(totals.values()) == pytest.approx(1, 1e-4)
    return totals


@pytest.mark.parametrize(("kind", "length"), [(((), 1), 5), (((), 2), 3), (((0, 1, 2), 1), 3)])
def test_a_wide_beam_finds_the_likeliest_text_with_and_without_hotwords(kind, length):
    transducer = random_transducer(*kind, size=3, blank_bias=0.5)
    frames, lengths = torch.randn(6, length, 8) / 2, torch.full((6,), length)
    hotwords = Hotwords(["ab"], SimpleNamespace(pieces=["", "▁a", "b"], blank_id=0), 1.5)

    def bonus(ids):
        return 3.0 * "".join(["", " a", "b"][id] for id in ids).split().count("ab")

    texts = [all_texts(transducer, each) for each in frames]
    plain = [list(max(each, key=each.get)) for each in texts]
    biased = [list(max(each, key=lambda t: math.log(each[t]) + bonus(t))) for each in texts]
    assert ids_of(beam_search(transducer, frames, lengths, 500)) == plain
    assert ids_of(beam_search(transducer, frames, lengths, 500, hotwords)) == biased
    assert biased != plain != ids_of(GreedySearch(transducer, 6).feed(frames, lengths))


def test_a_hotword_lifts_a_token_from_outside_the_beam_and_leaves_its_probability():
    transducer = replace(random_transducer((), 1), join=lambda frames, _: frames)
    pieces = SimpleNamespace(pieces=["", "▁at", "▁it", "▁eat", "▁ate"], blank_id=0)
    frames = torch.tensor([[[0.05, 0.4, 0.3, 0.15, 0.1]]]).log()
    hotwords = Hotwords(["ate"], pieces, weight=1)  # Its two letters' worth beats log(0.4 / 0.1).
    [[token]] = beam_search(transducer, frames, torch.tensor([1]), 2, hotwords)
    assert (token.id, token.probability) == (4, pytest.approx(0.1))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_diverged_model_ends_its_search(kind):
    transducer, frames = random_transducer(*kind), torch.full((1, 6, 8), torch.nan)
    assert len(GreedySearch(transducer).feed(frames, torch.tensor([6]))) == 1
    assert len(beam_search(transducer, frames, torch.tensor([6]), 2)) == 1
