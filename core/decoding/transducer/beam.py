"""Beam search, frame by frame for the whole batch, with hotwords or without."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from motet.core.decoding.hotwords import TOKEN_RANGE, Hotwords, Match
from motet.core.decoding.tokens import Token
from motet.core.decoding.transducer.networks import Transducer


@dataclass(slots=True)
class _Hypothesis:
    score: float  # Of all its alignments so far, with the bonus of its hotwords.
    match: Match
    ids: tuple[int, ...]
    tokens: tuple[Token, ...]
    state: Tensor
    prediction: Tensor | None  # None until the predictor has read the last id.


class _Extension(NamedTuple):
    """A hypothesis and a token or blank that may follow it."""

    score: float
    match: Match
    parent: int
    id: int
    log_prob: float


Scored = TypeVar("Scored", _Hypothesis, _Extension)
Beam = dict[tuple[int, ...], _Hypothesis]


class TransducerBeamSearch:
    """Keeps `beam_size` texts in each frame, and adds up the alignments of each.

    Only hypotheses that stand at the same frame compete, since only they explain the same audio.
    """

    def __init__(
        self, transducer: Transducer, count: int, beam_size: int, hotwords: Hotwords | None = None
    ) -> None:
        self.transducer, self.beam_size, self.hotwords = transducer, beam_size, hotwords
        with torch.no_grad():
            predictions, states = transducer.begin(1)
        empty = _Hypothesis(0.0, Hotwords.start, (), (), states[0], predictions[0])
        # For each utterance, the hypotheses that wait at each frame.
        self._waiting: list[dict[int, Beam]] = [{0: {(): empty}} for _ in range(count)]
        self._seen = [0] * count

    @torch.no_grad()
    def feed(self, frames: Tensor, lengths: Tensor) -> None:
        """Search the next frames of each utterance."""
        counts = lengths.tolist()
        for index in range(max(counts, default=0)):
            rows = [row for row, count in enumerate(counts) if index < count]
            beams = {row: self._waiting[row].pop(self._seen[row], {}) for row in rows}
            for written in range(self.transducer.max_tokens_per_frame):
                if beams := {row: beam for row, beam in beams.items() if beam}:
                    beams = self._extend(beams, frames[:, index], written)
            for row in rows:
                self._seen[row] += 1

    def best(self) -> list[list[Token]]:
        """Each utterance's tokens, if it ends here."""
        results = []
        for waiting in self._waiting:
            ended: Beam = {}
            for hypothesis in (each for beam in waiting.values() for each in beam.values()):
                _merge(ended, hypothesis)
            results.append(list(max(ended.values(), key=self._final_score).tokens))
        return results

    def _final_score(self, hypothesis: _Hypothesis) -> float:
        return hypothesis.score + (self.hotwords.finish(hypothesis.match) if self.hotwords else 0)

    def _extend(self, beams: dict[int, Beam], frame: Tensor, written: int) -> dict[int, Beam]:
        """Add a token or a blank to each hypothesis. Return those that stay in this frame."""
        rows, parents = zip(
            *((row, each) for row, beam in beams.items() for each in self._prune(beam.values())),
            strict=True,
        )
        tokens, moves = self.transducer.log_probs(frame[list(rows)], self._predict(parents))
        extensions = defaultdict(list)
        for parent, id, log_prob in self._worth_trying(tokens):
            match, bonus = parents[parent].match, 0.0
            if self.hotwords and id != self.transducer.blank_id:
                match, bonus = self.hotwords.step(match, id)
            score = parents[parent].score + log_prob + bonus
            extensions[rows[parent]].append(_Extension(score, match, parent, id, log_prob))
        ranked = moves.nan_to_num().topk(min(self.beam_size, moves.shape[1]))
        choices = list(zip(ranked.indices.tolist(), ranked.values.tolist(), strict=True))

        staying: dict[int, Beam] = defaultdict(dict)
        for row, candidates in extensions.items():
            now, chosen = self._seen[row], self._prune(candidates)
            for extension in chosen:
                for move, cost in zip(*choices[extension.parent], strict=True):
                    moved = self.transducer.frames_moved(extension.id, move, written)
                    child = self._child(parents[extension.parent], extension, cost, now, moved)
                    if moved:
                        _merge(self._waiting[row].setdefault(now + moved, {}), child)
                    elif child.score > self._best_waiting(row) - TOKEN_RANGE:
                        _merge(staying[row], child)
        return staying

    def _child(
        self, parent: _Hypothesis, extension: _Extension, cost: float, frame: int, moved: int
    ) -> _Hypothesis:
        score, match, _, id, log_prob = extension
        if id == self.transducer.blank_id:
            return replace(parent, score=score + cost)
        token = Token(id, frame, frame + max(moved, 1), math.exp(log_prob))
        ids, tokens = (*parent.ids, id), (*parent.tokens, token)
        return _Hypothesis(score + cost, match, ids, tokens, parent.state, None)

    def _best_waiting(self, row: int) -> float:
        beams = self._waiting[row].values()
        return max((each.score for beam in beams for each in beam.values()), default=-math.inf)

    def _predict(self, hypotheses: tuple[_Hypothesis, ...]) -> Tensor:
        """The predictor runs only for hypotheses that have survived pruning."""
        if new := [each for each in hypotheses if each.prediction is None]:
            states = torch.stack([each.state for each in new])
            ids = torch.tensor([each.ids[-1] for each in new], device=states.device)
            outputs = self.transducer.predictor.step(ids, states)
            for each, prediction, state in zip(new, *outputs, strict=True):
                each.prediction, each.state = prediction, state
        return torch.stack([each.prediction for each in hypotheses if each.prediction is not None])

    def _worth_trying(self, log_probs: Tensor) -> Iterable[tuple[int, int, float]]:
        """Hypothesis, token and log-probability. A hotword's bonus can lift an unlikely token."""
        log_probs = log_probs.nan_to_num()  # A diverged model still gives some text.
        if self.hotwords:
            least = log_probs.amax(1, keepdim=True) - TOKEN_RANGE
        else:
            least = log_probs.topk(min(self.beam_size, log_probs.shape[1])).values[:, -1:]
        parents, ids = (log_probs >= least).nonzero(as_tuple=True)
        return zip(parents.tolist(), ids.tolist(), log_probs[parents, ids].tolist(), strict=True)

    def _prune(self, candidates: Iterable[Scored]) -> list[Scored]:
        candidates = list(candidates)
        kept = heapq.nlargest(self.beam_size, candidates, key=lambda each: each.score)
        if hotwords := self.hotwords:
            # Or hotwords that later break off could crowd out the right text.
            safest = max(candidates, key=lambda each: each.score - hotwords.at_stake(each.match))
            kept += [safest] * all(each is not safest for each in kept)
        return kept


def _merge(beam: Beam, new: _Hypothesis) -> None:
    """Two alignments of one text become one hypothesis, with the times of the likelier."""
    if old := beam.get(new.ids):
        better = old if old.score >= new.score else new
        new = replace(better, score=float(np.logaddexp(old.score, new.score)))
    beam[new.ids] = new
